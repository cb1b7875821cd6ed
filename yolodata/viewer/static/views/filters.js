// The sidebar of filters. Its state is the URL.

import { ConfidenceControl } from "../components/confidence.js";
import { createShapeIcon } from "../components/shapes.js";
import { createElement, setChildren } from "../lib/dom.js";
import { formatNumber } from "../lib/format.js";
import { getParameter, getParameterList, setParameters } from "../lib/route.js";
import { store } from "../lib/store.js";

const TYPING_DELAY_MS = 100;
const OUTCOME_TITLES = { tp: "True positives", fp: "False positives", miss: "Misses" };

/** A click selects `value` alone, or clears it. With Shift, Control or Command, it is toggled among the others. */
function toggleValue(parameter, value, event) {
  const values = getParameterList(parameter);
  const isAdditive = parameter !== "outcome" && (event.shiftKey || event.ctrlKey || event.metaKey);
  if (isAdditive)
    setParameters({
      [parameter]: values.includes(value) ? values.filter((other) => other !== value) : [...values, value],
    });
  else setParameters({ [parameter]: values.length === 1 && values[0] === value ? null : value });
}

/** `entries` are {name, count, text, icon, title}. */
function createFacet(parameter, entries) {
  const selectedValues = getParameterList(parameter);
  return entries.map(({ name, count, text = name, icon = null, title = text }) =>
    createElement(
      "button.list-row",
      {
        "aria-pressed": String(selectedValues.includes(name)),
        "data-key": `${parameter}:${name}`,
        title,
        onclick: (event) => toggleValue(parameter, name, event),
      },
      icon,
      createElement("span.name", {}, text),
      count != null && createElement("span.count", {}, formatNumber(count)),
    ),
  );
}

function createSection(title, unit, rows) {
  const heading = createElement("h3", {}, title, createElement("span.count", {}, unit));
  return rows.length > 0 && createElement("section", { role: "group", "aria-label": title }, heading, rows);
}

function createInput(parameter, attributes) {
  let timer = null;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => setParameters({ [parameter]: target.value }, { replace: true }), TYPING_DELAY_MS);
  };
  return createElement("input", { name: parameter, autocomplete: "off", oninput, ...attributes });
}

export class FilterSidebar {
  constructor() {
    this.nameInput = createInput("name", { type: "search", placeholder: "File name", "aria-label": "File name" });
    const sizeInputs = [
      createInput("min_size", { type: "number", min: 0, placeholder: "min", "aria-label": "Minimum box size" }),
      createInput("max_size", { type: "number", min: 0, placeholder: "max", "aria-label": "Maximum box size" }),
    ];
    this.inputs = [this.nameInput, ...sizeInputs];
    this.confidence = new ConfidenceControl();
    [this.outcomes, this.mainFacets, this.otherFacets] = [0, 1, 2].map(() => createElement("div"));
    this.confidence.element.append(this.outcomes);
    const sizeRow = createElement(
      "div.field-row",
      { title: "The square root of the box's area, in image pixels" },
      sizeInputs[0],
      "to",
      sizeInputs[1],
    );
    const sizeSection = createSection("Box size", "pixels", [sizeRow]);
    this.element = createElement(
      "aside.sidebar",
      { "aria-label": "Filters" },
      this.nameInput,
      this.confidence.element,
      this.mainFacets,
      sizeSection,
      this.otherFacets,
    );
  }

  update() {
    const { classes, splits, sources, problems, flags } = store.summary;
    for (const input of this.inputs) if (input !== document.activeElement) input.value = getParameter(input.name) ?? "";
    this.confidence.update();
    const outcomes = Object.entries(OUTCOME_TITLES).map(([name, text]) => ({
      name,
      text,
      icon: createShapeIcon(name),
    }));
    const classEntries = classes.map((entry) => ({
      ...entry,
      icon: createElement("span.swatch", { style: { "--color": entry.color } }),
    }));
    const scrollTop = this.element.querySelector(".class-list")?.scrollTop ?? 0;
    const classList = createElement("div.class-list", {}, createFacet("class", classEntries));
    setChildren(this.outcomes, createFacet("outcome", outcomes));
    setChildren(
      this.mainFacets,
      createSection("Split", "images", createFacet("split", splits)),
      createSection("Class", "boxes", [classList]),
    );
    classList.scrollTop = scrollTop;
    setChildren(
      this.otherFacets,
      createSection("Problem", "images", createFacet("problem", problems)),
      createSection("Label source", "images", createFacet("source", sources)),
      createSection("Box flag", "boxes", createFacet("flag", flags)),
    );
  }
}
