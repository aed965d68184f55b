"use strict";
const review = document.body.querySelector("main").dataset.review;
const items = [...document.querySelectorAll(".item")];
const buttons = [...document.querySelectorAll("[data-score]")];
const rater = document.getElementById("rater");
const status = document.getElementById("status");
let at = 0;

// Storage is the one copy of the scores, so that a reload or a second tab loses none.
const name = () => rater.value.trim();
const key = () => `fewslide ${review} scores ${name().toLowerCase()}`;
const scores = () => JSON.parse(localStorage.getItem(key()) || "{}");

function show(index) {
  const own = scores();
  const done = Object.keys(own).length;
  at = Math.max(0, Math.min(index, items.length - 1));
  items.forEach((item, n) => { item.hidden = n !== at; });
  for (const button of buttons) {
    button.setAttribute("aria-pressed", own[at + 1] === Number(button.dataset.score));
  }
  const progress = done === items.length ? "All are scored: save the file." : `${done} scored.`;
  status.textContent = name() ? `Item ${at + 1} of ${items.length}. ${progress}` : "Type your name and press Enter.";
}

function showUnscored(from) {
  const own = scores();
  const next = items.map((_, n) => (from + n) % items.length).find((n) => !(n + 1 in own));
  show(next ?? at);
}

function score(value) {
  if (!name()) return rater.focus();
  localStorage.setItem(key(), JSON.stringify({ ...scores(), [at + 1]: value }));
  showUnscored(at);
}

function save() {
  if (!name()) return rater.focus();
  const link = document.createElement("a");
  const text = JSON.stringify({ review, rater: name(), scores: scores() }, null, 1);
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `scores-${name()}.json`;
  link.click();
}

rater.addEventListener("input", () => {
  localStorage.setItem(`fewslide ${review} rater`, rater.value);
  showUnscored(0);
});
document.addEventListener("keydown", (event) => {
  if (event.target === rater) return event.key === "Enter" && rater.blur();
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // The code names the key's place, for keyboards whose top row needs Shift for digits.
  const digit = event.key.match(/^[012]$/)?.[0] ?? event.code.match(/^Digit([012])$/)?.[1];
  if (digit) score(Number(digit));
  if (event.key === "ArrowLeft") show(at - 1);
  if (event.key === "ArrowRight") show(at + 1);
});
for (const button of buttons) button.addEventListener("click", () => score(Number(button.dataset.score)));
document.getElementById("back").addEventListener("click", () => show(at - 1));
document.getElementById("save").addEventListener("click", save);

status.textContent = "This browser lets the page store nothing, so it cannot keep scores. Allow site data, or use another.";
rater.value = localStorage.getItem(`fewslide ${review} rater`) || "";
showUnscored(0);
if (!name()) rater.focus();
