// The address holds the mode, slide, place, zoom and layers. A jump adds to the history, and a pan does not.

import { toast } from "./dom.js";
import { map } from "./map.js";
import { openSlide } from "./slide.js";
import { emit, entryOf, on, state } from "./state.js";

export const MODES = { look: "Look", paint: "Paint", confirm: "Confirm", train: "Train", tables: "Tables" };
let jumping = 0;

function address() {
  const { lng, lat } = map.getCenter();
  const fields = { mode: state.mode, slide: state.slideId, layers: [...state.layers].join(".") };
  if (state.slide) Object.assign(fields, { x: Math.round(lng), y: Math.round(lat), zoom: map.getZoom() });
  if (state.confidence.size) fields.confidence = [...state.confidence].join(".");
  if (state.swipe) fields.swipe = 1;
  return `${location.pathname}${location.search}#${new URLSearchParams(fields)}`;
}

const keep = () => jumping || history.replaceState(null, "", address());

async function show({ mode = state.mode, slide, place }) {
  jumping += 1;
  state.mode = mode;
  emit("mode");
  if (slide) await openSlide(slide, place);
  jumping -= 1;
  keep();
}

/** Go to a mode, or to a slide and a place on it, so that Back returns. */
export function go(target) {
  history.pushState(null, "", address());
  if (target.mode === "paint") state.layers.add("live").add("marks");
  return show(target);
}

export function followAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const set = (name) => new Set(fields.get(name)?.split(".").filter(Boolean));
  const results = state.study.layers.map(({ id }) => id).filter((id) => !["annotations", "live", "difference"].includes(id));
  state.layers = fields.has("layers") ? set("layers") : new Set(["marks", results.at(-1) ?? "annotations"]);
  Object.assign(state, { confidence: set("confidence"), swipe: fields.has("swipe") });
  const [x, y, zoom] = ["x", "y", "zoom"].map((name) => parseFloat(fields.get(name)));
  const entry = entryOf(fields.get("slide"));
  if (fields.has("slide") && !entry) toast("The slide of this address is not in the study.");
  const mode = Object.hasOwn(MODES, fields.get("mode")) ? fields.get("mode") : "look";
  const place = entry && [x, y, zoom].every(Number.isFinite) ? { x, y, zoom } : null;
  return show({ mode, slide: (entry ?? state.study.slides[0]).id, place });
}

addEventListener("popstate", followAddress);
map.on("moveend", () => state.slide && keep());
on("layers", keep);
