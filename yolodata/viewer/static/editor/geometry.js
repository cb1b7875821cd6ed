// Box arithmetic. A box is x1, y1, x2, y2 in image pixels, and every result lies inside the image.

import { clamp } from "../lib/format.js";

const MIN_SIDE = 1;

export function moveBox([x1, y1, x2, y2], dx, dy, { width, height }) {
  const [x, y] = [clamp(Math.round(dx), -x1, width - x2), clamp(Math.round(dy), -y1, height - y2)];
  return [x1 + x, y1 + y, x2 + x, y2 + y];
}

/** Order the edges of one axis, and keep them MIN_SIDE apart within [0, limit]. */
function orderEdges(first, second, limit) {
  const start = clamp(Math.min(first, second), 0, limit - MIN_SIDE);
  return [start, clamp(Math.max(first, second), start + MIN_SIDE, limit)];
}

/** Move the edges that `handle` names (`n`, `s`, `e`, `w` or a pair of them) by whole pixels. */
export function resizeBox([x1, y1, x2, y2], handle, dx, dy, { width, height }) {
  const moveEdge = (edge, direction, distance) => (handle.includes(direction) ? edge + Math.round(distance) : edge);
  const [left, right] = orderEdges(moveEdge(x1, "w", dx), moveEdge(x2, "e", dx), width);
  const [top, bottom] = orderEdges(moveEdge(y1, "n", dy), moveEdge(y2, "s", dy), height);
  return [left, top, right, bottom];
}

export function createBox([x1, y1], [x2, y2], image) {
  return resizeBox([x1, y1, x2, y2].map(Math.round), "", 0, 0, image);
}

export function containsPoint([x1, y1, x2, y2], [x, y], tolerance = 0) {
  return x >= x1 - tolerance && x <= x2 + tolerance && y >= y1 - tolerance && y <= y2 + tolerance;
}

export const getArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);
