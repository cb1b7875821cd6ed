// Draws boxes. A shape is {xyxy, kind, color, caption}, where `kind` is a class of styles/boxes.css.

import { createElement, createSvgElement } from "../lib/dom.js";
import { getClass, getConfidence, showsPredictions } from "../lib/store.js";

export const OUTCOMES = {
  tp: { symbol: "✓", title: "True positive" },
  fp: { symbol: "✕", title: "False positive" },
  miss: { symbol: "○", title: "Miss" },
};

export const showsOutcomes = (image) => showsPredictions() && image.is_scored;

/** `match_score` is the score of the prediction that matches `box`, or null. */
export function isMissed(box) {
  return !box.crowd && !box.difficult && (box.match_score == null || box.match_score < getConfidence());
}

export function getLabelShape(box, withOutcome = false) {
  const { name, color } = getClass(box.label);
  const { xyxy } = box;
  if (box.crowd) return { xyxy, kind: "crowd", color, caption: box.label >= 0 && `${name} (crowd)` };
  if (withOutcome && isMissed(box)) return { xyxy, kind: "miss", caption: `${OUTCOMES.miss.symbol} ${name}` };
  if (withOutcome) return { xyxy, kind: "context" };
  if (box.score != null) return { xyxy, kind: "predicted", color, caption: `${name} ${box.score.toFixed(2)}` };
  return { xyxy, kind: "label", color, caption: name };
}

export function getPredictionShape({ xyxy, label, score, outcome }) {
  if (outcome === "ignored") return { xyxy, kind: "context" };
  return { xyxy, kind: outcome, caption: `${OUTCOMES[outcome].symbol} ${getClass(label).name} ${score.toFixed(2)}` };
}

export function getVisiblePredictions(image) {
  const confidence = getConfidence();
  return showsOutcomes(image) ? image.predictions.filter(({ score }) => score >= confidence) : [];
}

export function getImageShapes(image) {
  const withOutcome = showsOutcomes(image);
  return [
    ...image.boxes.map((box) => getLabelShape(box, withOutcome)),
    ...getVisiblePredictions(image).map(getPredictionShape),
  ];
}

/** Return the CSS position of `xyxy` in an element that covers `region`. Both are x1, y1, x2, y2 in image pixels. */
export function getPositionStyle([x1, y1, x2, y2], [left, top, right, bottom]) {
  const toPercent = (length, total) => `${(100 * length) / total}%`;
  const [width, height] = [right - left, bottom - top];
  return {
    left: toPercent(x1 - left, width),
    top: toPercent(y1 - top, height),
    width: toPercent(x2 - x1, width),
    height: toPercent(y2 - y1, height),
  };
}

/** Create an SVG that covers `region`, with one path for all shapes of the same kind and color. */
export function createShapeLayer(shapes, region) {
  const [left, top, right, bottom] = region;
  const toPathData = ({ xyxy: [x1, y1, x2, y2] }) => `M${x1} ${y1}H${x2}V${y2}H${x1}Z`;
  const groups = [...Map.groupBy(shapes, ({ kind, color }) => `${kind} ${color}`).values()].map((group) => {
    const { kind, color } = group[0];
    const d = group.map(toPathData).join("");
    const attributes = { class: `shape ${kind}`, "data-count": group.length, style: color ? { "--color": color } : {} };
    return createSvgElement(
      "g",
      attributes,
      createSvgElement("path", { class: "halo", d }),
      createSvgElement("path", { d }),
    );
  });
  const viewBox = `${left} ${top} ${right - left} ${bottom - top}`;
  // The hatching of a crowd region is a CSS background, so that its spacing is independent of the zoom.
  const hatches = shapes
    .filter(({ kind }) => kind === "crowd")
    .map(({ xyxy }) => createElement("div.hatch", { style: getPositionStyle(xyxy, region) }));
  return createElement(
    "div.layer",
    {},
    hatches,
    createSvgElement("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": "true" }, groups),
  );
}

/** Create the captions of `shapes`. CSS hides a caption while its box is too narrow on screen, unless `isPinned`. */
export function createCaptionLayer(shapes, region) {
  const captions = shapes
    .filter(({ caption }) => caption)
    .map(({ xyxy, kind, color, caption, isPinned }) => {
      const style = { ...getPositionStyle(xyxy, region), ...(color && { "--color": color }) };
      const isAtTop = xyxy[1] - region[1] < 0.03 * (region[3] - region[1]);
      const attributes = { style, "data-pinned": Boolean(isPinned), "data-inside": isAtTop };
      return createElement(`div.caption-anchor.${kind}`, attributes, createElement("span.caption", {}, caption));
    });
  return createElement("div.layer", {}, captions);
}

export function createShapeIcon(kind, color = null) {
  const icon = createShapeLayer([{ xyxy: [1, 1, 19, 13], kind, color }], [0, 0, 20, 14]);
  return createElement("span.shape-icon", {}, icon);
}
