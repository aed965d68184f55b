// Asking the server what has changed, often while it is busy.

import { get, post } from "./api.js";
import { warn } from "./dom.js";
import { map, viewBounds } from "./map.js";
import { emit, on, showsMap, state } from "./state.js";

let timer;
let isStarted = false;
let isAsking = false;
let isDue = false;

export async function loadStudy() {
  state.study = await get("overview");
  emit("study");
}

async function ask() {
  const slide = state.slide?.id;
  const looking = slide && showsMap() ? { slide, view: viewBounds(), layers: [...state.layers] } : {};
  const status = await post("status", looking);
  if (status.version !== state.study.version) await loadStudy();
  if (slide !== state.slide?.id) return;
  state.status = status;
  warn("server", status.error);
  emit("status");
}

export async function poll() {
  if (!isStarted) return;
  clearTimeout(timer);
  isDue = isAsking;
  if (isAsking) return;
  isAsking = true;
  await ask().catch((error) => warn("server", error.message));
  isAsking = false;
  const isBusy = Object.values(state.status.layers).some((layer) => layer.busy);
  timer = setTimeout(poll, isDue ? 0 : document.hidden ? 5000 : isBusy ? 160 : 800);
}

/** The first question starts the server's slow work, so it waits for the first picture. */
function start() {
  isStarted = true;
  poll();
}

on("picture", start);
setTimeout(() => state.study && start(), 3000);
on("slide layers mode saved", poll);
map.on("moveend", poll);
document.addEventListener("visibilitychange", poll);
