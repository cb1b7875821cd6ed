// Element construction. Strings become text nodes, so a name in a dataset is never parsed as markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") setStyle(element, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  setChildren(element, ...children);
  return element;
}

/** Create an HTML element from a selector such as `div.card.active`. Attributes named `on...` add listeners. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classNames);
  return populateElement(element, attributes, children);
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function setStyle(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
}

/** Replace the children, skipping null and false. Focus moves to the new element with the same `data-key`. */
export function setChildren(element, ...children) {
  const focusedKey = element.contains(document.activeElement) ? document.activeElement.dataset.key : null;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  if (focusedKey) element.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
}

/** Create a button that shows its keyboard `shortcut`, if it has one. */
export function createButton(text, onclick, { shortcut = null, variant = null, ...attributes } = {}) {
  const selector = variant ? `button.button.${variant}` : "button.button";
  const hint = shortcut && createElement("kbd", { "aria-hidden": "true" }, shortcut);
  return createElement(selector, { type: "button", onclick, "data-key": text, ...attributes }, text, hint);
}

/** Create a drop-down list from `options`, an array of [value, text]. */
export function createSelect(label, options, selectedValue, onSelect) {
  const onchange = (event) => onSelect(event.target.value);
  const items = options.map(([value, text]) =>
    createElement("option", { value, selected: value === selectedValue }, text),
  );
  return createElement("select", { "aria-label": label, "data-key": label, onchange }, items);
}
