// The zooming canvas, in level-0 pixels, with its scale bar. Zoom 0 shows them one to one.

import { $, fill, make } from "./dom.js";
import { bind } from "./keys.js";
import { on, state } from "./state.js";

export const map = L.map("map", {
  crs: L.Util.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) }),
  attributionControl: false,
  zoomControl: false,
  keyboard: false,
  doubleClickZoom: false,
  fadeAnimation: false,
  zoomSnap: 0.25,
  wheelPxPerZoomLevel: 90,
  minZoom: -14,
  maxZoom: 4,
}).setView([0, 0], 0);
L.control.zoom({ position: "bottomright" }).addTo(map);
new ResizeObserver(() => $("map").clientWidth && map.invalidateSize()).observe($("map"));

export const toLatLng = ([x, y]) => L.latLng(y, x);
export const slideBounds = () => L.latLngBounds([0, 0], toLatLng(state.slide.size));
export const screenPerPixel = () => 2 ** map.getZoom();

export function viewBounds() {
  const bounds = map.getBounds();
  return [bounds.getWest(), bounds.getSouth(), bounds.getEast(), bounds.getNorth()];
}

export function fit() {
  if (state.slide) map.fitBounds(slideBounds(), { animate: false, padding: [12, 12], maxZoom: 2 });
}

function drawScale() {
  $("scale").hidden = !state.slide;
  if (!state.slide) return;
  const perScreenPixel = (state.slide.mpp ?? 1) / screenPerPixel();
  const power = 10 ** Math.floor(Math.log10(140 * perScreenPixel));
  const length = power * [5, 2, 1].find((factor) => factor * power <= 140 * perScreenPixel);
  const [value, unit] = !state.slide.mpp ? [length, "px"] : length >= 1000 ? [length / 1000, "mm"] : [length, "µm"];
  fill($("scale"), `${+value.toPrecision(1)} ${unit}`, make("div", { style: { width: `${length / perScreenPixel}px` } }));
}

map.on("zoomend", drawScale);
on("slide", drawScale);

const STEPS = { ArrowLeft: [-200, 0], ArrowRight: [200, 0], ArrowUp: [0, -200], ArrowDown: [0, 200] };
bind("look paint", Object.keys(STEPS), (key) => map.panBy(STEPS[key]), "← ↑ → ↓", "Move");
bind("look paint", ["+", "=", "-"], (key) => map.zoomIn(key === "-" ? -1 : 1), "+ −", "Zoom");
bind("look paint", "0", fit, "0", "Whole slide");
