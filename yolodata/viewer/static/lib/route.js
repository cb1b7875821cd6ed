// The state of the page, stored in the URL's query string.

export const routeEvents = new EventTarget();

const FILTER_NAMES = ["name", "split", "class", "problem", "source", "flag", "min_size", "max_size", "outcome"];

const getParameters = () => new URLSearchParams(location.search);
export const getParameter = (name) => getParameters().get(name);
export const getParameterList = (name) => getParameters().getAll(name);

/** Set each parameter of `changes` to a value or an array of values. Null and the empty string remove it. */
export function setParameters(changes, { replace = false, notify = true } = {}) {
  const parameters = getParameters();
  for (const [name, values] of Object.entries(changes)) {
    parameters.delete(name);
    for (const value of [values].flat()) if (value != null && value !== "") parameters.append(name, value);
  }
  const url = parameters.size ? `?${parameters}` : location.pathname;
  if (replace) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  if (notify) routeEvents.dispatchEvent(new Event("change"));
}

export const hasFilters = () => FILTER_NAMES.some((name) => getParameters().has(name));
export const clearFilters = () => setParameters(Object.fromEntries(FILTER_NAMES.map((name) => [name, null])));

/** Return the parameters that select and order images or objects, as [name, value] pairs. */
export function getQuery() {
  const names = [...FILTER_NAMES, "confidence", "sort", "reverse"];
  return [...getParameters()].filter(([name]) => names.includes(name));
}

export const openEditor = (imageId, boxIndex = null) => setParameters({ image: imageId, box: boxIndex });

addEventListener("popstate", () => routeEvents.dispatchEvent(new Event("change")));
