// An image with zoom and pan. Layers are elements that cover the image exactly.

import { getPixelsUrl } from "../lib/api.js";
import { createElement, setChildren, setStyle } from "../lib/dom.js";
import { clamp } from "../lib/format.js";
import { getFullRegion } from "./cards.js";

const PIXEL_SIDES = [2048, 4096, 8192];
const FIT_PADDING = 20;
const MAX_SCALE = 64;
const PIXELATED_SCALE = 12;
const CLICK_TOLERANCE = 3;
const CONTEXT_FACTOR = 3;
const MIN_CONTEXT_SIDE = 72;

/** Return the part of `image` to display so that `xyxy` is large and its surroundings are visible. */
export function getContextRegion(image, [x1, y1, x2, y2]) {
  const side = Math.max(CONTEXT_FACTOR * Math.max(x2 - x1, y2 - y1), MIN_CONTEXT_SIDE);
  const [width, height] = [Math.min(side, image.width), Math.min(side, image.height)];
  const left = clamp((x1 + x2 - width) / 2, 0, image.width - width);
  const top = clamp((y1 + y2 - height) / 2, 0, image.height - height);
  return [left, top, left + width, top + height];
}

export class Stage {
  image = null;
  /** Screen pixels per image pixel, and the screen position of the image's top-left corner. */
  view = { scale: 1, left: 0, top: 0 };
  /** Return a drag handler {onMove(point), onEnd(), onCancel()} for a pointer-down event, or null to pan. */
  onDragStart = () => null;
  onClick = () => {};
  onViewChange = () => {};
  #fittedRegion = null;
  #loadedSide = 0;

  constructor() {
    this.pixels = createElement("div.layer");
    this.layers = createElement("div.layer");
    this.plane = createElement("div.plane", {}, this.pixels, this.layers);
    this.notice = createElement("span.notice", { hidden: true });
    this.element = createElement(
      "div.stage",
      { onpointerdown: (event) => this.#startDrag(event) },
      this.plane,
      this.notice,
    );
    this.element.addEventListener("wheel", (event) => this.#zoomWithWheel(event), { passive: false });
    new ResizeObserver(() => this.#fittedRegion && this.fitRegion(this.#fittedRegion)).observe(this.element);
  }

  /** Display `image`. The view is kept if it is the image that is already displayed. */
  setImage(image) {
    const isSameImage = this.image?.key === image.key;
    this.image = image;
    if (isSameImage) return;
    this.#loadedSide = 0;
    setChildren(this.pixels);
    this.#showNotice(image.has_file ? null : "This row has no image file");
    this.fitRegion(getFullRegion(image));
  }

  setLayers(...layers) {
    setChildren(this.layers, layers);
  }

  /** Fit `region` (x1, y1, x2, y2 in image pixels) to the stage, also after a resize, until the user zooms or pans. */
  fitRegion(region) {
    const [x1, y1, x2, y2] = region;
    const { clientWidth, clientHeight } = this.element;
    const scale = clamp(
      Math.min((clientWidth - 2 * FIT_PADDING) / (x2 - x1), (clientHeight - 2 * FIT_PADDING) / (y2 - y1)),
      1e-3,
      MAX_SCALE,
    );
    this.setView({ scale, left: (clientWidth - (x1 + x2) * scale) / 2, top: (clientHeight - (y1 + y2) * scale) / 2 });
    this.#fittedRegion = region;
  }

  /** Multiply the scale by `factor`, keeping the stage position (x, y) fixed. */
  zoomBy(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const { scale, left, top } = this.view;
    const minimumScale =
      Math.min(this.element.clientWidth / this.image.width, this.element.clientHeight / this.image.height) / 4;
    const ratio = clamp(scale * factor, minimumScale, MAX_SCALE) / scale;
    this.#changeView({ scale: scale * ratio, left: x - (x - left) * ratio, top: y - (y - top) * ratio });
  }

  setView(view) {
    this.view = view;
    this.#fittedRegion = null;
    const { scale, left, top } = view;
    const { width, height } = this.image;
    setStyle(this.plane, {
      left: `${left}px`,
      top: `${top}px`,
      width: `${width * scale}px`,
      height: `${height * scale}px`,
    });
    this.plane.classList.toggle("pixelated", scale >= PIXELATED_SCALE);
    this.#loadPixels();
  }

  /** Return the visible part of the image plane as x1, y1, x2, y2 in image pixels. */
  getVisibleRegion() {
    const { scale, left, top } = this.view;
    return [-left, -top, this.element.clientWidth - left, this.element.clientHeight - top].map(
      (value) => value / scale,
    );
  }

  /** Return the position of a pointer `event` as [x, y] in image pixels. */
  getImagePoint(event) {
    const { left, top } = this.plane.getBoundingClientRect();
    return [(event.clientX - left) / this.view.scale, (event.clientY - top) / this.view.scale];
  }

  #changeView(view) {
    this.setView(view);
    this.onViewChange(view);
  }

  #showNotice(text) {
    this.notice.hidden = text === null;
    this.notice.textContent = text;
  }

  /** Request a larger version of the image once the zoom needs one. The smaller one stays until it has loaded. */
  #loadPixels() {
    const { image } = this;
    const neededSide = Math.max(image.width, image.height) * Math.min(this.view.scale * devicePixelRatio, 1);
    const side = PIXEL_SIDES.find((candidate) => candidate >= neededSide) ?? PIXEL_SIDES.at(-1);
    if (!image.has_file || side <= this.#loadedSide) return;
    this.#loadedSide = side;
    const src = getPixelsUrl(image, side);
    const onerror = async ({ target }) => {
      const cause = await fetch(src).then(
        (response) => response.text(),
        () => "The server does not answer.",
      );
      if (target.isConnected) this.#showNotice(cause);
      target.remove();
    };
    this.pixels.append(createElement("img", { alt: image.name, draggable: "false", onerror, src }));
  }

  #zoomWithWheel(event) {
    event.preventDefault();
    if (!this.image) return;
    const { left, top } = this.element.getBoundingClientRect();
    // A trackpad pinch arrives as a wheel event with ctrlKey and small deltas.
    const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002;
    this.zoomBy(Math.exp(clamp(-event.deltaY * rate, -0.4, 0.4)), event.clientX - left, event.clientY - top);
  }

  #startDrag(startEvent) {
    if (!this.image || startEvent.button > 1) return;
    const handler = startEvent.button === 0 ? this.onDragStart(startEvent) : null;
    const startView = this.view;
    const listeners = new AbortController();
    let hasMoved = false;
    const listen = (type, listener) => this.element.addEventListener(type, listener, { signal: listeners.signal });
    this.element.setPointerCapture(startEvent.pointerId);
    listen("pointermove", (event) => {
      const [dx, dy] = [event.clientX - startEvent.clientX, event.clientY - startEvent.clientY];
      hasMoved ||= Math.hypot(dx, dy) > CLICK_TOLERANCE;
      if (!hasMoved) return;
      if (handler) handler.onMove(this.getImagePoint(event));
      else this.#changeView({ ...startView, left: startView.left + dx, top: startView.top + dy });
    });
    listen("pointerup", (event) => {
      listeners.abort();
      if (hasMoved) return handler?.onEnd();
      handler?.onCancel();
      this.onClick(this.getImagePoint(event));
    });
    listen("pointercancel", () => {
      listeners.abort();
      handler?.onCancel();
    });
  }
}
