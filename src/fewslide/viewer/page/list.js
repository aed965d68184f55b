// The list of slides beside the canvas.

import { go } from "./address.js";
import { $, counted, make, showLines } from "./dom.js";
import { bind } from "./keys.js";
import { entryOf, on, state } from "./state.js";

const HEIGHT = 46;
let shown = [];

const tagsOf = (entry) =>
  [entry.fault && "fault", entry.is_test && "test", entry.marked ? "marked" : entry.annotated && "annotated"].filter(Boolean);

function line(entry) {
  const { id, name, fault } = entry;
  const second = entry.case === name ? name.split("/").slice(0, -1).join("/") : entry.case;
  return make(id === state.slideId ? "div.line.current" : "div.line", { title: fault ?? name, onclick: () => go({ slide: id }) },
    make("div.clip", {}, name.split("/").at(-1) || "No slide"),
    make("div.aside", {}, make("span.clip", {}, second), tagsOf(entry).map((tag) => make(`span.tag.${tag}`, {}, tag))));
}

function draw() {
  const [{ slides }, wanted] = [state.study, $("slide-filter").value.trim().toLowerCase()];
  shown = slides.filter((entry) => [entry.name, entry.case, ...tagsOf(entry)].join(" ").toLowerCase().includes(wanted));
  $("slide-count").textContent = (wanted ? `${shown.length} of ` : "") + counted(slides.length, "slide");
  showLines($("slide-list"), shown, HEIGHT, line);
}

const position = () => shown.findIndex(({ id }) => id === state.slideId);

function step(key) {
  const entry = shown[position() + (["j", "PageDown"].includes(key) ? 1 : -1)];
  if (entry) go({ slide: entry.id });
}

on("study mode", draw);
on("slide", () => {
  draw();
  const [list, top] = [$("slide-list"), position() * HEIGHT];
  if (top >= 0) list.scrollTop = Math.min(Math.max(list.scrollTop, top + HEIGHT - list.clientHeight), top);
});
on("edited", ({ slide, add }) => {
  if (!add.length || entryOf(slide).marked) return;
  entryOf(slide).marked = true;
  draw();
});
$("slide-filter").oninput = draw;
bind("look paint", ["j", "k", "PageDown", "PageUp"], step, "J K", "Next, previous slide");
bind("look paint", "/", () => $("slide-filter").focus(), "/", "Filter the slides");
