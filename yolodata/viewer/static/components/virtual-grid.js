// A scrolling grid that loads pages on demand and has elements for the visible cells only.

import { createLatestGuard } from "../lib/api.js";
import { createElement, setStyle } from "../lib/dom.js";
import { clamp } from "../lib/format.js";

const PAGE_SIZE = 60;
const MAX_CACHED_PAGES = 40;
const PADDING = 16;
const HEADING_HEIGHT = 36;
const OVERSCAN = 200;
// Browsers limit the height of an element. A taller grid scrolls proportionally faster.
const MAX_SCROLL_HEIGHT = 8_000_000;

export class VirtualGrid {
  #awaitLatest = createLatestGuard();
  #pages = new Map();
  #cells = new Map();
  #sections = [];
  #source = null;
  activeIndex = null;
  total = 0;

  /** `onOpen(item)` handles a click on a cell, and `onError(error)` a page that cannot be loaded. */
  constructor({ onOpen, onError }) {
    Object.assign(this, { onOpen, onError });
    this.content = createElement("div.grid-content");
    const onscroll = () => this.#render();
    const onfocus = () => this.element.matches(":focus-visible") && this.moveSelection(0);
    this.element = createElement(
      "div.grid",
      { role: "listbox", tabindex: 0, "aria-label": "Results", onscroll, onfocus },
      this.content,
    );
    new ResizeObserver(() => this.#source && this.#layOut()).observe(this.element);
  }

  /**
   * Display `source`, and resolve to its first loaded page, or to null if a later call superseded this one.
   *
   * `source` has `fetchPage(offset, limit)`, `createCell(item, width)`, `createHeading(section)`, `minCellWidth`,
   * `gap` and `getCellHeight(width)`. A page is {items, total, revision, sections: [{label, count}]}.
   */
  async load(source, { keepPosition }) {
    const pageIndex = keepPosition ? Math.floor((this.activeIndex ?? 0) / PAGE_SIZE) : 0;
    const page = await this.#awaitLatest(source.fetchPage(pageIndex * PAGE_SIZE, PAGE_SIZE));
    if (!page) return null;
    this.#source = source;
    this.#pages = new Map([[pageIndex, page]]);
    this.#sections = page.sections;
    this.total = page.total;
    if (!keepPosition) this.element.scrollTop = 0;
    this.activeIndex =
      keepPosition && this.activeIndex !== null && this.total ? Math.min(this.activeIndex, this.total - 1) : null;
    this.#layOut();
    return page;
  }

  /** Return the selected item with the `revision` of its page, or null. */
  getActiveItem() {
    return this.activeIndex === null ? null : this.#getItem(this.activeIndex);
  }

  /** Move the selection by `columnStep` cells and `rowStep` rows. The first call selects the first visible cell. */
  moveSelection(columnStep, rowStep = 0) {
    if (!this.total) return;
    let index = this.activeIndex === null ? this.#listVisibleCells(0)[0].index : this.activeIndex + columnStep;
    if (this.activeIndex !== null && rowStep) index = this.#getIndexInRow(index, rowStep);
    this.activeIndex = clamp(index, 0, this.total - 1);
    const { top } = this.#getCellPosition(this.activeIndex);
    const minimumOffset = top + this.cellHeight + PADDING - this.element.clientHeight;
    const offset = clamp(this.#getScrollOffset(), minimumOffset, top - PADDING - HEADING_HEIGHT);
    this.element.scrollTop = offset / this.scrollRatio;
    this.element.focus({ preventScroll: true });
    this.#render();
  }

  #getIndexInRow(index, rowStep) {
    const section = this.#findSection(index);
    const row = Math.floor((index - section.start) / this.columnCount) + rowStep;
    const end = section.start + section.count;
    if (row < 0) return section.start - 1;
    if (row * this.columnCount >= section.count) return end;
    return Math.min(index + rowStep * this.columnCount, end - 1);
  }

  #findSection(index) {
    return this.#sections.findLast(({ start }) => start <= index);
  }

  #getScrollOffset() {
    return this.element.scrollTop * this.scrollRatio;
  }

  #layOut() {
    const { minCellWidth, gap, getCellHeight, createHeading } = this.#source;
    const { clientWidth, clientHeight } = this.element;
    if (!clientWidth) return;
    const width = clientWidth - 2 * PADDING + gap;
    this.columnCount = Math.max(1, Math.floor(width / (minCellWidth + gap)));
    this.cellWidth = width / this.columnCount - gap;
    this.cellHeight = Math.round(getCellHeight(this.cellWidth));
    this.rowPitch = this.cellHeight + gap;
    let [start, height] = [0, createHeading ? 0 : PADDING];
    for (const section of this.#sections) {
      Object.assign(section, { start, top: height + (createHeading ? HEADING_HEIGHT + gap : 0) });
      start += section.count;
      height = section.top + Math.ceil(section.count / this.columnCount) * this.rowPitch;
    }
    height += PADDING;
    this.scrollRatio = height > MAX_SCROLL_HEIGHT ? (height - clientHeight) / (MAX_SCROLL_HEIGHT - clientHeight) : 1;
    setStyle(this.content, { height: `${Math.min(height, MAX_SCROLL_HEIGHT)}px` });
    this.#removeCells(() => true);
    this.#render();
  }

  #getCellPosition(index, section = this.#findSection(index)) {
    const offset = index - section.start;
    const left = PADDING + (offset % this.columnCount) * (this.cellWidth + this.#source.gap);
    return { left, top: section.top + Math.floor(offset / this.columnCount) * this.rowPitch };
  }

  #listVisibleCells(overscan) {
    const top = this.#getScrollOffset() - overscan;
    const bottom = top + this.element.clientHeight + 2 * overscan;
    return this.#sections.flatMap((section) => {
      const first = Math.max(0, Math.floor((top - section.top) / this.rowPitch) * this.columnCount);
      const last = Math.min(section.count, Math.ceil((bottom - section.top) / this.rowPitch) * this.columnCount);
      return Array.from({ length: Math.max(0, last - first) }, (_, offset) => ({
        index: section.start + first + offset,
        section,
      }));
    });
  }

  #getItem(index) {
    const pageIndex = Math.floor(index / PAGE_SIZE);
    if (!this.#pages.has(pageIndex)) this.#loadPage(pageIndex);
    const page = this.#pages.get(pageIndex);
    const item = page?.items[index % PAGE_SIZE];
    return item ? { ...item, revision: page.revision } : null;
  }

  async #loadPage(pageIndex) {
    const pages = this.#pages;
    pages.set(pageIndex, null);
    if (pages.size > MAX_CACHED_PAGES) pages.delete(pages.keys().next().value);
    try {
      pages.set(pageIndex, await this.#source.fetchPage(pageIndex * PAGE_SIZE, PAGE_SIZE));
    } catch (error) {
      if (pages === this.#pages) this.onError(error);
      return;
    }
    this.#render();
  }

  #removeCells(shouldRemove) {
    for (const [key, element] of this.#cells) {
      if (!shouldRemove(key)) continue;
      element.querySelector("img")?.removeAttribute("src"); // Cancels the request.
      element.remove();
      this.#cells.delete(key);
    }
  }

  #createCell(index, item) {
    if (!item) return createElement("div.cell.placeholder");
    const onclick = () => {
      this.activeIndex = index;
      this.onOpen(item);
      this.#render();
    };
    return createElement(
      "div.cell",
      { role: "option", id: `cell-${index}`, onclick },
      this.#source.createCell(item, this.cellWidth),
    );
  }

  #render() {
    if (!this.#source || !this.columnCount) return;
    const scrollOffset = this.#getScrollOffset();
    const shift = this.element.scrollTop - scrollOffset;
    const visibleKeys = new Set();
    const showElement = (key, create, style) => {
      visibleKeys.add(key);
      if (!this.#cells.has(key)) this.#cells.set(key, this.content.appendChild(create()));
      setStyle(this.#cells.get(key), style);
      return this.#cells.get(key);
    };
    const cells = this.#listVisibleCells(OVERSCAN);
    for (const { index, section } of cells) {
      const item = this.#getItem(index);
      const { left, top } = this.#getCellPosition(index, section);
      const style = {
        left: `${left}px`,
        top: `${top + shift}px`,
        width: `${this.cellWidth}px`,
        height: `${this.cellHeight}px`,
      };
      const cell = showElement(item ? index : `placeholder-${index}`, () => this.#createCell(index, item), style);
      cell.setAttribute("aria-selected", index === this.activeIndex);
    }
    for (const section of this.#source.createHeading ? new Set(cells.map((cell) => cell.section)) : []) {
      // The heading stays at the top of the viewport while its section is visible.
      const lastTop =
        this.#getCellPosition(section.start + section.count - 1, section).top + this.cellHeight - HEADING_HEIGHT;
      const top = clamp(scrollOffset, section.top - HEADING_HEIGHT - this.#source.gap, lastTop);
      const heading = showElement(`heading-${section.start}`, () => this.#source.createHeading(section), {
        top: `${top + shift}px`,
        height: `${HEADING_HEIGHT}px`,
      });
      heading.classList.add("grid-heading");
    }
    this.element.setAttribute("aria-activedescendant", `cell-${this.activeIndex}`);
    this.#removeCells((key) => !visibleKeys.has(key));
  }
}
