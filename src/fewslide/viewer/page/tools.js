// Drawing with the pointer: the brush, objects, regions and the eraser.

import { $ } from "./dom.js";
import { bind, isTyping } from "./keys.js";
import { map, screenPerPixel } from "./map.js";
import { currentMarks, Edits, isOn, shapeOf } from "./marks.js";
import { emit, on, REGION, REJECTED, state } from "./state.js";

export const edits = new Edits();
export const pen = { tool: null, name: null, brushPx: 14, objectUm: null };
const CLICK_PX = 5;
const MOST_POINTS = 5000;
let gesture = null;
let isSpaceDown = false;

export const refusal = () => state.study.read_only ?? state.slide?.view_only;
const canDraw = () => state.mode === "paint" && state.slide && state.study.is_set_up && !refusal() && pen.tool !== "move" && !isSpaceDown;
export const objectUm = () => pen.objectUm ?? state.study.point_size_um ?? state.study.mpp * (state.study.mpp < 1 ? 24 : 56);

function pointOf(event) {
  const { lng, lat } = map.mouseEventToLatLng(event);
  return [+lng.toFixed(2), +lat.toFixed(2)];
}

const onSlide = (point) => point.map((value, axis) => Math.min(Math.max(value, 0), state.slide.size[axis]));
const screenDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]) * screenPerPixel();

function box(name, ...corners) {
  const [[x0, y0], [x1, y1]] = corners.map(onSlide);
  if (Math.min(Math.abs(x1 - x0), Math.abs(y1 - y0)) < 1) return null;
  return { name, kind: "area", parts: [[[[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]]] };
}

/** Return the mark that a gesture makes, or null. */
function markOf({ tool, points, width }) {
  const [first, last] = [points[0], points.at(-1)];
  const isClick = screenDistance(first, last) < CLICK_PX;
  const touchesSlide = points.some((point) => !screenDistance(point, onSlide(point)));
  if (tool === "region") return isClick ? null : box(REGION, first, last);
  if (tool === "object") {
    const half = objectUm() / state.slide.mpp / 2;
    return isClick ? touchesSlide && box(pen.name, ...[-half, half].map((step) => first.map((value) => value + step))) : box(pen.name, first, last);
  }
  return touchesSlide && { name: tool === "background" ? REJECTED : pen.name, kind: "stroke", parts: [[points]], width };
}

const edit = (add, remove) => edits.make({ key: state.slide.key, slide: state.slide.id, add, remove });

function extend(point) {
  if (gesture.tool === "erase") {
    const mark = currentMarks().findLast((each) => isOn(each, point));
    return mark && edit([], [mark]);
  }
  const last = gesture.points.at(-1);
  if (last && (screenDistance(last, point) < 3 || gesture.points.length >= MOST_POINTS)) return;
  gesture.points.push(point);
  gesture.preview?.remove();
  const mark = markOf(gesture);
  gesture.preview = mark ? shapeOf(mark).addTo(map) : null;
}

function finish() {
  const ended = gesture;
  gesture = null;
  ended?.preview?.remove();
  const mark = ended?.points?.length && markOf(ended);
  if (!mark) return;
  const [[x0, y0], , [x1, y1] = []] = mark.parts[0][0];
  if (ended.tool === "object" && ended.points.length > 2) pen.objectUm = Math.sqrt(Math.abs((x1 - x0) * (y1 - y0))) * state.slide.mpp;
  performance.mark("stroke");
  edit([{ id: crypto.randomUUID(), ...mark }], []);
}

$("map").addEventListener("pointerdown", (event) => {
  if (!canDraw() || event.target.closest(".leaflet-control")) return;
  if (!event.button && !pen.name && ["brush", "object"].includes(pen.tool)) return emit("classless");
  $("map").setPointerCapture(event.pointerId);
  if (event.button) return (gesture = { tool: "pan", at: L.point(event.x, event.y) });
  if (!state.layers.has("marks")) emit("layers", state.layers.add("marks"));
  gesture = { tool: pen.tool, points: [], width: Math.min(pen.brushPx / screenPerPixel(), Math.max(...state.slide.size)) };
  extend(pointOf(event));
});

$("map").addEventListener("pointermove", (event) => {
  const { x, y } = map.mouseEventToContainerPoint(event);
  Object.assign($("cursor").style, { left: `${x}px`, top: `${y}px` });
  showCursor();
  if (gesture?.tool !== "pan") return gesture && extend(pointOf(event));
  map.panBy(gesture.at.subtract([event.x, event.y]), { animate: false, noMoveStart: true });
  gesture.at = L.point(event.x, event.y);
});
for (const name of ["pointerup", "pointercancel"]) $("map").addEventListener(name, finish);
$("map").addEventListener("pointerleave", () => ($("cursor").hidden = true));
$("map").addEventListener("contextmenu", (event) => canDraw() && event.preventDefault());

function showCursor() {
  $("cursor").hidden = !canDraw() || !["brush", "background", "object"].includes(pen.tool) || !$("map").matches(":hover");
  if ($("cursor").hidden) return;
  const side = `${pen.tool === "object" ? (objectUm() / state.slide.mpp) * screenPerPixel() : pen.brushPx}px`;
  Object.assign($("cursor").style, { width: side, height: side, borderRadius: pen.tool === "object" ? "0" : "50%" });
}

function arm() {
  map.dragging[canDraw() ? "disable" : "enable"]();
  $("map").classList.toggle("drawing", Boolean(canDraw()));
  showCursor();
}

function holdSpace(isDown) {
  isSpaceDown = isDown;
  arm();
}

function cancel() {
  gesture?.preview?.remove();
  gesture = null;
}

on("mode slide study pen", arm);
on("slide", cancel);
bind("paint", " ", () => holdSpace(true), "Space", "Move while held");
bind("paint", "Escape", cancel, "Esc", "Drop this stroke");
addEventListener("keyup", (event) => event.key === " " && !isTyping(event) && holdSpace(false));
addEventListener("blur", () => state.study && holdSpace(false));
