// Building elements. Children are nodes or text, never markup, so a name stays text.

export const $ = (id) => document.getElementById(id);

/** Return an element for a tag with classes, such as "p.aside". */
export function make(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const { style = {}, ...others } = properties;
  const element = Object.assign(document.createElement(name), others);
  element.classList.add(...classes);
  Object.assign(element.style, style);
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
}

/** Fill an element only if `facts` have changed, so that polling takes no focus or click away. */
export function refill(element, facts, children) {
  const text = JSON.stringify(facts);
  if (element.shownFacts !== text) fill(element, ...children());
  element.shownFacts = text;
}

export const kbd = (key) => key && make("kbd", {}, key);
export const swatch = (colour) => make("span.swatch", { style: { background: colour } });
export const empty = (title, text) => make("div.empty", {}, make("h1", {}, title), make("p", {}, text));
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function button(label, onclick, { key, pressed, kind = "", ...properties } = {}) {
  if (pressed !== undefined) properties.ariaPressed = String(pressed);
  return make(`button${kind}`, { type: "button", onclick, ...properties }, label, kbd(key));
}

let toastTimer;
export function toast(text) {
  Object.assign($("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), 3000 + 30 * text.length);
}

/** Show a lasting warning under a name, or remove it if there is no text. */
export function warn(name, text, ...buttons) {
  const id = `alert-${name}`;
  if (!text) return $(id)?.remove();
  if (!$(id)) $("alerts").append(make("div", { id }));
  refill($(id), text, () => [make("span", {}, text), buttons]);
}

/** Show a long list in a scrolling element, with only the lines in view in the document. */
export function showLines(scroller, items, height, line, head = null) {
  const body = make("div", { style: { position: "relative", height: `${items.length * height}px` } });
  const top = scroller.scrollTop;
  fill(scroller, head, body);
  scroller.scrollTop = top;
  scroller.onscroll = () => {
    const first = Math.max(Math.floor(scroller.scrollTop / height) - 8, 0);
    const lines = items.slice(first, first + Math.ceil(screen.height / height) + 16).map(line);
    lines.forEach(({ style }, index) => Object.assign(style, { top: `${(first + index) * height}px`, height: `${height}px` }));
    fill(body, lines);
  };
  scroller.onscroll();
}
