// The marks of the open slide: those on disk with the unsaved changes applied, drawn as vectors.

import { get } from "./api.js";
import { warn } from "./dom.js";
import { map, screenPerPixel, toLatLng } from "./map.js";
import { submit, waiting } from "./outbox.js";
import { colourOf, emit, on, REGION, state } from "./state.js";

const renderer = L.canvas({ padding: 0.3 });
const drawn = new Map();
let [saved, revision, loads] = [[], null, 0];

function applied(marks, { add, remove }) {
  const kept = marks.filter((mark) => !remove.includes(mark.id));
  return [...kept, ...add.filter((mark) => !kept.some(({ id }) => id === mark.id))];
}

export const currentMarks = () =>
  waiting().map(([, change]) => change).filter(({ key }) => key === state.slide?.key).reduce(applied, saved);

/** Return a mark as a layer, with a white edge that sets it off from a prediction of its colour. */
export function shapeOf({ name, kind, parts, width }) {
  const shared = { renderer, interactive: false, color: colourOf(name) };
  const paths = parts.map((part) => part.map((path) => path.map(toLatLng)));
  if (kind === "area") {
    const dashArray = name.endsWith("*") ? "7 6" : null;
    const edge = L.polygon(paths, { ...shared, color: "white", weight: 4.5, fill: false });
    return L.layerGroup([edge, L.polygon(paths, { ...shared, weight: 2.5, dashArray, fillOpacity: name === REGION ? 0 : 0.12 })]);
  }
  const weight = Math.max(width * screenPerPixel(), 3);
  const line = paths[0][0];
  const dab = L.latLng(line[0].lat, line[0].lng + 1.5 / screenPerPixel()); // A line of no length is not drawn.
  const points = line.length > 1 ? line : [...line, dab];
  return L.layerGroup([
    L.polyline(points, { ...shared, color: "white", weight: weight + 3, opacity: 0.9, smoothFactor: 0.3 }),
    L.polyline(points, { ...shared, weight, opacity: 0.95, smoothFactor: 0.3 }),
  ]);
}

function draw({ anew = false } = {}) {
  const marks = new Map((state.slide && state.layers.has("marks") ? currentMarks() : []).map((mark) => [mark.id + mark.name, mark]));
  for (const [id, shape] of drawn) {
    if (marks.has(id) && !anew) continue;
    shape.remove();
    drawn.delete(id);
  }
  for (const [id, mark] of marks) if (!drawn.has(id)) drawn.set(id, shapeOf(mark).addTo(map));
}

async function load() {
  const own = ++loads;
  try {
    const answer = await get(`slides/${state.slide.id}/marks`);
    if (own !== loads) return;
    [saved, revision] = [answer.marks, answer.revision];
    warn("marks");
    draw();
  } catch (error) {
    if (own === loads && error.status === 400) warn("marks", error.message);
  }
}

/** Whether a point lies on a stroke, in an object, or on the edge of a region. */
export function isOn({ name, kind, parts, width }, [x, y]) {
  const reach = (width ?? 0) / 2 + 6 / screenPerPixel();
  let isInside = false;
  for (const path of parts.flat()) {
    for (const [index, [x1, y1]] of path.entries()) {
      const [x0, y0] = path.at(kind === "area" ? index - 1 : Math.max(index - 1, 0));
      if (L.LineUtil.pointToSegmentDistance(L.point(x, y), L.point(x0, y0), L.point(x1, y1)) <= reach) return true;
      if (y0 > y !== y1 > y && x < x0 + ((y - y0) / (y1 - y0)) * (x1 - x0)) isInside = !isInside;
    }
  }
  return isInside && kind === "area" && name !== REGION;
}

/** Edits that can be undone. An edit is {key, slide, add, remove}, with whole marks in both lists. */
export class Edits {
  done = [];
  undone = [];

  make(edit) {
    this.undone = [];
    this.#send(edit, this.done);
  }

  /** Return the change that was made, if there was one to undo. */
  undo = () => this.#reverse(this.done, this.undone);
  redo = () => this.#reverse(this.undone, this.done);

  #reverse(from, to) {
    const edit = from.pop();
    return edit && this.#send({ ...edit, add: edit.remove, remove: edit.add }, to);
  }

  #send(edit, list) {
    list.push(edit);
    submit({ key: edit.key, add: edit.add, remove: edit.remove.map(({ id }) => id) });
    emit("edited", edit);
    return edit;
  }
}

on("slide", () => {
  [saved, revision, loads] = [[], null, loads + 1];
  warn("marks");
  draw();
  if (state.slide && state.status.version !== undefined) load(); // At the start, the picture comes first.
});
on("saved", (change) => {
  if (change.key !== state.slide?.key) return;
  [saved, loads] = [applied(saved, change), loads + 1];
  const [before, after] = change.revisions;
  if (revision === before) revision = after; // Nobody else has changed them, so they need not be fetched.
});
on("status", () => typeof state.status.marks === "string" && state.status.marks !== revision && load());
on("outbox layers mode", () => draw());
on("study", () => draw({ anew: true }));
map.on("zoomend", () => draw({ anew: true }));
