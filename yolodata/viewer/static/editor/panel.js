// The editor's side panel: the selection, the boxes, the overlays, the problems and the similar images.

import { createThumbnail } from "../components/cards.js";
import { ConfidenceControl } from "../components/confidence.js";
import { formatMessage } from "../components/feedback.js";
import { OUTCOMES, createShapeIcon, getImageShapes, isMissed, showsOutcomes } from "../components/shapes.js";
import { createButton, createElement, createSelect, setChildren } from "../lib/dom.js";
import { formatBoxSize, formatCount, formatNumber } from "../lib/format.js";
import { getParameter, openEditor, setParameters } from "../lib/route.js";
import { getClass } from "../lib/store.js";

const RELATED_THUMBNAIL_SIDE = 128;

const createSection = (title, ...children) => createElement("section", {}, createElement("h3", {}, title), children);
const createSwatch = (label) => createElement("span.swatch", { style: { "--color": getClass(label).color } });

function createFieldList(fields) {
  const entries = Object.entries(fields).map(([name, value]) => [
    createElement("dt", {}, name),
    createElement("dd", {}, value),
  ]);
  return createElement("dl.fields", {}, entries);
}

function createSelectionSection(tool) {
  const box = tool.selection;
  if (!box)
    return createSection(
      "Selection",
      createElement("p.muted", {}, "Click a box to correct it. Shift-drag adds a box."),
    );
  const flags = ["crowd", "difficult", "truncated"].filter((flag) => box[flag]).join(", ");
  const fields = {
    corners: box.xyxy.map((value) => Number(value.toFixed(1))).join(", "),
    ...(box.score != null && { score: box.score.toFixed(3) }),
    ...(flags && { flags }),
    ...box.fields,
  };
  const buttons = box.outcome
    ? createButton("Add as a label", () => tool.addSelectedPrediction(), { shortcut: "A", variant: "primary" })
    : [
        createButton("Change class", () => tool.changeClass(), { shortcut: "C" }),
        createButton("Delete", () => tool.deleteBox(), { shortcut: "Del" }),
      ];
  const name = createElement(
    "div.field-row",
    {},
    createSwatch(box.label),
    createElement("strong.name", {}, getClass(box.label).name),
  );
  return createSection("Selection", name, createFieldList(fields), createElement("div.actions", {}, buttons));
}

function createLegend(image) {
  if (!image.is_scored) return createElement("p.muted", {}, "The predictions do not cover this image.");
  const shapes = getImageShapes(image);
  const createEntry = (kind, title) => {
    const count =
      kind in OUTCOMES &&
      createElement("span.count", {}, formatNumber(shapes.filter((shape) => shape.kind === kind).length));
    return createElement("div.list-row", {}, createShapeIcon(kind), createElement("span.name", {}, title), count);
  };
  const entries = Object.entries(OUTCOMES).map(([kind, { symbol, title }]) => createEntry(kind, `${symbol} ${title}`));
  return showsOutcomes(image) && [entries, createEntry("context", "Matched label")];
}

function createBoxRow(box, key, isSelected, image, onclick) {
  const outcome = box.outcome ?? (showsOutcomes(image) && isMissed(box) ? "miss" : null);
  return createElement(
    "button.list-row",
    { "aria-pressed": String(isSelected), "data-key": key, tabindex: -1, onclick },
    box.crowd ? createShapeIcon("crowd") : createSwatch(box.label),
    createElement("span.name", {}, getClass(box.label).name),
    outcome &&
      createElement(`span.outcome-count.${outcome}`, { title: OUTCOMES[outcome].title }, OUTCOMES[outcome].symbol),
    createElement("span.count", {}, box.score == null ? formatBoxSize(box.xyxy) : box.score.toFixed(2)),
  );
}

function createTargetSection({ targets }) {
  if (!targets.length)
    return createSection(
      "Anchors and targets",
      createElement("p.muted", {}, formatMessage("Run `yolodata anchors` to store them.")),
    );
  const heads = targets.map(({ size, positives }) => [
    String(size),
    `${size}×${size} grid: ${formatCount(positives.length, "positive")}`,
  ]);
  const options = [["", "Hidden"], ["anchors", "All anchors, on the selected box"], ...heads];
  return createSection(
    "Anchors and targets",
    createSelect("Targets", options, getParameter("targets") ?? "", (value) =>
      setParameters({ targets: value }, { replace: true }),
    ),
  );
}

function createProblem({ code, message }) {
  return createElement("p", {}, createElement("span.badge.warning", {}, code), " ", message);
}

function createRelatedImage(image) {
  const title = `${image.relation}${image.split ? `, ${image.split}` : ""}`;
  const thumbnail = createThumbnail(image, [], RELATED_THUMBNAIL_SIDE);
  return createElement(
    "button.related-image",
    { title: image.id, onclick: () => openEditor(image.id) },
    thumbnail,
    title,
  );
}

export class EditorPanel {
  constructor() {
    this.confidence = new ConfidenceControl();
    [this.top, this.legend, this.boxes, this.bottom] = [0, 1, 2, 3].map(() => createElement("div"));
    this.boxes.classList.add("box-list");
    this.confidence.element.append(this.legend);
    this.boxCount = createElement("span.count");
    this.element = createElement(
      "aside.sidebar.panel",
      { "aria-label": "Image details" },
      this.top,
      this.confidence.element,
      createSection(["Boxes", this.boxCount], this.boxes),
      this.bottom,
    );
  }

  /** `onReveal(box)` handles a click on a row of the box list. */
  update(tool, onReveal) {
    const { image } = tool;
    const acceptButton = createButton("Accept labels", () => tool.submit({ action: "accept-labels" }), {
      shortcut: "A",
      variant: "primary",
    });
    setChildren(
      this.top,
      image.source === "predicted" &&
        createSection(
          "Predicted labels",
          createElement("p.muted", {}, "Used for training only, until you accept them."),
          acceptButton,
        ),
      createSelectionSection(tool),
    );
    this.confidence.update();
    setChildren(this.legend, createLegend(image));
    const boxes = tool.listBoxes();
    const rows = boxes.map((box, index) =>
      createBoxRow(box, `box-${index}`, box === tool.selection, image, () => onReveal(box)),
    );
    this.boxCount.textContent = formatNumber(image.boxes.length);
    setChildren(
      this.boxes,
      rows.length
        ? rows
        : createElement("p.muted", {}, image.source === "unlabeled" ? "Not labeled yet." : "None: a background image."),
    );
    this.boxes.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest", container: "nearest" });
    setChildren(
      this.bottom,
      image.problems.length > 0 && createSection("Problems", image.problems.map(createProblem)),
      createTargetSection(image),
      image.related.length > 0 &&
        createSection("Similar images", createElement("div.related-images", {}, image.related.map(createRelatedImage))),
      createSection(
        "Image",
        createFieldList({ id: image.id, size: `${image.width}×${image.height}`, ...image.fields }),
      ),
    );
  }
}
