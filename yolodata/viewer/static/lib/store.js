// What all views share: the summary of the dataset, and the revision that the server last reported.

import { createLatestGuard, getJson } from "./api.js";
import { getParameter } from "./route.js";

/**
 * `summary`: the summary was loaded. `status`: the revision or the number of pending edits changed.
 * `edit`: the server confirmed an edit of this page. `reload`: all displayed data is out of date.
 * `checks`: the problems of the images have been computed.
 */
export const storeEvents = new EventTarget();
export const store = { summary: null, revision: null, undo: null, pendingEditCount: 0, hasSavedEdit: false };

const IGNORE_REGION = { name: "ignore region", color: "#c9ced6" };
const awaitLatest = createLatestGuard();

export const emitStoreEvent = (type) => storeEvents.dispatchEvent(new Event(type));

export function setStatus({ revision, undo }) {
  Object.assign(store, { revision, undo });
  emitStoreEvent("status");
}

export async function loadSummary() {
  const summary = await awaitLatest(getJson("summary"));
  if (!summary) return;
  store.summary = summary;
  emitStoreEvent("summary");
}

/** Return the name and color of the class with index `label`. A label of -1 is an ignore region. */
export const getClass = (label) => store.summary.classes[label] ?? IGNORE_REGION;

export const getConfidence = () => Number(getParameter("confidence") ?? store.summary.confidence);
export const showsPredictions = () => store.summary.predictions !== null && getParameter("predictions") !== "off";
