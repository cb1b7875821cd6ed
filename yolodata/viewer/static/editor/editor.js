// The open image: loading, navigation, layers and shortcuts.

import { createImageBadges, getFullRegion } from "../components/cards.js";
import { createErrorState, createLoadingState } from "../components/feedback.js";
import {
  createCaptionLayer,
  createShapeLayer,
  getImageShapes,
  getLabelShape,
  getPositionStyle,
} from "../components/shapes.js";
import { Stage, getContextRegion } from "../components/stage.js";
import { createLatestGuard, getJson } from "../lib/api.js";
import { createButton, createElement, setChildren } from "../lib/dom.js";
import { waitForEdits } from "../lib/edits.js";
import { formatNumber } from "../lib/format.js";
import { getParameter, getQuery, setParameters } from "../lib/route.js";
import { BoxTool } from "./box-tool.js";
import { containsPoint } from "./geometry.js";
import { EditorPanel } from "./panel.js";
import { createAnchorLayer, createTargetLayer } from "./targets.js";

const ZOOM_STEP = 1.4;
const HANDLES = ["n", "s", "e", "w", "nw", "ne", "sw", "se"];

export class Editor {
  #awaitLatest = createLatestGuard();
  #imageId = null;
  #tool = null;
  /** {position, total, previous, next} in the filtered list, as it was when the image was opened. */
  #neighbors = null;
  #showsBoxes = true;
  #showsCaptions = true;

  constructor(element) {
    this.element = element;
    this.stage = new Stage();
    this.stage.onDragStart = (event) => this.#tool?.startDrag(event) ?? null;
    this.stage.onClick = (point) => this.#tool?.selectAt(point);
    this.panel = new EditorPanel();
    this.toolbar = createElement("div.toolbar");
    this.body = createElement(
      "div.columns",
      { tabindex: -1 },
      createElement("div.content", {}, this.toolbar, this.stage.element),
      this.panel.element,
    );
    for (const type of ["keyup", "blur"]) addEventListener(type, () => this.#tool?.commitNudge());
  }

  /** The position of the last displayed image in the filtered list, or null. */
  get position() {
    return this.#neighbors?.position ?? null;
  }

  get keyBindings() {
    const tool = this.#tool;
    if (!tool) return { Escape: () => this.#close() };
    const bindArrow = (step) => (event) =>
      tool.selectedIndex >= 0 ? tool.nudge(event) : !event.altKey && this.#navigate(step);
    return {
      Escape: () => (tool.isDrawing || tool.selection ? tool.setDrawing(false) : this.#close()),
      ArrowLeft: bindArrow("previous"),
      ArrowRight: bindArrow("next"),
      ArrowUp: bindArrow(null),
      ArrowDown: bindArrow(null),
      k: () => this.#navigate("previous"),
      j: () => this.#navigate("next"),
      "+": () => this.stage.zoomBy(ZOOM_STEP),
      "=": () => this.stage.zoomBy(ZOOM_STEP),
      "-": () => this.stage.zoomBy(1 / ZOOM_STEP),
      0: () => this.stage.fitRegion(getFullRegion(tool.image)),
      z: () => tool.selection && this.stage.fitRegion(getContextRegion(tool.image, tool.selection.xyxy)),
      "]": () => this.#revealBox(tool.getAdjacentBox(1)),
      "[": () => this.#revealBox(tool.getAdjacentBox(-1)),
      h: () => this.#toggleBoxes(),
      l: () => this.#toggleCaptions(),
      t: () => this.#cycleTargets(),
      n: () => tool.setDrawing(!tool.isDrawing),
      Enter: () => tool.isDrawing && tool.drawCenteredBox(),
      c: () => tool.changeClass(),
      Delete: () => tool.deleteBox(),
      Backspace: () => tool.deleteBox(),
      a: () =>
        tool.selection?.outcome
          ? tool.addSelectedPrediction()
          : tool.image.source === "predicted" && tool.submit({ action: "accept-labels" }),
      d: () => this.#dropImage(),
    };
  }

  /** Display the image that the URL names. With `reload`, fetch it even if it is already displayed. */
  async update({ reload = false } = {}) {
    const imageId = getParameter("image");
    const isNewImage = imageId !== this.#imageId;
    if (!isNewImage && !reload) return this.#render();
    this.#tool?.commitNudge();
    const selectedIndex = isNewImage ? getParameter("box") : this.#tool?.selectedIndex;
    [this.#imageId, this.#tool] = [imageId, null];
    if (this.element.hidden) setChildren(this.element, createLoadingState());
    this.element.hidden = imageId === null;
    let response;
    try {
      response = await this.#awaitLatest(imageId === null ? null : this.#fetchImage(imageId));
    } catch (error) {
      return setChildren(
        this.element,
        createErrorState(
          "Cannot open the image",
          error,
          createButton("Close", () => this.#close(), { shortcut: "Esc" }),
        ),
      );
    }
    if (!response) return;
    const [{ image, revision }, neighbors] = response;
    if (isNewImage || neighbors?.position != null) this.#neighbors = neighbors;
    const tool = new BoxTool(image, revision, this.stage, (options) => this.#tool === tool && this.#render(options));
    tool.selection = image.boxes[selectedIndex] ?? null;
    this.#tool = tool;
    if (!this.body.isConnected) {
      setChildren(this.element, this.body);
      this.body.focus();
    }
    this.stage.setImage(image);
    if (isNewImage)
      this.stage.fitRegion(tool.selection ? getContextRegion(image, tool.selection.xyxy) : getFullRegion(image));
    this.#render();
  }

  async #fetchImage(id) {
    await waitForEdits();
    const view = getParameter("view") ?? "images";
    const query = getQuery().filter(([name]) => view === "images" || name !== "sort");
    const neighbors = ["images", "objects"].includes(view) ? getJson("neighbors", [...query, ["id", id]]) : null;
    return Promise.all([getJson("image", { id }), neighbors]);
  }

  #close() {
    setParameters({ image: null, box: null });
  }

  #navigate(direction) {
    const image = this.#neighbors?.[direction];
    if (image) setParameters({ image, box: null }, { replace: true });
  }

  async #dropImage() {
    const tool = this.#tool;
    this.#tool = null;
    if (!(await tool.submit({ action: "drop-image" }))) return;
    setParameters({ image: this.#neighbors?.next ?? this.#neighbors?.previous ?? null, box: null }, { replace: true });
  }

  #toggleBoxes() {
    this.#showsBoxes = !this.#showsBoxes;
    this.#render();
  }

  #toggleCaptions() {
    this.#showsCaptions = !this.#showsCaptions;
    this.#render();
  }

  #cycleTargets() {
    const values = [null, ...this.#tool.image.targets.map(({ size }) => String(size)), "anchors"];
    setParameters(
      { targets: values[(values.indexOf(getParameter("targets")) + 1) % values.length] },
      { replace: true },
    );
  }

  /** Select `box`, and move the view to it if it is not entirely visible. */
  #revealBox(box) {
    if (!box || !this.#tool) return;
    const region = this.stage.getVisibleRegion();
    const isVisible = containsPoint(region, box.xyxy.slice(0, 2)) && containsPoint(region, box.xyxy.slice(2));
    if (!isVisible) this.stage.fitRegion(getContextRegion(this.#tool.image, box.xyxy));
    this.#tool.select(box);
  }

  #render({ isGeometryOnly = false } = {}) {
    const tool = this.#tool;
    if (!tool) return;
    this.#renderLayers(tool);
    if (isGeometryOnly) return;
    this.stage.element.classList.toggle("drawing", tool.isDrawing);
    if (tool.isDrawing && !tool.draft) this.body.focus(); // Enter must draw, and not press the focused button.
    this.#renderToolbar(tool);
    this.panel.update(tool, (box) => this.#revealBox(box));
  }

  #renderLayers({ image, selection, selectedIndex, draft }) {
    const region = getFullRegion(image);
    const shapes = this.#showsBoxes ? getImageShapes(image) : [];
    if (selectedIndex >= 0)
      shapes[this.#showsBoxes ? selectedIndex : 0] = { ...getLabelShape(selection), isPinned: true };
    if (draft) shapes.push({ xyxy: draft, kind: "emphasis", color: "#fff" });
    const head = image.targets.find(({ size }) => String(size) === getParameter("targets"));
    const handles =
      selectedIndex >= 0 && HANDLES.map((handle) => createElement("div.handle", { "data-handle": handle }));
    this.stage.setLayers(
      head && createTargetLayer(head, image),
      getParameter("targets") === "anchors" && createAnchorLayer(image.targets, selection?.xyxy ?? region, image),
      createShapeLayer(shapes, region),
      this.#showsCaptions && !head && createCaptionLayer(shapes, region),
      selection &&
        createElement(
          "div.selection",
          { "data-handle": handles && "move", style: getPositionStyle(selection.xyxy, region) },
          handles,
        ),
    );
  }

  #renderToolbar(tool) {
    const { image } = tool;
    const neighbors = this.#neighbors;
    setChildren(
      this.toolbar,
      createButton("Close", () => this.#close(), { shortcut: "Esc" }),
      neighbors?.position != null && [
        createButton("←", () => this.#navigate("previous"), {
          "aria-label": "Previous image",
          disabled: !neighbors.previous,
        }),
        createButton("→", () => this.#navigate("next"), { "aria-label": "Next image", disabled: !neighbors.next }),
        createElement(
          "span.total.muted",
          {},
          `${formatNumber(neighbors.position + 1)} of ${formatNumber(neighbors.total)}`,
        ),
      ],
      createElement("h2.name", { title: image.id }, image.name),
      createImageBadges(image),
      createElement("span.spacer"),
      createButton("Fit", () => this.stage.fitRegion(getFullRegion(image)), { shortcut: "0", variant: "quiet" }),
      createButton("Hide boxes", () => this.#toggleBoxes(), {
        shortcut: "H",
        variant: "quiet",
        "aria-pressed": String(!this.#showsBoxes),
      }),
      createButton("New box", () => tool.setDrawing(!tool.isDrawing), {
        shortcut: "N",
        "aria-pressed": String(tool.isDrawing),
      }),
      createButton("Drop image", () => this.#tool && this.#dropImage(), {
        shortcut: "D",
        title: "Remove the image from the manifest. Its files are not changed.",
      }),
    );
  }
}
