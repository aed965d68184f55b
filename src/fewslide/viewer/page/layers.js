// The layers that the server draws, and their panel.

import { $, button, make, refill, swatch } from "./dom.js";
import { bind } from "./keys.js";
import { map, slideBounds } from "./map.js";
import { emit, on, showsMap, state, toggle } from "./state.js";
import { Tiles } from "./tiles.js";

const shown = new Map();
const { hiddenClasses } = state;
const isSwiping = () => state.swipe && state.study.compared.length > 0;

function paneOf(id) {
  const pane = map.getPane(`layer-${id}`) ?? map.createPane(`layer-${id}`);
  pane.style.zIndex = 300 + state.study.layers.findIndex((layer) => layer.id === id);
  pane.style.opacity = $("opacity").value;
  return pane;
}

function draw() {
  for (const [id, tiles] of shown) {
    if (state.layers.has(id) && tiles.slide === state.slide?.id && state.status.layers[id]?.content) continue;
    tiles.remove();
    shown.delete(id);
  }
  for (const [id, { content, version }] of Object.entries(state.status.layers)) {
    if (!content || !state.layers.has(id) || !state.slide || !showsMap()) continue;
    const query = `confidence=${state.confidence.has(id)}&hidden=${[...hiddenClasses]}`;
    const report = () => performance.mark(`drawn ${id}`, { detail: version });
    let tiles = shown.get(id);
    if (!tiles) {
      tiles = new Tiles({ path: `slides/${state.slide.id}/layers/${id}`, side: 512, query, pane: paneOf(id), bounds: slideBounds(), keepBuffer: 0 });
      shown.set(id, tiles.once("load", report).on("fault", ({ message }) => emit("fault", message)).addTo(map));
    } else if (tiles.version !== version || tiles.options.query !== query) {
      tiles.options.query = query;
      tiles.refresh().then(report);
    }
    Object.assign(tiles, { version, slide: state.slide.id });
  }
  clip();
}

function clip() {
  const share = $("swipe").value / 100;
  const x = map.containerPointToLayerPoint([share * map.getSize().x, 0]).x;
  $("swipe").hidden = $("divider").hidden = !isSwiping();
  $("divider").style.left = `${100 * share}%`;
  for (const { id } of state.study.layers) {
    const side = isSwiping() ? state.study.compared.indexOf(id) : -1;
    const far = x + (side ? 1e5 : -1e5);
    paneOf(id).style.clipPath = side < 0 ? "" : `polygon(${x}px -1e5px, ${far}px -1e5px, ${far}px 1e5px, ${x}px 1e5px)`;
  }
}

/** Return a listener that toggles an item of a set in the state, which an address may replace meanwhile. */
function changing(set, item) {
  return () => {
    toggle(state[set], item);
    emit("layers");
  };
}

function toggleSwipe() {
  state.swipe = !state.swipe;
  if (state.swipe) {
    state.study.compared.forEach((id) => state.layers.add(id));
    state.layers.delete("difference");
  }
  emit("layers");
}

/** The difference takes the place of the two layers, through whose colours it could not be seen. */
function toggleDifference() {
  toggle(state.layers, "difference");
  state.swipe = false;
  state.study.compared.forEach((id) => state.layers.delete(id));
  if (!state.layers.has("difference")) state.layers.add(state.study.compared.at(-1));
  emit("layers");
}

const checkbox = (title, checked, onchange) =>
  make("label", { title }, make("input", { type: "checkbox", checked, onchange }), make("span.clip", {}, title));

function details(id, { busy, note, error, content, classes }) {
  const legend = classes.filter(({ name }) => name !== "Difference*").map(({ name, number, colour }) =>
    button([swatch(colour), make("span.clip", {}, name)], changing("hiddenClasses", number), { kind: hiddenClasses.has(number) ? ".quiet.off" : ".quiet", title: "Hide or show this class" }));
  const ramp = make("div.ramp", {}, make("span", {}, "0%"), make("span", {}, "100%"));
  const hasConfidence = content && !["annotations", "difference"].includes(id);
  return make("div.details", {},
    state.confidence.has(id) && content ? ramp : id !== "live" && legend,
    hasConfidence && checkbox("Confidence", state.confidence.has(id), changing("confidence", id)),
    (busy || note) && make(busy ? "p.aside.busy" : "p.aside", {}, busy ?? note),
    error && make("p.error", {}, error));
}

function drawPanel() {
  const layers = [{ id: "marks", title: "Marks" }, ...state.study.layers];
  const { compared } = state.study;
  if ($("layers").children.length !== layers.length + 1) $("layers").replaceChildren(...layers.map(() => make("div.layer")), make("div"));
  layers.forEach(({ id, title }, index) => {
    const isOn = state.layers.has(id);
    const facts = isOn && state.status.layers[id];
    const side = isSwiping() ? ["Left: ", "Right: "][compared.indexOf(id)] ?? "" : "";
    refill($("layers").children[index], [id, side, isOn, { ...facts, version: 0 }, state.confidence.has(id), [...hiddenClasses]], () =>
      [checkbox(side + title, isOn, id === "difference" ? toggleDifference : changing("layers", id)), facts && details(id, facts)]);
  });
  refill($("layers").lastChild, [compared, state.swipe], () =>
    [compared.length > 0 && button("Swipe between the two", toggleSwipe, { key: "S", pressed: state.swipe, kind: ".wide" })]);
}

on("study slide status layers mode", () => {
  draw();
  drawPanel();
});
map.on("move resize", () => state.study && isSwiping() && clip());
$("swipe").oninput = $("opacity").oninput = clip;
bind("look paint", "s", toggleSwipe, "S", "Swipe between two models");
bind("look paint", "h", () => $("map").classList.add("peeking"), "H", "Hide layers while held");
for (const name of ["keyup", "blur"]) addEventListener(name, () => $("map").classList.remove("peeking"));
