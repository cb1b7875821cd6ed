// Toasts, the error banner, and the empty, loading and error states.

import { createButton, createElement, setChildren } from "../lib/dom.js";

const TOAST_MS = 4000;
const ERROR_TOAST_MS = 10000;
let toastTimer = null;

/** Split `message` into text nodes and, for the parts between backticks, code elements. */
export function formatMessage(message) {
  return message.split("`").map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}

/** Show `message` briefly. `action` is the [text, handler] of a button. */
export function showToast(message, { isError = false, action = null } = {}) {
  const toast = document.getElementById("toast");
  setChildren(toast, createElement("span", {}, formatMessage(message)), action && createButton(...action));
  toast.classList.toggle("error", isError);
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), isError ? ERROR_TOAST_MS : TOAST_MS);
}

/** Show `message` until this is called with null. Return whether a message was displayed before. */
export function showBanner(message) {
  const banner = document.getElementById("banner");
  const wasVisible = !banner.hidden;
  banner.hidden = message === null;
  setChildren(banner, message && formatMessage(message));
  return wasVisible;
}

export function createEmptyState(title, message, ...buttons) {
  return createElement(
    "div.state",
    {},
    createElement("div.state-icon"),
    createElement("h2", {}, title),
    createElement("p", {}, formatMessage(message)),
    createElement("div.actions", {}, buttons),
  );
}

export function createErrorState(title, error, ...buttons) {
  const state = createEmptyState(title, error.message, ...buttons);
  state.classList.add("error");
  return state;
}

export function createLoadingState() {
  return createElement("div.state", {}, createElement("div.spinner"), createElement("p", {}, "Loading…"));
}
