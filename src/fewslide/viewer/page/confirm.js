// Confirm: a gallery of finds to accept, reject or reclassify. An answer is a mark with the find's id.

import { go } from "./address.js";
import { get } from "./api.js";
import { $, button, empty, fill, make, refill, swatch, toast } from "./dom.js";
import { bind } from "./keys.js";
import { Edits } from "./marks.js";
import { flush } from "./outbox.js";
import { pointOut } from "./paint.js";
import { colourOf, entryOf, on, REJECTED, state } from "./state.js";

const edits = new Edits();
const answers = new Map();
const chosen = { name: null, order: "likeliest" };
let [search, finds, current, timer, turn] = [{ classes: [] }, [], 0, null, 0];

/** Ask how the search stands. The finds stay as they are once the user works on them, unless `anew`. */
async function load(anew = false) {
  clearTimeout(timer);
  if (state.mode !== "confirm") return;
  const own = ++turn;
  const answer = await get(`finds?${new URLSearchParams({ ...chosen, name: chosen.name ?? "" })}`).catch((error) => ({ classes: [], finds: [], unavailable: error.message }));
  if (own !== turn) return;
  search = answer;
  if (search.classes.length && !search.classes.includes(chosen.name)) return choose({ name: search.classes.at(-1) });
  if (anew || (!current && !finds.some(({ id }) => answers.has(id)))) [finds, current] = [search.finds, 0];
  draw();
  if (search.searching) timer = setTimeout(load, 1500);
}

async function choose(changes) {
  Object.assign(chosen, changes);
  await flush();
  await load(true);
}

function answer(name) {
  const find = finds[current];
  const refusal = state.study.read_only ?? (!state.study.is_set_up && "Set up painting first, under Paint.");
  if (refusal) return toast(refusal);
  if (!find || !name) return;
  const mark = { id: find.id, name, kind: "area", parts: [[find.outline]] };
  record({ key: find.key, slide: find.slide, add: [mark], remove: answers.has(find.id) ? [answers.get(find.id)] : [] }, true);
  select(current + 1);
}

function record(edit, isNew = false) {
  if (!edit) return;
  if (isNew) edits.make(edit);
  for (const { id } of edit.remove) answers.delete(id);
  for (const mark of edit.add) answers.set(mark.id, mark);
  const index = finds.findIndex(({ id }) => id === (edit.add[0] ?? edit.remove[0]).id);
  select(index < 0 ? current : index);
}

function select(index) {
  current = Math.min(Math.max(index, 0), finds.length - 1);
  draw();
  $("gallery").children[current]?.scrollIntoView({ block: "nearest" });
}

async function jump() {
  if (!finds[current]) return;
  const { slide, bounds: [left, top, right, bottom], name } = finds[current];
  const place = { x: (left + right) / 2, y: (top + bottom) / 2, zoom: Math.log2(50 / Math.max(right - left, bottom - top)) };
  await go({ mode: "look", slide, place });
  pointOut(place, `Is this ${name}? Press C to go back to the gallery.`);
}

function card({ id, slide, confidence }, index) {
  const name = entryOf(slide).name;
  return make("div.find", { title: name, onclick: () => select(index), ondblclick: jump },
    make("img", { src: `finds/${id}`, loading: "lazy", alt: "A find" }), make("div.answer.clip"),
    make("div.aside.clip", {}, `${confidence === null ? "" : `${Math.round(100 * confidence)}% · `}${name.split("/").at(-1)}`));
}

function nothing() {
  if (search.unavailable) return empty("Nothing to confirm", search.unavailable);
  return search.searching ? make("p.empty.busy", {}, "Searching the slides") : empty("No finds are left", "Every find of this class is answered or annotated.");
}

function draw() {
  refill($("gallery"), [finds.map(({ id }) => id), finds.length || [search.unavailable, search.searching]], () => (finds.length ? finds.map(card) : [nothing()]));
  finds.forEach(({ id }, index) => {
    const [element, name] = [$("gallery").children[index], answers.get(id)?.name];
    element.classList.toggle("current", index === current);
    element.classList.toggle("answered", Boolean(name));
    Object.assign(element.children[1], { hidden: !name, textContent: name === REJECTED ? "Rejected" : name }).style.background = colourOf(name);
  });
  const segments = (key, options) => make("div.segments", {}, options.map(([value, title]) => button(title, () => choose({ [key]: value }), { pressed: chosen[key] === value })));
  $("confirm-choices").hidden = $("confirm-keys").hidden = !search.classes.length;
  fill($("confirm-choices"),
    segments("name", search.classes.map((name) => [name, name])),
    segments("order", [["likeliest", "Likeliest"], ["doubtful", "Most doubtful"]]),
    make("span.aside", {}, `${finds.filter(({ id }) => answers.has(id)).length} of ${finds.length} answered`),
    search.searching && make("span.aside.busy", {}, `Searched ${search.done} of ${search.total} slides`),
    search.skipped?.length > 0 && make("span.error", { title: search.skipped.join("\n") }, `Slides with a fault: ${search.skipped.length}`));
  refill($("confirm-keys"), state.study.classes, () => [
    button("Accept", () => answer(chosen.name), { key: "A", kind: ".primary" }), button("Reject", () => answer(REJECTED), { key: "X" }),
    state.study.classes.map(({ name, colour }, index) => button([swatch(colour), name], () => answer(name), { key: index < 9 && `${index + 1}` })),
    button("Undo", () => record(edits.undo()), { key: "Z" }), button("Show on the slide", jump, { key: "Enter" }), button("More finds", () => choose({}), { key: "M" }),
  ]);
}

function move(key) {
  const across = getComputedStyle($("gallery")).gridTemplateColumns.split(" ").length;
  select(current + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key]);
}

on("mode", () => load());
bind("confirm", "a", () => answer(chosen.name), "A", "Accept");
bind("confirm", "x", () => answer(REJECTED), "X", "Reject");
bind("confirm", [..."123456789"], (key) => answer(state.study.classes[key - 1]?.name), "1–9", "Give a class");
bind("confirm", ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], move, "← ↑ → ↓", "Choose a find");
bind("confirm", ["z", "Ctrl+z"], () => record(edits.undo()), "Z", "Undo");
bind("confirm", "Enter", jump, "Enter", "Show on the slide");
bind("confirm", "m", () => choose({}), "M", "More finds");
