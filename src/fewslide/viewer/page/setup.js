// The two questions that a study must answer before it can be painted.

import { post } from "./api.js";
import { make } from "./dom.js";
import { state } from "./state.js";

const KINDS = [
  ["segment", 1, "Regions of tissue", "Such as tumour and stroma. You get areas."],
  ["detect", 0.5, "Objects", "Such as cells or glomeruli. You get counts."],
];

export function setupForm() {
  const { task, mpp, is_bare: isBare, slides } = state.study;
  const number = (name, more) => make("input", { type: "number", name, step: "any", min: 0.05, max: 64, ...more });
  const usual = (wanted) => mpp ?? +Math.max(wanted, state.slide?.mpp ?? 0).toPrecision(2);
  const working = number("mpp", { required: true, value: usual(task === "detect" ? 0.5 : 1), readOnly: !isBare && mpp !== null });
  const isUnstated = isBare && (state.slide?.mpp === null || slides.some(({ fault }) => fault));
  const stated = number("slide_mpp", { required: state.slide?.mpp === null, placeholder: "Such as 0.25 for 40×" });
  const choices = KINDS.filter(([value]) => isBare || !task || value === task).map(([value, wanted, title, text]) =>
    make("label.choice", {},
      make("input", { type: "radio", name: "task", value, checked: value === (task ?? "segment"), onchange: () => (working.value = usual(wanted)) }),
      ` ${title}`, make("div.aside", {}, text)));
  const message = make("p.error");
  const start = make("button.primary", {}, "Start painting");

  async function onsubmit(event) {
    event.preventDefault();
    start.disabled = true;
    try {
      await post("set-up", { task: form.elements.task.value, mpp: +working.value, slide_mpp: +stated.value || null });
      location.reload();
    } catch (error) {
      message.textContent = error.message;
      start.disabled = false;
    }
  }

  const form = make("form.stack.roomy", { onsubmit },
    make("h2", {}, "What will you mark?"), choices,
    make("label", {}, "Working resolution, in µm/px", working, make("div.aside", {}, "About 1 suits tissue, 0.25 to 0.5 cells, and 2 to 3 glomeruli.")),
    isUnstated && make("label", {}, "µm/px of the slides that state none", stated),
    start, isBare && make("div.aside", {}, "This writes study.toml and slides.csv into the folder, and changes no other file."), message);
  return form;
}
