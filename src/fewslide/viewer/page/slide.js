// Opening a slide on the canvas.

import { get } from "./api.js";
import { $, fill, make, warn } from "./dom.js";
import { fit, map, slideBounds, toLatLng } from "./map.js";
import { emit, entryOf, state } from "./state.js";
import { Tiles } from "./tiles.js";

let picture = null;
let turn = 0;

function say(...children) {
  $("stage-message").hidden = !children.length;
  fill($("stage-message"), ...children);
}

/** Show a slide at a place {x, y, zoom}, or whole. `zoom` may be a function of the slide's facts. */
export async function openSlide(id, place) {
  const own = ++turn;
  if (state.slide?.id !== id) {
    picture?.remove();
    Object.assign(state, { slideId: id, slide: null, status: { ...state.status, layers: {} } });
    warn("tile");
    $("caption").textContent = entryOf(id).name;
    say(make("p.busy", {}, "Opening the slide"));
    emit("slide");
  }
  const isNew = !state.slide;
  try {
    const slide = state.slide ?? (await get(`slides/${id}`));
    if (own !== turn) return;
    state.slide = slide;
  } catch (error) {
    if (own !== turn) return;
    say(make("h1", {}, "This slide cannot be shown"), make("p", {}, entryOf(id).fault ?? error.message));
    return emit("picture");
  }
  say();
  map.invalidateSize();
  if (place) map.setView(toLatLng([place.x, place.y]), place.zoom.call?.(null, state.slide) ?? place.zoom, { animate: false });
  else fit();
  if (!isNew) return;
  const finer = devicePixelRatio >= 1.5 ? 1 : 0;
  picture = new Tiles({ path: `slides/${id}/tiles`, side: 256, finer, maxNativeZoom: -finer, bounds: slideBounds() });
  picture.on("fault", ({ message }) => warn("tile", message));
  picture.once("load", () => {
    performance.mark("picture");
    emit("picture");
  });
  picture.addTo(map);
  emit("slide");
}
