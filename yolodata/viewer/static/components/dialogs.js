// The class picker and the list of shortcuts.

import { createButton, createElement, setChildren } from "../lib/dom.js";
import { clamp } from "../lib/format.js";
import { store } from "../lib/store.js";

const MAX_LISTED_CLASSES = 200;
const SHORTCUTS = {
  Everywhere: [
    [["1", "2", "3", "4"], "Images, Objects, Review, Similar"],
    [["U"], "Undo (also Ctrl+Z)"],
    [["P"], "Show or hide predictions"],
    [["?"], "This list"],
  ],
  "Images and objects": [
    [["←", "↑", "→", "↓"], "Select"],
    [["Enter"], "Open the image"],
    [["/"], "Filter by file name"],
    [["C"], "Change the object's class"],
    [["Del"], "Delete the object"],
  ],
  Review: [
    [["A"], "Accept"],
    [["R"], "Reject"],
    [["S", "→"], "Skip"],
    [["←"], "Previous"],
    [["E"], "Open the image to correct it"],
  ],
  "Open image": [
    [["←", "→"], "Previous or next image (also K, J)"],
    [["+", "−", "0"], "Zoom in, zoom out, fit"],
    [["[", "]"], "Select the previous or next box"],
    [["Z"], "Zoom to the selected box"],
    [["H", "L"], "Hide the boxes, or their captions"],
    [["T"], "Cycle through targets and anchors"],
    [["Esc"], "Deselect, then close"],
  ],
  Corrections: [
    [["←", "↑", "→", "↓"], "Move the box; with Shift by 10 px"],
    [["Alt", "Arrow"], "Resize the box"],
    [["N"], "New box: drag, or press Enter"],
    [["C"], "Change the class"],
    [["Del"], "Delete the box"],
    [["A"], "Accept the predicted labels"],
    [["D"], "Drop the image"],
  ],
};

function openDialog(selector, label, ...children) {
  const dialog = createElement(selector, { "aria-label": label }, children);
  dialog.addEventListener("close", () => dialog.remove());
  // closedby="any" would close the class picker on the pointer-up event that ends the drawing of a box.
  dialog.addEventListener("pointerdown", ({ clientX, clientY }) => {
    const { left, top, right, bottom } = dialog.getBoundingClientRect();
    if (clientX < left || clientX > right || clientY < top || clientY > bottom) dialog.close();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function showShortcuts() {
  const createEntry = ([keys, text]) => [
    createElement(
      "dt",
      {},
      keys.map((key) => createElement("kbd", {}, key)),
    ),
    createElement("dd", {}, text),
  ];
  const sections = Object.entries(SHORTCUTS).map(([title, entries]) =>
    createElement("section", {}, createElement("h3", {}, title), createElement("dl", {}, entries.map(createEntry))),
  );
  const closeButton = createButton("Close", () => dialog.close(), { shortcut: "Esc" });
  const header = createElement("header", {}, createElement("h2", {}, "Keyboard shortcuts"), closeButton);
  const dialog = openDialog("dialog.shortcuts", "Keyboard shortcuts", header, createElement("div", {}, sections));
}

/** Return the classes whose name contains `text`, best match first, then a new class named `text`. */
function findClasses(text) {
  const needle = text.trim().toLowerCase();
  const getRank = ({ name }) => (name.toLowerCase() === needle ? 0 : name.toLowerCase().startsWith(needle) ? 1 : 2);
  const matches = store.summary.classes.filter(({ name }) => name.toLowerCase().includes(needle));
  matches.sort((first, second) => getRank(first) - getRank(second));
  const isNewName = needle && !matches.some((match) => getRank(match) === 0);
  return [...matches.slice(0, MAX_LISTED_CLASSES), ...(isNewName ? [{ name: text.trim(), isNew: true }] : [])];
}

/** Resolve to the name of the class that the user picks, or to null. `initialName` is preselected. */
export function pickClass(title, initialName = null) {
  const { promise, resolve } = Promise.withResolvers();
  let choices = findClasses("");
  let activeIndex = Math.max(
    choices.findIndex(({ name }) => name === initialName),
    0,
  );

  const choose = (choice) => {
    resolve(choice?.name ?? null);
    dialog.close();
  };
  const createOption = (choice, index) =>
    createElement(
      "li.list-row",
      {
        role: "option",
        id: `class-${index}`,
        "aria-selected": String(index === activeIndex),
        onclick: () => choose(choice),
      },
      createElement("span.swatch", { style: { "--color": choice.color ?? "var(--border)" } }),
      createElement("span.name", {}, choice.isNew ? `New class “${choice.name}”` : choice.name),
    );
  const renderList = () => {
    setChildren(list, choices.map(createOption));
    input.setAttribute("aria-activedescendant", `class-${activeIndex}`);
    list.children[activeIndex]?.scrollIntoView({ block: "nearest" });
  };
  const oninput = () => {
    [choices, activeIndex] = [findClasses(input.value), 0];
    renderList();
  };
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || (!step && event.key !== "Enter")) return;
    event.preventDefault();
    if (!step) return choose(choices[activeIndex]);
    activeIndex = clamp(activeIndex + step, 0, choices.length - 1);
    renderList();
  };

  const input = createElement("input", {
    type: "text",
    placeholder: "Type a class name",
    "aria-label": "Class name",
    oninput,
    onkeydown,
  });
  const list = createElement("ul", { role: "listbox", "aria-label": "Classes" });
  const dialog = openDialog("dialog.class-picker", title, createElement("h3", {}, title), input, list);
  dialog.addEventListener("close", () => resolve(null));
  renderList();
  return promise;
}
