// How a finding is presented: its question, the two answers, and the image before and after the correction.

import { getClass, store } from "../lib/store.js";

export const FINDING_TITLES = {
  missing: "Missing box",
  "wrong-class": "Wrong class",
  "bad-box": "Misplaced box",
  spurious: "Spurious box",
};

function createShape(xyxy, className, kind, caption = className) {
  const color = store.summary.classes.find(({ name }) => name === className)?.color ?? "#fff";
  return { xyxy, kind, color: kind === "removed" ? null : color, caption, isPinned: true };
}

const overlaps = (first, second) =>
  [0, 1].every((axis) => first[axis] < second[axis + 2] && second[axis] < first[axis + 2]);

function getEnclosingBox(boxes) {
  return [Math.min, Math.min, Math.max, Math.max].map((select, axis) => select(...boxes.map((xyxy) => xyxy[axis])));
}

/** Return {title, acceptText, rejectText, region, panels}. `region` encloses the label and the suggestion. */
export function describeFinding(finding, image) {
  const { kind, box, label } = finding;
  const suggestedBox = finding.suggested_box ?? box;
  const suggestedLabel = finding.suggested_label ?? label;
  const otherShapes = image.boxes
    .filter((_, index) => index !== finding.box_index)
    .map((other) => ({
      xyxy: other.xyxy,
      kind: other.crowd ? "crowd" : "context",
      caption: overlaps(other.xyxy, suggestedBox) && getClass(other.label).name,
    }));
  const current = kind === "missing" ? [] : [createShape(box, label, "emphasis")];
  const suggestion =
    kind === "spurious"
      ? createShape(box, label, "removed", `✕ ${label}`)
      : createShape(suggestedBox, suggestedLabel, "emphasis");
  const previousBox = kind === "bad-box" ? [{ xyxy: box, kind: "context" }] : [];
  const [title, acceptText, rejectText] = {
    missing: [`Is this ${suggestedLabel} unlabeled?`, "Add the box", "Leave unlabeled"],
    "wrong-class": [`Is this ${suggestedLabel}, not ${label}?`, "Change the class", "Keep the class"],
    "bad-box": [`Is this ${label} box misplaced?`, "Move the box", "Keep the box"],
    spurious: [`Is this ${label} box spurious?`, "Delete the box", "Keep the box"],
  }[kind];
  const panels = [
    { title: kind === "missing" ? "Label: none" : `Label: ${label}`, shapes: [...otherShapes, ...current] },
    {
      title: kind === "spurious" ? "Suggestion: delete" : `Suggestion: ${suggestedLabel}`,
      shapes: [...otherShapes, ...previousBox, suggestion],
    },
  ];
  return { title, acceptText, rejectText, region: getEnclosingBox([box ?? suggestedBox, suggestedBox]), panels };
}
