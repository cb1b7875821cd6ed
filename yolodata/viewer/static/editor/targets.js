// The overlay of one YOLO head: its grid, the positive cells, and the anchor of each.

import { createShapeLayer } from "../components/shapes.js";
import { getFullRegion } from "../components/cards.js";
import { createElement, createSvgElement } from "../lib/dom.js";
import { getClass } from "../lib/store.js";

/** `head` is {size, extent, positives: [{cell, anchor, label}]}. `extent`, `cell` and `anchor` are in image pixels. */
export function createTargetLayer(head, image) {
  const [left, top, right, bottom] = head.extent;
  const lines = Array.from({ length: head.size + 1 }, (_, index) => {
    const fraction = index / head.size;
    return `M${left + fraction * (right - left)} ${top}V${bottom}M${left} ${top + fraction * (bottom - top)}H${right}`;
  });
  const attributes = {
    viewBox: `0 0 ${image.width} ${image.height}`,
    preserveAspectRatio: "none",
    class: "grid-lines",
    "aria-hidden": "true",
  };
  const grid = createSvgElement("svg", attributes, createSvgElement("path", { d: lines.join("") }));
  const shapes = head.positives.flatMap(({ cell, anchor, label }) => [
    { xyxy: cell, kind: "target-cell", color: getClass(label).color },
    { xyxy: anchor, kind: "anchor" },
  ]);
  return createElement("div.layer", {}, grid, createShapeLayer(shapes, getFullRegion(image)));
}

/** Create the outlines of all anchors of `heads`, centered on the box `xyxy`. */
export function createAnchorLayer(heads, [x1, y1, x2, y2], image) {
  const [x, y] = [(x1 + x2) / 2, (y1 + y2) / 2];
  const toShape = ([width, height]) => ({
    xyxy: [x - width / 2, y - height / 2, x + width / 2, y + height / 2],
    kind: "anchor",
  });
  return createShapeLayer(
    heads.flatMap(({ anchors }) => anchors.map(toShape)),
    getFullRegion(image),
  );
}
