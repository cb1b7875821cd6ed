// The controls for predictions: a switch and the confidence threshold.

import { createElement } from "../lib/dom.js";
import { getParameter, setParameters } from "../lib/route.js";
import { getConfidence, showsPredictions, store } from "../lib/store.js";

// Browsers limit the rate of history updates.
const SLIDER_DELAY_MS = 40;

export function togglePredictions() {
  if (store.summary.predictions)
    setParameters({ predictions: getParameter("predictions") ? null : "off" }, { replace: true });
}

export class ConfidenceControl {
  #timer = null;

  constructor() {
    const oninput = () => {
      this.output.textContent = Number(this.slider.value).toFixed(2);
      clearTimeout(this.#timer);
      this.#timer = setTimeout(() => {
        this.#timer = null;
        setParameters({ confidence: this.slider.value }, { replace: true });
      }, SLIDER_DELAY_MS);
    };
    this.checkbox = createElement("input", { type: "checkbox", onchange: togglePredictions });
    this.slider = createElement("input", {
      type: "range",
      min: 0,
      max: 1,
      step: 0.01,
      "aria-label": "Confidence",
      oninput,
    });
    this.output = createElement("output");
    this.element = createElement(
      "section",
      {},
      createElement("h3", {}, createElement("label", {}, "Predictions", this.checkbox)),
      createElement("div.field-row", {}, createElement("span.muted", {}, "Confidence"), this.slider, this.output),
    );
  }

  update() {
    this.element.hidden = store.summary.predictions === null;
    this.element.title = store.summary.predictions ?? "";
    this.checkbox.checked = showsPredictions();
    if (this.#timer !== null) return;
    this.slider.value = getConfidence();
    this.output.textContent = getConfidence().toFixed(2);
  }
}
