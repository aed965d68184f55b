// Paint's panel and keys: classes, tools, undo, and Next.

import { go } from "./address.js";
import { post } from "./api.js";
import { $, button, make, refill, swatch, toast } from "./dom.js";
import { bind } from "./keys.js";
import { map, toLatLng } from "./map.js";
import { setupForm } from "./setup.js";
import { emit, entryOf, findsObjects, on, state } from "./state.js";
import { loadStudy } from "./status.js";
import { edits, objectUm, pen, refusal } from "./tools.js";

const TOOLS = {
  brush: ["B", "Brush", "Paint a stroke of the class"],
  object: ["O", "Object", "Click an object, or drag a box round it"],
  background: ["X", "Background", "Paint where there is no object"],
  region: ["R", "Region", "Drag a box in which you have marked everything"],
  erase: ["E", "Erase", "Click a mark to remove it"],
  move: ["V", "Move", "Drag the slide. With any tool, hold Space or drag with the right button"],
};
const tools = () => [...(findsObjects() ? ["object", "background"] : ["brush"]), "region", "erase", "move"];
let ring = null;

function take(changes) {
  Object.assign(pen, changes);
  emit("pen");
}

const choose = (name) => name && take({ name, tool: tools()[0] });
const resize = (factor) =>
  take(pen.tool === "object" ? { objectUm: objectUm() * factor } : { brushPx: Math.min(Math.max(pen.brushPx * factor, 4), 120) });

function reverse(edit) {
  if (edit && edit.slide !== state.slideId) toast(`Changed on ${entryOf(edit.slide)?.name}.`);
}

async function addClass(event) {
  event.preventDefault();
  try {
    const name = await post("classes", { name: $("new-class").value });
    await loadStudy();
    choose(name);
  } catch (error) {
    toast(error.message);
  }
}

/** Show a place with a ring round it, and why the page went there. */
export function pointOut({ x, y }, reason) {
  clearRing();
  const style = { radius: 38, fill: false, interactive: false };
  ring = L.layerGroup([["#1d2330", 6], ["#ffe14d", 3]].map(([color, weight]) => L.circleMarker(toLatLng([x, y]), { ...style, color, weight }))).addTo(map);
  Object.assign($("hint"), { textContent: reason, hidden: false });
}

function clearRing() {
  ring?.remove();
  $("hint").hidden = true;
}

async function next() {
  try {
    const { slide, x, y, reason } = await post("next");
    await go({ mode: "paint", slide, place: { x, y, zoom: ({ mpp }) => Math.log2(mpp / state.study.mpp) } });
    pointOut({ x, y }, reason);
  } catch (error) {
    toast(error.message);
  }
}

function panel() {
  const { classes, is_set_up: isSetUp, read_only: readOnly } = state.study;
  if (!isSetUp) return [readOnly ? make("p.notice", {}, readOnly) : setupForm()];
  const nextButton = button("Next place to mark", next, { key: "N", kind: ".primary.wide", disabled: !classes.length });
  if (refusal()) return [make("p.notice", {}, refusal()), !readOnly && nextButton];
  const names = classes.map(({ name, colour }, index) =>
    button([swatch(colour), make("span.clip", {}, name)], () => choose(name), { key: index < 9 && `${index + 1}`, pressed: name === pen.name, title: name }));
  const size = make("input", { type: "range", min: 4, max: 120, value: pen.brushPx, onchange: () => take({ brushPx: +size.value }) });
  return [
    make("h2", {}, "Classes"),
    make("div.stack", {}, names, make("form", { onsubmit: addClass }, make("input", { type: "text", id: "new-class", placeholder: "Add a class, then Enter", ariaLabel: "New class", autocomplete: "off" }))),
    make("h2", {}, "Tools"),
    make("div.grid", {}, tools().map((tool) => button(TOOLS[tool][1], () => take({ tool }), { key: TOOLS[tool][0], pressed: tool === pen.tool }))),
    make("p.aside", {}, `${TOOLS[pen.tool][2]}.`),
    ["brush", "background"].includes(pen.tool) && make("label.slider", {}, "Size", size, make("kbd", {}, "[ ]")),
    pen.tool === "object" && make("p.slider", {}, `A click marks ${+objectUm().toPrecision(2)} µm`, make("kbd", {}, "[ ]")),
    make("div.grid", {},
      button("Undo", () => reverse(edits.undo()), { key: "Z", disabled: !edits.done.length }),
      button("Redo", () => reverse(edits.redo()), { key: "Y", disabled: !edits.undone.length })),
    nextButton,
  ];
}

on("study mode slide pen edited", () => {
  const { classes, is_set_up: isSetUp, slides } = state.study;
  if (!tools().includes(pen.tool)) pen.tool = tools()[0];
  pen.name ??= classes[0]?.name;
  $("paint").hidden = state.mode !== "paint";
  const facts = isSetUp ? [classes, pen, refusal(), !edits.done.length, !edits.undone.length] : [state.slide?.mpp, state.study.task, slides.some(({ fault }) => fault)];
  refill($("paint"), facts, panel);
});
on("slide edited mode", clearRing);
on("classless", () => {
  toast("Add a class first.");
  setTimeout(() => $("new-class").focus());
});

bind("paint", [..."123456789"], (key) => choose(state.study.classes[key - 1]?.name), "1–9", "Choose a class");
for (const [tool, [key, title]] of Object.entries(TOOLS)) bind("paint", key.toLowerCase(), () => tools().includes(tool) && take({ tool }), key, title);
bind("paint", ["[", "]"], (key) => resize(key === "[" ? 0.8 : 1.25), "[ ]", "Smaller, larger");
bind("paint", ["z", "Ctrl+z"], () => reverse(edits.undo()), "Z", "Undo");
bind("paint", ["y", "Ctrl+y", "Ctrl+Shift+z"], () => reverse(edits.redo()), "Y", "Redo");
bind("paint", "n", next, "N", "Next place to mark");
