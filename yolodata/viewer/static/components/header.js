// The top bar: dataset name, view tabs, save status, undo, theme and help.

import { createButton, createElement, setChildren } from "../lib/dom.js";
import { undoEdit } from "../lib/edits.js";
import { formatNumber } from "../lib/format.js";
import { setParameters } from "../lib/route.js";
import { store } from "../lib/store.js";
import { showShortcuts } from "./dialogs.js";

export const VIEW_TITLES = { images: "Images", objects: "Objects", review: "Review", similar: "Similar" };
const THEME_KEY = "theme";

export function showView(name) {
  const view = name === "images" ? null : name;
  setParameters({ view, image: null, box: null, sort: null, reverse: null, position: null });
}

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

/** Switch between the system's color scheme and the opposite one. */
function toggleTheme() {
  const oppositeTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME_KEY) === oppositeTheme) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, oppositeTheme);
  applyTheme();
}

export function renderHeader(activeView) {
  const { summary } = store;
  const reviewCount = summary.review.findings + summary.review.predicted;
  const tabs = Object.entries(VIEW_TITLES).map(([name, title]) =>
    createElement(
      "button.tab",
      { "aria-current": name === activeView && "page", "data-key": name, onclick: () => showView(name) },
      title,
      name === "review" && reviewCount > 0 && createElement("span.tab-count", {}, formatNumber(reviewCount)),
    ),
  );
  const saveStatus = store.pendingEditCount ? "Saving…" : store.hasSavedEdit ? "Saved" : "";
  document.title = `${summary.name} · yolodata`;
  setChildren(
    document.getElementById("header"),
    createElement(
      "h1",
      { title: summary.path },
      createElement("img", { src: "icon.svg", alt: "" }),
      createElement("span.name", {}, summary.name),
    ),
    createElement("nav", { "aria-label": "Views" }, tabs),
    createElement("span.save-status.muted", {}, saveStatus),
    createButton("Undo", undoEdit, {
      shortcut: "U",
      variant: "quiet",
      disabled: !store.undo,
      title: store.undo && `Undo: ${store.undo}`,
    }),
    createButton("Theme", toggleTheme, { variant: "quiet", title: "Switch between light and dark" }),
    createButton("Shortcuts", showShortcuts, { shortcut: "?", variant: "quiet" }),
  );
}
