// Sends edits one at a time, and notices changes that other tabs and commands make.

import { showBanner, showToast } from "../components/feedback.js";
import { getJson, postJson } from "./api.js";
import { emitStoreEvent, loadSummary, setStatus, store } from "./store.js";

const FIRST_POLL_DELAY_MS = 1000;
const POLL_INTERVAL_MS = 2000;
const CONFLICT_STATUS = 409;

let editQueue = Promise.resolve();
let submittedEditCount = 0;
let checksRequest = null;

export const waitForEdits = () => editQueue;

/**
 * Queue an edit, and resolve to the server's response, or to null if it was not saved.
 *
 * `base.revision` is the revision of the data from which `edit` was made. It is read when the edit is sent and
 * advanced when it is confirmed. After a failure, the later edits with the same `base` are discarded.
 */
export function submitEdit(base, edit) {
  submittedEditCount += 1;
  store.pendingEditCount += 1;
  emitStoreEvent("status");
  editQueue = editQueue.then(async () => {
    try {
      return base.hasFailed ? null : await sendEdit(base, edit);
    } finally {
      store.pendingEditCount -= 1;
      emitStoreEvent("status");
    }
  });
  return editQueue;
}

async function sendEdit(base, edit) {
  let response;
  try {
    response = await postJson("edits", { ...edit, revision: base.revision });
  } catch (error) {
    base.hasFailed = true;
    store.hasSavedEdit = false;
    showToast(`Not saved. ${error.message}`, { isError: true });
    if (error.status === CONFLICT_STATUS) await getJson("status").then(setStatus, showConnectionError);
    await reloadData();
    return null;
  }
  base.revision = response.revision;
  store.hasSavedEdit = true;
  setStatus(response);
  showToast(response.message, { action: response.undo && edit.action !== "undo" ? ["Undo", undoEdit] : null });
  if (edit.action === "undo") await reloadData();
  else emitStoreEvent("edit");
  return response;
}

export async function undoEdit() {
  await waitForEdits();
  if (store.undo) await submitEdit({ revision: store.revision }, { action: "undo" });
  else showToast("Nothing to undo");
}

async function reloadData() {
  await loadSummary().catch(showConnectionError);
  emitStoreEvent("reload"); // Also after an error, so that an edit that was not saved is no longer displayed.
}

export function showConnectionError(error) {
  showBanner(error.message);
}

async function pollStatus() {
  if (document.hidden || store.pendingEditCount) return;
  const editCountBefore = submittedEditCount;
  const status = await getJson("status");
  const hadError = showBanner(null);
  if (submittedEditCount !== editCountBefore) return;
  const hasChanged = status.revision !== store.revision;
  if (hasChanged) showToast("Another command or tab changed the manifest. The page shows the new version.");
  setStatus(status);
  if (hasChanged || hadError) await reloadData();
  if (!store.summary.is_checked) await loadChecks();
}

/** The problems of a large manifest are computed after its first screen. */
async function loadChecks() {
  checksRequest ??= getJson("checks")
    .then(loadSummary)
    .then(() => emitStoreEvent("checks"));
  await checksRequest.finally(() => (checksRequest = null));
}

export function startPolling() {
  const poll = () => pollStatus().catch(showConnectionError);
  setTimeout(poll, FIRST_POLL_DELAY_MS);
  setInterval(poll, POLL_INTERVAL_MS);
  document.addEventListener("visibilitychange", poll);
  addEventListener("beforeunload", (event) => {
    if (store.pendingEditCount) event.preventDefault();
  });
}
