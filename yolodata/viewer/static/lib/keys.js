// Keyboard shortcuts. A binding maps a key name, such as `a`, `ArrowLeft` or `Control+z`, to a handler.

const REPEATABLE_KEY = /^(Arrow|Page|[-+=[\]]$)/;

function getKeyName(event) {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const hasControl = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  return hasControl ? `Control+${event.shiftKey ? "Shift+" : ""}${key}` : key;
}

function isHandledByTarget({ target, key }) {
  if (target.closest("dialog")) return true;
  if (target.matches("input[type=range], select")) return /^(Arrow|Page|Home|End|Enter| )/.test(key);
  if (target.matches("input:not([type=checkbox])")) return true;
  return target.matches("button, a, input") && (key === "Enter" || key === " ");
}

/** Dispatch each key to its handler in `getBindings()`. A handler that returns false leaves the key to the browser. */
export function listenForKeys(getBindings) {
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target.matches("main input:is([type=search], [type=number])")) {
      event.preventDefault();
      event.target.blur();
    }
    const handler = getBindings()[getKeyName(event)];
    if (!handler || isHandledByTarget(event)) return;
    // A held key must not accept or delete items that have not been displayed.
    if (event.repeat && !REPEATABLE_KEY.test(event.key)) return;
    if (handler(event) !== false) event.preventDefault();
  });
}
