// Keyboard shortcuts, and the dialog that lists them.

import { $, button, fill, kbd, make } from "./dom.js";
import { state } from "./state.js";

const GROUPS = { any: "Everywhere", "look paint": "On a slide", paint: "Paint", confirm: "Confirm" };
const bindings = [];

/** Bind keys such as "b" or "Ctrl+z" in the named modes. With `shown`, the help lists them. */
export function bind(modes, keys, action, shown, description) {
  bindings.push({ modes, keys: [keys].flat(), action, shown, description });
}

export const isTyping = ({ target }) => target.matches?.("input[type=text], input[type=search], input[type=number]");

addEventListener("keydown", (event) => {
  if (isTyping(event)) return event.key === "Escape" && event.target.blur();
  if ($("help").open) return;
  const isCommand = (event.ctrlKey || event.metaKey) && !event.altKey; // With Alt it is AltGr, as for "[".
  if (event.altKey && event.key.startsWith("Arrow")) return; // The browser's Back and Forward.
  if (event.key === "Enter" && event.target.matches("button, a")) return;
  const plain = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const key = isCommand ? `Ctrl+${event.shiftKey ? "Shift+" : ""}${plain}` : plain;
  const binding = bindings.find(({ modes, keys }) => keys.includes(key) && (modes === "any" || modes.includes(state.mode)));
  if (!binding) return;
  event.preventDefault();
  binding.action(key);
});
// After a click, Enter and Space must not press that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

function showHelp() {
  const groups = Object.entries(GROUPS).map(([modes, title]) => {
    const own = bindings.filter((binding) => binding.modes === modes && binding.shown);
    return make("div", {}, make("h2", {}, title), own.map((each) => make("p", {}, each.description, make("span", {}, kbd(each.shown)))));
  });
  fill($("help"), make("h1", {}, "Keys"), make("div.columns", {}, groups), make("div.actions", {}, button("Close", () => $("help").close(), { key: "Esc" })));
  $("help").showModal();
}

$("show-help").onclick = showHelp;
bind("any", "?", showHelp, "?", "This list");
