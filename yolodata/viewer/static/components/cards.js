// Thumbnails of images and of objects.

import { getPixelsUrl } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { clamp, formatBoxSize, formatCount } from "../lib/format.js";
import { getClass, store } from "../lib/store.js";
import {
  OUTCOMES,
  createShapeLayer,
  getImageShapes,
  getLabelShape,
  getPredictionShape,
  showsOutcomes,
} from "./shapes.js";

const THUMBNAIL_SIDES = [192, 320, 480, 800];
const CROP_MARGIN = 0.15;
const MIN_CROP_SIDE = 24;

/** Return the width-to-height ratio of thumbnail cells, which follows the dataset's images. */
export const getThumbnailRatio = () => clamp(store.summary.aspect_ratio, 0.75, 2);

export const getFullRegion = (image) => [0, 0, image.width, image.height];

/** Return the pixel size to request for a thumbnail that is displayed `cssSide` CSS pixels wide. */
export function getThumbnailSide(cssSide) {
  return THUMBNAIL_SIDES.find((side) => side >= cssSide * devicePixelRatio) ?? THUMBNAIL_SIDES.at(-1);
}

/** Return a region around `xyxy` that lies inside `image` and is square where the image is large enough. */
export function getCropRegion(image, [x1, y1, x2, y2]) {
  const side = Math.ceil(Math.max((1 + 2 * CROP_MARGIN) * Math.max(x2 - x1, y2 - y1), MIN_CROP_SIDE));
  const [width, height] = [Math.min(side, image.width), Math.min(side, image.height)];
  const left = Math.round(clamp((x1 + x2 - width) / 2, 0, image.width - width));
  const top = Math.round(clamp((y1 + y2 - height) / 2, 0, image.height - height));
  return [left, top, left + width, top + height];
}

/** Create a thumbnail of `image`, or of its `cropRegion`, with `shapes` on it. */
export function createThumbnail(image, shapes, cssSide, cropRegion = null) {
  const region = cropRegion ?? getFullRegion(image);
  const style = { "--ratio": (region[2] - region[0]) / (region[3] - region[1]) };
  const frame = createElement("div.frame", { style }, createShapeLayer(shapes, region));
  const showNotice = (text) => frame.append(createElement("span.notice", {}, text));
  if (image.has_file) {
    const src = getPixelsUrl(image, getThumbnailSide(cssSide), cropRegion);
    const onerror = (event) => {
      event.target.remove();
      showNotice("Unreadable image");
    };
    frame.prepend(createElement("img", { alt: "", fetchpriority: "low", draggable: "false", onerror, src }));
  } else {
    showNotice("No image file");
  }
  return createElement("div.thumbnail", {}, frame);
}

export function createImageBadges(image) {
  return [
    image.split && createElement(`span.badge.split-${image.split}`, {}, image.split),
    image.source !== "file" && createElement("span.badge.accent", {}, image.source),
  ];
}

function createOutcomeCounts(shapes) {
  return Object.entries(OUTCOMES).map(([kind, { symbol, title }]) => {
    const count = shapes.filter((shape) => shape.kind === kind).length;
    return count > 0 && createElement(`span.outcome-count.${kind}`, { title }, `${symbol} ${count}`);
  });
}

export function createImageCard(image, cssSide, classNames = []) {
  // Under a class filter, only that class is drawn, so that it can be found in a dense image.
  const isListed = ({ label }) => classNames.length === 0 || classNames.includes(getClass(label).name);
  const boxes = image.boxes.filter(isListed);
  const shapes = getImageShapes({ ...image, boxes, predictions: image.predictions.filter(isListed) });
  const codes = [...new Set(image.problems.map(({ code }) => code))];
  const totalText = formatCount(image.boxes.length, "box", "boxes");
  const boxCount = createElement(
    "span.muted",
    {},
    boxes.length < image.boxes.length && `${boxes.length} of `,
    totalText,
  );
  return createElement(
    "div.card",
    { title: image.id },
    createThumbnail(
      image,
      shapes.filter(({ kind }) => kind !== "context"),
      cssSide * Math.max(1, 1 / getThumbnailRatio()),
    ),
    codes.length > 0 &&
      createElement(
        "span.badge.warning.corner",
        { title: codes.join(", ") },
        codes.length > 1 ? `${codes[0]} +${codes.length - 1}` : codes[0],
      ),
    createElement("div.card-line", {}, createElement("span.name", {}, image.name)),
    createElement(
      "div.card-line",
      {},
      showsOutcomes(image) ? createOutcomeCounts(shapes) : boxCount,
      createElement("span.spacer"),
      createImageBadges(image),
    ),
  );
}

/** `box` is a label, or a prediction if it has an `outcome`. */
export function createObjectCard({ image, box }, cssSide) {
  const shape = box.outcome ? getPredictionShape(box) : getLabelShape(box, showsOutcomes(image) && box.is_missed);
  const thumbnail = createThumbnail(image, [shape], cssSide, getCropRegion(image, box.xyxy));
  const title = `${getClass(box.label).name}, ${formatBoxSize(box.xyxy)} px, ${image.name}`;
  const score = box.score != null && createElement("span.badge.corner", {}, box.score.toFixed(2));
  return createElement("div.card.object", { title }, thumbnail, score);
}
