// The grid of images, and the grid of objects by class.

import { createImageCard, createObjectCard, getThumbnailRatio } from "../components/cards.js";
import { pickClass } from "../components/dialogs.js";
import { createEmptyState, createErrorState, createLoadingState } from "../components/feedback.js";
import { VirtualGrid } from "../components/virtual-grid.js";
import { getJson } from "../lib/api.js";
import { createButton, createElement, createSelect, setChildren } from "../lib/dom.js";
import { submitEdit } from "../lib/edits.js";
import { formatCount, formatNumber } from "../lib/format.js";
import {
  clearFilters,
  getParameter,
  getParameterList,
  getQuery,
  hasFilters,
  openEditor,
  setParameters,
} from "../lib/route.js";
import { getClass, store } from "../lib/store.js";
import { FilterSidebar } from "./filters.js";

const CELL_SCALES = { small: 0.7, medium: 1, large: 1.7 };
const CARD_TEXT_HEIGHT = 46;
const PAGE_ROW_COUNT = 3;

const LAYOUTS = {
  images: {
    noun: "image",
    sortOrders: [
      ["", "Manifest order"],
      ["name", "File name"],
      ["boxes", "Most boxes"],
      ["size", "Smallest box"],
      ["pixels", "Largest image"],
    ],
    predictionSortOrders: [
      ["errors", "Most errors"],
      ["fp", "Most false positives"],
      ["miss", "Most misses"],
    ],
    getMinCellWidth: () => 190 * Math.sqrt(getThumbnailRatio()),
    gap: 12,
    getCellHeight: (width) => width / getThumbnailRatio() + CARD_TEXT_HEIGHT,
    createCell: (image, width) => createImageCard(image, width, getParameterList("class")),
    createHeading: null,
  },
  objects: {
    noun: "object",
    sortOrders: [
      ["", "Manifest order"],
      ["size", "Smallest first"],
      ["aspect", "Narrowest first"],
      ["unusual", "Unusual size or shape"],
    ],
    predictionSortOrders: [["score", "Lowest confidence"]],
    getMinCellWidth: () => 104,
    gap: 6,
    getCellHeight: (width) => width,
    createCell: createObjectCard,
    createHeading({ label, count }) {
      const { name, color } = getClass(label);
      const swatch = createElement("span.swatch", { style: { "--color": color } });
      return createElement(
        "h2",
        {},
        swatch,
        createElement("span.name", {}, name),
        createElement("span.count", {}, formatNumber(count)),
      );
    },
  },
};

export class BrowseView {
  #queryKey = null;
  #isEditing = false;

  /** `name` is `images` or `objects`. */
  constructor(name) {
    this.name = name;
    this.layout = LAYOUTS[name];
    this.sidebar = new FilterSidebar();
    this.grid = new VirtualGrid({ onOpen: (item) => this.#openItem(item), onError: (error) => this.#showError(error) });
    this.sidebar.nameInput.addEventListener("keydown", (event) => event.key === "Enter" && this.grid.moveSelection(0));
    this.toolbar = createElement("div.toolbar");
    this.state = createElement("div.state-cover", {}, createLoadingState());
    this.results = createElement("div.results", {}, this.grid.element, this.state);
    this.element = createElement(
      "div.columns",
      {},
      this.sidebar.element,
      createElement("div.content", {}, this.toolbar, this.results),
    );
  }

  keyBindings = {
    ArrowLeft: (event) => !event.altKey && this.grid.moveSelection(-1),
    ArrowRight: (event) => !event.altKey && this.grid.moveSelection(1),
    ArrowUp: () => this.grid.moveSelection(0, -1),
    ArrowDown: () => this.grid.moveSelection(0, 1),
    PageUp: () => this.grid.moveSelection(0, -PAGE_ROW_COUNT),
    PageDown: () => this.grid.moveSelection(0, PAGE_ROW_COUNT),
    Home: () => this.grid.moveSelection(-Infinity),
    End: () => this.grid.moveSelection(Infinity),
    Enter: () => this.#openItem(this.grid.getActiveItem()),
    "/": () => this.sidebar.nameInput.focus(),
    c: () =>
      this.#editObject(async ({ label }) => {
        const className = await pickClass("Change class", getClass(label).name);
        return className && className !== getClass(label).name && { action: "update-box", class_name: className };
      }),
    Delete: () => this.#editObject(() => ({ action: "delete-box" })),
    Backspace: () => this.keyBindings.Delete(),
  };

  updateSummary() {
    this.sidebar.update();
  }

  /** Restore the selection after the editor has closed. `imagePosition` is that of its last image, or null. */
  restoreSelection(imagePosition) {
    if (this.name === "images" && imagePosition !== null) this.grid.activeIndex = imagePosition;
    if (this.grid.activeIndex !== null) this.grid.moveSelection(0);
  }

  async update() {
    this.sidebar.update();
    const query = getQuery();
    const queryKey = JSON.stringify(query.filter(([name]) => name !== "confidence"));
    const source = {
      ...this.layout,
      minCellWidth: this.layout.getMinCellWidth() * (CELL_SCALES[getParameter("cells")] ?? 1),
      fetchPage: (offset, limit) => getJson(this.name, [...query, ["offset", offset], ["limit", limit]]),
    };
    this.results.setAttribute("aria-busy", "true");
    try {
      const page = await this.grid.load(source, { keepPosition: queryKey === this.#queryKey });
      if (!page) return;
      this.#queryKey = queryKey;
      this.#renderToolbar(page.total);
      this.#showState(page.total ? null : this.#createEmptyState());
    } catch (error) {
      this.#showError(error);
    }
  }

  #showState(state) {
    this.results.setAttribute("aria-busy", "false");
    this.state.hidden = state === null;
    setChildren(this.state, state);
  }

  #showError(error) {
    const resetQuery = () => setParameters(Object.fromEntries(getQuery().map(([name]) => [name, null])));
    const resetButton = getQuery().length > 0 && createButton("Reset filters", resetQuery);
    this.#renderToolbar(0);
    this.#showState(
      createErrorState(
        `Cannot load the ${this.name}`,
        error,
        createButton("Try again", () => this.update()),
        resetButton,
      ),
    );
  }

  #createEmptyState() {
    if (hasFilters())
      return createEmptyState(
        `No ${this.name} match`,
        "Remove a filter to see more.",
        createButton("Clear filters", clearFilters),
      );
    return createEmptyState(`No ${this.name}`, "Open an image and press `N` to add a box.");
  }

  #renderToolbar(total) {
    const { noun, sortOrders, predictionSortOrders } = this.layout;
    const orders = store.summary.predictions ? [...sortOrders, ...predictionSortOrders] : sortOrders;
    const isReversed = getParameter("reverse") !== null;
    const cellSizes = [
      ["small", "Small"],
      ["medium", "Medium"],
      ["large", "Large"],
    ];
    const createHint = (key, text) => createElement("span.hint", {}, createElement("kbd", {}, key), text);
    setChildren(
      this.toolbar,
      createElement("strong.total", { role: "status" }, formatCount(total, noun)),
      hasFilters() && createButton("Clear filters", clearFilters, { variant: "quiet" }),
      createElement("span.spacer"),
      this.name === "objects" && [
        createHint("←→", "select"),
        createHint("C", "change class"),
        createHint("Del", "delete"),
      ],
      createSelect("Sort order", orders, getParameter("sort") ?? "", (sort) => setParameters({ sort })),
      createButton("Reverse", () => setParameters({ reverse: isReversed ? null : 1 }), {
        "aria-pressed": String(isReversed),
      }),
      createSelect("Cell size", cellSizes, getParameter("cells") ?? "medium", (cells) =>
        setParameters({ cells }, { replace: true }),
      ),
    );
  }

  #openItem(item) {
    if (item) openEditor((item.image ?? item).id, item.index);
  }

  /** Apply the edit that `createEdit(box)` resolves to, if any, to the selected label. */
  async #editObject(createEdit) {
    const item = this.grid.getActiveItem();
    if (item?.index == null || this.#isEditing) return;
    this.#isEditing = true;
    const edit = await createEdit(item.box);
    if (edit && (await submitEdit({ revision: item.revision }, { ...edit, id: item.image.id, index: item.index })))
      await this.update();
    this.#isEditing = false;
  }
}
