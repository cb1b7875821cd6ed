// The review queues: the findings of an audit, and the images with predicted labels.

import { createImageBadges, createThumbnail, getCropRegion, getFullRegion } from "../components/cards.js";
import { createEmptyState, createErrorState, createLoadingState } from "../components/feedback.js";
import { createCaptionLayer, createShapeLayer, getLabelShape } from "../components/shapes.js";
import { Stage, getContextRegion } from "../components/stage.js";
import { createLatestGuard, getJson } from "../lib/api.js";
import { createButton, createElement, createSelect, setChildren } from "../lib/dom.js";
import { submitEdit } from "../lib/edits.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { getParameter, openEditor, setParameters } from "../lib/route.js";
import { store } from "../lib/store.js";
import { FINDING_TITLES, describeFinding } from "./findings.js";

const LIST_LENGTH = 20;
const LIST_THUMBNAIL_SIDE = 48;

const getPosition = () => Math.max(Number.parseInt(getParameter("position")) || 0, 0);
const setPosition = (position) => setParameters({ position: position || null }, { replace: true });

function describePredictedImage(image) {
  return {
    title: `Accept ${formatCount(image.boxes.length, "predicted label")}?`,
    acceptText: image.boxes.length ? "Accept labels" : "Accept as background",
    rejectText: "Reject labels",
    region: getFullRegion(image),
    panels: [{ title: "Predicted labels", shapes: image.boxes.map((box) => getLabelShape(box)) }],
  };
}

export class ReviewView {
  #awaitLatest = createLatestGuard();
  /** The displayed item with its `revision`. Null while the next one loads, so that no key decides an unseen item. */
  #item = null;
  #total = 0;
  #queue = null;

  constructor() {
    this.stages = [new Stage(), new Stage()];
    this.stages.forEach((stage, index) => {
      const otherStage = this.stages[1 - index];
      stage.onViewChange = (view) => otherStage.element.isConnected && otherStage.setView(view);
    });
    this.controls = createElement("div.queue-controls");
    this.list = createElement("div.queue-list");
    this.content = createElement("div.content", {}, createLoadingState());
    this.element = createElement(
      "div.columns.review",
      {},
      createElement("aside.sidebar.queue", { "aria-label": "Queue" }, this.controls, this.list),
      this.content,
    );
  }

  keyBindings = {
    a: () => this.#decide("accept"),
    r: () => this.#decide("reject"),
    s: () => this.#move(1),
    e: () => this.#openItem(),
    Enter: () => this.#openItem(),
    ArrowRight: (event) => !event.altKey && this.#move(1),
    ArrowDown: () => this.#move(1),
    ArrowLeft: (event) => !event.altKey && this.#move(-1),
    ArrowUp: () => this.#move(-1),
  };

  updateSummary() {
    const { findings, predicted, kinds } = store.summary.review;
    const queues = [
      ["findings", `Audit findings (${formatNumber(findings)})`],
      ["predicted", `Predicted labels (${formatNumber(predicted)})`],
    ];
    const kindOptions = Object.entries(FINDING_TITLES).map(([kind, title]) => [
      kind,
      `${title} (${formatNumber(kinds[kind] ?? 0)})`,
    ]);
    setChildren(
      this.controls,
      createSelect("Queue", queues, this.#queue, (queue) => setParameters({ queue, position: null })),
      this.#queue === "findings" &&
        createSelect("Kind", [["", "All kinds"], ...kindOptions], getParameter("kind") ?? "", (kind) =>
          setParameters({ kind, position: null }),
        ),
    );
  }

  async update() {
    const { findings, predicted } = store.summary.review;
    this.#queue = getParameter("queue") ?? this.#queue ?? (predicted && !findings ? "predicted" : "findings");
    this.#item = null;
    this.updateSummary();
    const position = getPosition();
    const offset = position - (position % LIST_LENGTH);
    let page;
    try {
      page = await this.#awaitLatest(
        getJson("review", { queue: this.#queue, kind: getParameter("kind") ?? "", offset, limit: LIST_LENGTH }),
      );
    } catch (error) {
      return setChildren(
        this.content,
        createErrorState(
          "Cannot load the queue",
          error,
          createButton("Try again", () => this.update()),
        ),
      );
    }
    if (!page) return;
    this.#total = page.total;
    setChildren(
      this.list,
      page.items.map((item, index) => this.#createListRow(item, offset + index)),
    );
    this.list.querySelector("[aria-pressed=true]")?.scrollIntoView({ block: "nearest" });
    const item = page.items[position - offset];
    if (!item) return setChildren(this.content, this.#createEndState());
    this.#renderItem(item);
    this.#item = { ...item, revision: page.revision };
  }

  #createListRow({ image, finding }, position) {
    const xyxy = finding && (finding.box ?? finding.suggested_box);
    const thumbnail = createThumbnail(image, [], LIST_THUMBNAIL_SIDE, xyxy && getCropRegion(image, xyxy));
    const title = finding ? FINDING_TITLES[finding.kind] : formatCount(image.boxes.length, "box", "boxes");
    return createElement(
      "button.list-row",
      { "aria-pressed": String(position === getPosition()), tabindex: -1, onclick: () => setPosition(position) },
      thumbnail,
      createElement(
        "span.name",
        {},
        createElement("strong", {}, title),
        createElement("span.name.muted", {}, image.name),
      ),
      finding && createElement("span.count", {}, finding.score.toFixed(2)),
    );
  }

  #createEndState() {
    if (this.#total) {
      const restartButton = createButton("Back to the first", () => setPosition(0), { variant: "primary" });
      return createEmptyState(
        "End of the queue",
        `${formatCount(this.#total, "skipped item remains", "skipped items remain")}.`,
        restartButton,
      );
    }
    if (this.#queue === "predicted") {
      return createEmptyState(
        "No predicted labels to review",
        "Pre-label images with `yolov3 detect --save voc`, and add them with `yolodata merge`.",
      );
    }
    if (store.summary.review.has_audit)
      return createEmptyState(
        "No findings left",
        "Accepted findings are in the manifest. Rejected findings do not return in a later audit.",
      );
    return createEmptyState(
      "No audit is open",
      "Run `yolov3 audit` to rank likely label errors, then pass its directory to `yolodata view --predictions`.",
    );
  }

  #renderItem({ image, finding }) {
    const { title, acceptText, rejectText, region, panels } = finding
      ? describeFinding(finding, image)
      : describePredictedImage(image);
    const figures = panels.map((panel, index) =>
      createElement("figure", {}, createElement("figcaption", {}, panel.title), this.stages[index].element),
    );
    setChildren(
      this.content,
      createElement(
        "div.toolbar",
        {},
        createElement("h2.name", {}, title),
        Boolean(finding?.reason) && createElement("span.name.muted", { title: finding.reason }, finding.reason),
        createElement("span.spacer"),
        createElement("span.name.muted.file-name", { title: image.id }, image.name),
        createImageBadges(image),
        createElement("strong.total", {}, `${formatNumber(getPosition() + 1)} of ${formatNumber(this.#total)}`),
      ),
      createElement("div.panels", {}, figures),
      createElement(
        "div.toolbar.decisions",
        {},
        createButton(acceptText, () => this.#decide("accept"), {
          shortcut: "A",
          variant: "primary",
          "data-key": "accept",
        }),
        createButton(rejectText, () => this.#decide("reject"), { shortcut: "R", "data-key": "reject" }),
        createButton("Skip", () => this.#move(1), { shortcut: "S" }),
        createButton("Edit", () => this.#openItem(), { shortcut: "E" }),
      ),
    );
    panels.forEach(({ shapes }, index) => {
      const stage = this.stages[index];
      stage.setImage(image);
      stage.fitRegion(finding ? getContextRegion(image, region) : region);
      stage.setLayers(createShapeLayer(shapes, getFullRegion(image)), createCaptionLayer(shapes, getFullRegion(image)));
    });
  }

  #move(step) {
    const position = Math.min(getPosition(), this.#total) + step;
    if (position >= 0 && position <= this.#total) setPosition(position);
  }

  #openItem() {
    if (this.#item) openEditor(this.#item.image.id, this.#item.finding?.box_index);
  }

  async #decide(decision) {
    if (!this.#item) return;
    const { image, finding, revision } = this.#item;
    this.#item = null;
    const edit = finding ? { action: `${decision}-finding`, finding: finding.index } : { action: `${decision}-labels` };
    if (await submitEdit({ revision }, { ...edit, id: image.id })) await this.update();
  }
}
