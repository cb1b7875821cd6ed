// Duplicates and overlapping views, side by side.

import { createImageCard, getThumbnailRatio } from "../components/cards.js";
import { createEmptyState, createErrorState, createLoadingState, formatMessage } from "../components/feedback.js";
import { createLatestGuard, getJson } from "../lib/api.js";
import { createButton, createElement, createSelect, setChildren } from "../lib/dom.js";
import { showConnectionError } from "../lib/edits.js";
import { formatCount, formatNumber } from "../lib/format.js";
import { getParameter, openEditor, setParameters } from "../lib/route.js";
import { loadSummary } from "../lib/store.js";

const PAGE_SIZE = 12;
const CARD_WIDTH = 300;
const RELATIONS = [
  ["", "Duplicates and overlaps"],
  ["duplicate", "Duplicates"],
  ["overlap", "Overlaps"],
];

const getOffset = () => Math.max(Number.parseInt(getParameter("position")) || 0, 0);

function createGroup({ relation, images, image_count: imageCount, splits }) {
  const cards = images.map((image) =>
    createElement(
      "button.cell",
      { "data-key": `${relation}:${image.id}`, onclick: () => openEditor(image.id) },
      createImageCard(image, CARD_WIDTH),
    ),
  );
  const countText =
    images.length < imageCount
      ? `${images.length} of ${formatCount(imageCount, "image")}`
      : formatCount(imageCount, "image");
  const heading = createElement(
    "h2",
    {},
    relation === "duplicate" ? "Duplicates" : "Overlapping views",
    createElement("span.count", {}, countText),
    splits.length > 1 && createElement("span.badge.warning", {}, `leak: ${splits.join(" and ")}`),
  );
  return createElement(
    "section.group",
    {},
    heading,
    createElement("div.group-images", { style: { "--ratio": getThumbnailRatio() } }, cards),
  );
}

export class SimilarView {
  #awaitLatest = createLatestGuard();
  #queryKey = null;
  #total = 0;

  constructor() {
    this.toolbar = createElement("div.toolbar");
    this.groups = createElement("div.groups", {}, createLoadingState());
    this.element = createElement("div.content", {}, this.toolbar, this.groups);
  }

  keyBindings = {
    ArrowLeft: (event) => !event.altKey && this.#turnPage(-1),
    ArrowRight: (event) => !event.altKey && this.#turnPage(1),
  };

  async update({ reload = false } = {}) {
    const query = {
      relation: getParameter("relation") ?? "",
      leaks: getParameter("leaks") ?? "",
      offset: getOffset(),
      limit: PAGE_SIZE,
    };
    let page;
    try {
      page = await this.#awaitLatest(getJson("similar", { ...query, reload: reload ? 1 : "" }));
    } catch (error) {
      return setChildren(
        this.groups,
        createErrorState(
          "Cannot load the groups",
          error,
          createButton("Try again", () => this.update()),
        ),
      );
    }
    if (!page) return;
    if (query.offset && !page.items.length) return setParameters({ position: null }, { replace: true });
    this.#total = page.total;
    this.#renderToolbar(query, page.is_searched && !page.is_complete);
    setChildren(this.groups, page.total ? page.items.map(createGroup) : this.#createEmptyState(page, query));
    if (JSON.stringify(query) !== this.#queryKey) this.groups.scrollTop = 0;
    this.#queryKey = JSON.stringify(query);
  }

  async #reload() {
    await this.update({ reload: true });
    await loadSummary().catch(showConnectionError); // The counts of the problem filter include the groups.
  }

  #createEmptyState(page, query) {
    if (!page.is_searched) {
      return createEmptyState(
        "Not searched yet",
        "Run `yolodata check` on this manifest to find duplicates and overlapping views.",
        createButton("Reload", () => this.#reload()),
      );
    }
    if (query.relation || query.leaks) return createEmptyState("No groups match", "Remove a filter to see more.");
    return createEmptyState(
      "No duplicates or overlaps",
      "The last search found none. After adding images, run `yolodata check`.",
    );
  }

  #turnPage(step) {
    const position = getOffset() + step * PAGE_SIZE;
    if (position >= 0 && position < this.#total) setParameters({ position: position || null });
  }

  #renderToolbar({ relation, leaks, offset }, isIncomplete) {
    const pageCount = Math.ceil(this.#total / PAGE_SIZE);
    setChildren(
      this.toolbar,
      createElement("strong.total", { role: "status" }, formatCount(this.#total, "group")),
      isIncomplete && [
        createElement(
          "span.name.muted",
          {},
          formatMessage("Some images have not been searched. Run `yolodata check`."),
        ),
        createButton("Reload", () => this.#reload()),
      ],
      createElement("span.spacer"),
      createSelect("Relation", RELATIONS, relation, (value) => setParameters({ relation: value, position: null })),
      createButton("Across splits only", () => setParameters({ leaks: leaks ? null : 1, position: null }), {
        "aria-pressed": String(Boolean(leaks)),
      }),
      pageCount > 1 && [
        createButton("←", () => this.#turnPage(-1), { "aria-label": "Previous page", disabled: offset === 0 }),
        createElement(
          "span.muted",
          {},
          `${formatNumber(Math.floor(offset / PAGE_SIZE) + 1)} of ${formatNumber(pageCount)}`,
        ),
        createButton("→", () => this.#turnPage(1), {
          "aria-label": "Next page",
          disabled: offset + PAGE_SIZE >= this.#total,
        }),
      ],
    );
  }
}
