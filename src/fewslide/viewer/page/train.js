// Train: starting the job, its progress, and its results.

import { go } from "./address.js";
import { get, post } from "./api.js";
import { $, button, counted, make, refill, toast } from "./dom.js";
import { flush, waiting } from "./outbox.js";
import { on, state } from "./state.js";

const STEPS = { train: "Step 1 of 3: training", predict: "Step 2 of 3: predicting every slide", measure: "Step 3 of 3: measuring" };
const TITLES = { idle: "Train a model", running: "Training", done: "The model is ready", failed: "Training failed", cancelled: "Training was stopped" };
const card = make("div.card", {}, make("div"), make("div"), make("div"));
let lastStatus = null;
$("train").append(card);

async function command(name) {
  await flush();
  if (name === "start" && waiting().length) return toast("Some marks are not saved, so training would lack them.");
  await post(`training/${name}`).catch((error) => toast(error.message));
  await load();
}

function showLayer(layer) {
  state.layers = new Set(["marks", layer]);
  go({ mode: "look" });
}

function actions({ status, results, layer, elsewhere }) {
  const link = (name, title) => results[name] && make("a.button", { href: `training/${name}`, target: "_blank", rel: "noreferrer" }, title);
  if (status === "running") return [elsewhere ? "Another viewer runs this training." : button("Cancel", () => command("cancel"))];
  const isShown = status === "done" && layer;
  return [
    isShown && button("Show on the slides", () => showLayer(layer), { kind: ".primary" }),
    link("report", "Report"), link("measure_page", "Measurements"), link("cases", "cases.csv"),
    button(status === "idle" ? "Start training" : "Train again", () => command("start"), { kind: isShown ? "" : ".primary", disabled: Boolean(state.study.read_only) }),
  ];
}

async function load() {
  const job = state.mode === "train" && (await get("training").catch(() => null));
  if (!job) return;
  const train = state.study.slides.filter((slide) => !slide.is_test);
  const labelled = train.filter((slide) => slide.marked || slide.annotated).length;
  const [head, middle, foot] = card.children;
  refill(head, [job, labelled], () => [
    make("h1", {}, TITLES[job.status]),
    job.status === "running" ? make("p.busy", {}, STEPS[job.step] ?? "Starting")
      : make("p", {}, `Training learns from all marks and annotations, predicts every slide, and measures each case. Of ${counted(train.length, "training slide")}, ${labelled} ${labelled === 1 ? "has" : "have"} marks or annotations.`),
    job.bars.map(({ description, done, total }) => make("label.aside", {}, `${description}: ${done} of ${total}`, make("progress", { max: total, value: done }))),
    job.status === "running" && make("p.aside", {}, "You can go on looking and painting. New marks count in the next training."),
    (job.error || state.study.read_only) && make("p.error", {}, job.error ?? state.study.read_only),
    job.problems.map((problem) => make("p.notice", {}, problem)),
  ]);
  refill(middle, [job.status, job.results, job.layer], () => [make("div.actions", {}, actions(job))]);
  refill(foot, [job.lines, job.run], () => [job.lines.length > 0 && make("pre", {}, job.lines.slice(-12).join("\n")), job.run && make("p.aside", {}, `Folder: ${job.run}`)]);
}

on("mode status", load);
on("status", () => {
  const status = state.status.training;
  if (lastStatus === "running" && status !== "running" && state.mode !== "train") toast(`${TITLES[status]}. Press T for more.`);
  lastStatus = status;
  $("mode-train").classList.toggle("busy", status === "running");
});
