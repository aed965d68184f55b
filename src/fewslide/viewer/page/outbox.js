// Changes to marks wait here until the server has them on disk. They outlast a reload and a restart.
// Each has a key of its own in localStorage, so tabs never overwrite each other's. One tab sends at a time.

import { post } from "./api.js";
import { $, button, counted, make, warn } from "./dom.js";
import { emit, on, state } from "./state.js";

const inMemory = new Map(); // For a browser whose storage is full or turned off.
const prefix = () => `fewslide:${state.study.id}:`;
let failures = new Map();
let lastTime = 0;

function stored() {
  try {
    return Object.entries(localStorage).filter(([name]) => name.startsWith(prefix()));
  } catch {
    return [];
  }
}

/** Return [name, {key, add, remove}] for each unsaved change, the oldest first. `key` is the slide's. */
export const waiting = () =>
  [...stored(), ...inMemory].sort(([a], [b]) => (a < b ? -1 : 1)).map(([name, text]) => [name, JSON.parse(text)]);

function forget(name) {
  if (!inMemory.delete(name)) localStorage.removeItem(name);
}

export function submit(change) {
  lastTime = Math.max(Date.now(), lastTime + 1);
  const [name, text] = [`${prefix()}${lastTime}:${crypto.randomUUID()}`, JSON.stringify(change)];
  try {
    localStorage.setItem(name, text);
  } catch {
    inMemory.set(name, text);
  }
  report();
  flush();
}

/** Send all changes in order. One that fails holds back only the later ones of its slide. */
export function flush() {
  return navigator.locks.request(prefix(), async () => {
    const [failed, blocked] = [new Map(), new Set()];
    for (const [name, change] of waiting()) {
      if (blocked.has(change.key)) continue;
      try {
        const revisions = await post("marks", change);
        forget(name);
        emit("saved", { ...change, revisions });
      } catch (error) {
        failed.set(name, error);
        blocked.add(change.key);
      }
    }
    failures = failed;
    report();
  });
}

function download() {
  const file = new Blob([JSON.stringify(waiting().map(([, change]) => change))], { type: "application/json" });
  make("a", { href: URL.createObjectURL(file), download: "unsaved-marks.json" }).click();
}

function discard() {
  forget(failures.keys().next().value);
  flush();
}

function report() {
  const count = waiting().length;
  const error = count > 0 && failures.values().next().value;
  $("saving").textContent = error ? `${counted(count, "change")} not saved` : count ? "Saving…" : lastTime ? "All marks saved" : "";
  $("saving").className = error ? "error" : "";
  const kept = inMemory.size ? "Keep this tab open" : "They are kept in this browser";
  const buttons = [button("Download them", download), error?.status === 400 && button("Discard the refused one", discard)];
  warn("outbox", error && `Marks are not saved: ${error.message.replace(/\.?$/, ".")} ${kept}, and tried again every few seconds.`, ...buttons);
  emit("outbox");
}

on("started", () => {
  flush();
  setInterval(() => waiting().length && flush(), 3000);
  addEventListener("storage", report);
  addEventListener("beforeunload", (event) => waiting().length && event.preventDefault());
});
