// Starts the page, and switches between its modes.

import { followAddress, go, MODES } from "./address.js";
import "./confirm.js";
import { $, button, fill, toast, warn } from "./dom.js";
import { bind } from "./keys.js";
import "./layers.js";
import "./list.js";
import "./paint.js";
import { emit, entryOf, on, showsMap, state } from "./state.js";
import { loadStudy } from "./status.js";
import "./tables.js";
import "./train.js";

const KEYS = { look: "L", paint: "P", confirm: "C", train: "T", tables: "D" };

const switchTo = (mode) => state.study && mode !== state.mode && go({ mode });
fill($("modes"), Object.entries(MODES).map(([mode, title]) => button(title, () => switchTo(mode), { id: `mode-${mode}`, key: KEYS[mode] })));
for (const [mode, key] of Object.entries(KEYS)) bind("any", key.toLowerCase(), () => switchTo(mode), key, MODES[mode]);

function showMode() {
  for (const mode of Object.keys(MODES)) $(`mode-${mode}`).ariaPressed = String(mode === state.mode);
  for (const mode of ["confirm", "train", "tables"]) $(mode).hidden = mode !== state.mode;
  $("workspace").inert = !showsMap(); // It keeps its size, so that the view stays where it is.
}

on("mode", showMode);
on("fault", toast);
on("study", () => {
  $("title").textContent = state.study.title;
  document.title = `${state.study.title} · fewslide`;
  // A bare folder's first list may hold masks.
  if (state.slideId && !entryOf(state.slideId)) go({ slide: state.study.slides[0].id });
});

try {
  await loadStudy();
  emit("started");
  await followAddress();
} catch (error) {
  warn("server", error.message);
}
