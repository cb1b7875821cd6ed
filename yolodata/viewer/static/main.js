// Starts the page, and keeps the displayed view in step with the URL and the manifest.

import { togglePredictions } from "./components/confidence.js";
import { showShortcuts } from "./components/dialogs.js";
import { createErrorState } from "./components/feedback.js";
import { VIEW_TITLES, applyTheme, renderHeader, showView } from "./components/header.js";
import { Editor } from "./editor/editor.js";
import { storeToken } from "./lib/api.js";
import { createButton, setChildren } from "./lib/dom.js";
import { showConnectionError, startPolling, undoEdit } from "./lib/edits.js";
import { listenForKeys } from "./lib/keys.js";
import { getParameter, routeEvents } from "./lib/route.js";
import { loadSummary, setStatus, store, storeEvents } from "./lib/store.js";
import { BrowseView } from "./views/browse.js";
import { ReviewView } from "./views/review.js";
import { SimilarView } from "./views/similar.js";

const viewContainer = document.getElementById("view");
const views = {
  images: new BrowseView("images"),
  objects: new BrowseView("objects"),
  review: new ReviewView(),
  similar: new SimilarView(),
};
const editor = new Editor(document.getElementById("editor"));

const GLOBAL_KEY_BINDINGS = {
  ...Object.fromEntries(Object.keys(VIEW_TITLES).map((name, index) => [index + 1, () => showView(name)])),
  u: undoEdit,
  "Control+z": undoEdit,
  p: togglePredictions,
  "?": showShortcuts,
};

const getViewName = () => (Object.hasOwn(views, getParameter("view")) ? getParameter("view") : "images");
const isEditorOpen = () => getParameter("image") !== null;

function renderPage({ reload = false } = {}) {
  const view = views[getViewName()];
  const wasEditorOpen = viewContainer.inert;
  renderHeader(getViewName());
  viewContainer.inert = isEditorOpen();
  editor.update({ reload });
  if (isEditorOpen()) return;
  if (!view.element.isConnected) setChildren(viewContainer, view.element);
  if (wasEditorOpen) view.restoreSelection?.(editor.position);
  view.update();
}

async function startPage() {
  applyTheme();
  storeToken();
  try {
    await loadSummary();
  } catch (error) {
    return setChildren(
      viewContainer,
      createErrorState(
        "Cannot open the dataset",
        error,
        createButton("Try again", () => location.reload()),
      ),
    );
  }
  setStatus(store.summary);
  routeEvents.addEventListener("change", () => renderPage());
  storeEvents.addEventListener("reload", () => renderPage({ reload: true }));
  storeEvents.addEventListener("checks", () => store.summary.problems.length && renderPage());
  storeEvents.addEventListener("edit", () => loadSummary().catch(showConnectionError));
  storeEvents.addEventListener("status", () => renderHeader(getViewName()));
  storeEvents.addEventListener("summary", () => {
    renderHeader(getViewName());
    views[getViewName()].updateSummary?.();
  });
  listenForKeys(() => ({ ...GLOBAL_KEY_BINDINGS, ...(isEditorOpen() ? editor : views[getViewName()]).keyBindings }));
  renderPage();
  startPolling();
}

startPage();
