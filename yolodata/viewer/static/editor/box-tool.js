// Selects and corrects the boxes of one image. Changes are displayed at once and then confirmed by the server.

import { pickClass } from "../components/dialogs.js";
import { getVisiblePredictions, isMissed, showsOutcomes } from "../components/shapes.js";
import { submitEdit } from "../lib/edits.js";
import { getClass, loadSummary, store } from "../lib/store.js";
import { containsPoint, createBox, getArea, moveBox, resizeBox } from "./geometry.js";

const HIT_TOLERANCE = 3;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const LARGE_STEP = 10;

let lastClassName = null;

export class BoxTool {
  /** An element of `image.boxes` or of `image.predictions`, or null. */
  selection = null;
  /** The box that is being drawn, or null. */
  draft = null;
  isDrawing = false;
  #isDragging = false;
  #nudgedBox = null;

  /** `image` is the server's description at `revision`. `onChange()` is called when the display is out of date. */
  constructor(image, revision, stage, onChange) {
    Object.assign(this, { image, stage, onChange });
    this.base = { revision };
  }

  /** The index of the selected label, or -1 if the selection is a prediction or empty. */
  get selectedIndex() {
    return this.image.boxes.indexOf(this.selection);
  }

  /** Return the boxes that can be selected: false positives, misses, and then the other labels. */
  listBoxes() {
    const { image } = this;
    const falsePositives = getVisiblePredictions(image).filter(({ outcome }) => outcome === "fp");
    const misses = showsOutcomes(image) ? image.boxes.filter(isMissed) : [];
    return [...new Set([...falsePositives, ...misses, ...image.boxes])];
  }

  /** Return the box after the selection in `listBoxes` if `step` is 1, or the one before it if `step` is -1. */
  getAdjacentBox(step) {
    const boxes = this.listBoxes();
    const index = boxes.indexOf(this.selection);
    return boxes.at(index < 0 ? Math.min(step, 0) : (index + step) % boxes.length);
  }

  select(box) {
    this.commitNudge();
    this.selection = box ?? null;
    this.onChange();
  }

  /** Select the smallest box at `point`. Repeated clicks cycle through the larger ones. */
  selectAt(point) {
    const tolerance = HIT_TOLERANCE / this.stage.view.scale;
    const hits = this.listBoxes().filter(({ xyxy }) => containsPoint(xyxy, point, tolerance));
    hits.sort((first, second) => getArea(first.xyxy) - getArea(second.xyxy));
    const isSmallestSelected = hits.includes(this.selection) && hits[0] === this.lastSmallestHit;
    this.lastSmallestHit = hits[0];
    this.select(isSmallestSelected ? hits[(hits.indexOf(this.selection) + 1) % hits.length] : hits[0]);
  }

  setDrawing(isDrawing) {
    this.isDrawing = isDrawing;
    this.select(null);
  }

  /** Return the stage's drag handler for the pointer-down `event`, or null to pan. */
  startDrag(event) {
    this.commitNudge();
    const start = this.stage.getImagePoint(event);
    const { handle } = event.target.dataset;
    if (this.isDrawing || event.shiftKey) return this.#createDrawHandler(start);
    if (!handle || this.selectedIndex < 0) return null;
    const box = this.selection;
    const original = box.xyxy;
    this.#isDragging = true;
    return {
      onMove: ([x, y]) => {
        const [dx, dy] = [x - start[0], y - start[1]];
        box.xyxy =
          handle === "move" ? moveBox(original, dx, dy, this.image) : resizeBox(original, handle, dx, dy, this.image);
        this.onChange({ isGeometryOnly: true });
      },
      onEnd: () => {
        this.#isDragging = false;
        if (String(box.xyxy) !== String(original)) this.#updateBox(box, { xyxy: box.xyxy });
      },
      onCancel: () => {
        this.#isDragging = false;
        box.xyxy = original;
        this.onChange({ isGeometryOnly: true });
      },
    };
  }

  #createDrawHandler(start) {
    const setDraft = (xyxy) => {
      this.draft = xyxy;
      this.onChange({ isGeometryOnly: true });
    };
    return {
      onMove: (point) => setDraft(createBox(start, point, this.image)),
      onEnd: () => this.#classifyDraft(),
      onCancel: () => setDraft(null),
    };
  }

  /** Add a box in the center of the view, for keyboard users. */
  drawCenteredBox() {
    const [x1, y1, x2, y2] = this.stage.getVisibleRegion();
    const [x, y, radius] = [(x1 + x2) / 2, (y1 + y2) / 2, Math.min(x2 - x1, y2 - y1) / 10];
    this.draft = createBox([x - radius, y - radius], [x + radius, y + radius], this.image);
    this.onChange();
    return this.#classifyDraft();
  }

  async #classifyDraft() {
    const xyxy = this.draft;
    const className = await pickClass("Class of the new box", lastClassName);
    [this.draft, this.isDrawing] = [null, false];
    if (className) this.addBox(xyxy, className);
    else this.onChange();
  }

  addBox(xyxy, className) {
    lastClassName = className;
    this.selection = { xyxy, label: store.summary.classes.findIndex(({ name }) => name === className), fields: {} };
    this.image.boxes.push(this.selection);
    this.submit({ action: "add-box", xyxy, class_name: className });
  }

  addSelectedPrediction() {
    this.addBox(this.selection.xyxy, getClass(this.selection.label).name);
  }

  /** Move the selected label with an arrow key, or resize it with Alt. `commitNudge` saves it as one edit. */
  nudge(event) {
    const [dx, dy] = ARROW_DIRECTIONS[event.key].map((direction) => direction * (event.shiftKey ? LARGE_STEP : 1));
    const box = this.selection;
    const xyxy = event.altKey ? resizeBox(box.xyxy, "se", dx, dy, this.image) : moveBox(box.xyxy, dx, dy, this.image);
    if (String(xyxy) === String(box.xyxy)) return;
    box.xyxy = xyxy;
    this.#nudgedBox = box;
    this.onChange({ isGeometryOnly: true });
  }

  commitNudge() {
    const box = this.#nudgedBox;
    this.#nudgedBox = null;
    if (box) this.#updateBox(box, { xyxy: box.xyxy });
  }

  async changeClass() {
    const index = this.selectedIndex;
    if (index < 0) return;
    const currentName = getClass(this.selection.label).name;
    const className = await pickClass("Change class", currentName);
    if (className && className !== currentName) this.#updateBox(this.image.boxes[index], { class_name: className });
  }

  deleteBox() {
    this.commitNudge();
    const index = this.selectedIndex;
    if (index < 0) return;
    this.image.boxes.splice(index, 1);
    this.selection = null;
    this.submit({ action: "delete-box", index });
  }

  #updateBox(box, changes) {
    const index = this.image.boxes.indexOf(box);
    if (index >= 0) this.submit({ action: "update-box", index, ...changes });
  }

  /** Send `edit` for this image, and resolve to whether it was saved. */
  async submit(edit) {
    this.commitNudge();
    this.onChange();
    const response = await submitEdit(this.base, { ...edit, id: this.image.id });
    if (!response?.image) return response !== null;
    if (response.class_count !== store.summary.classes.length) await loadSummary();
    // The server's version replaces the local one only if no later change would be lost.
    if (response.revision === this.base.revision && !store.pendingEditCount && !this.#isDragging && !this.#nudgedBox) {
      this.selection = response.image.boxes[this.selectedIndex] ?? null;
      this.image = response.image;
      this.onChange();
    }
    return true;
  }
}
