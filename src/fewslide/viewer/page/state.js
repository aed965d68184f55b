// What the page shows, and the events by which its parts tell each other of changes.

export const state = {
  study: null, // The server's overview.
  mode: "look",
  slideId: null,
  slide: null, // Its facts, once it is open.
  layers: new Set(),
  confidence: new Set(), // The layers that show their confidence, not their classes.
  hiddenClasses: new Set(), // By their numbers in the palette.
  swipe: false,
  status: { layers: {} },
};

const events = new EventTarget();
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export function on(names, listener) {
  for (const name of names.split(" ")) events.addEventListener(name, (event) => listener(event.detail));
}

export const REGION = "Region*";
export const REJECTED = "Rejected*";
export const findsObjects = () => state.study.task === "detect";
export const showsMap = () => ["look", "paint"].includes(state.mode);
export const entryOf = (id) => state.study.slides.find((entry) => entry.id === id);
export const colourOf = (name) =>
  [...state.study.classes, ...state.study.roles].find((each) => each.name === name)?.colour ?? "#7d828c";
export function toggle(set, item) {
  if (!set.delete(item)) set.add(item);
}
