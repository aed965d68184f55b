// The tables of slides and cases, with their numbers and flags.

import { go } from "./address.js";
import { get } from "./api.js";
import { $, button, counted, empty, fill, make, showLines } from "./dom.js";
import { on, state } from "./state.js";

const compareText = new Intl.Collator("en", { numeric: true }).compare;
let [tables, kind, timer] = [null, "slides", null];
let order = { title: null, sign: 1 };

function columns() {
  const text = (title, value, style = "") => ({ title, value, style, show: (cell) => cell });
  const number = (title, value, isShare) => ({
    title, value, style: ".number",
    show: (cell) => (cell === null ? "–" : isShare ? `${(100 * cell).toFixed(1)}%` : cell.toLocaleString("en", { maximumFractionDigits: 3 })),
  });
  return [
    text(kind === "slides" ? "Slide" : "Case", (row) => row.name, ".long"),
    kind === "slides" ? text("Case", (row) => (row.case === row.name ? "" : row.case)) : number("Slides", (row) => row.slides.length),
    text("Site", (row) => row.site),
    text("Split", (row) => row.split),
    text("Labelled", (row) => (row.annotated ? "yes" : "")),
    text("Flags", (row) => [...row.flags, row.gap].filter(Boolean).join("; "), ".long.flags"),
    ...tables.columns.map(({ name, is_share: isShare }) => number(name.replace("mm2", "mm²"), (row) => row.numbers[name], isShare)),
  ];
}

function sorted(rows, column) {
  const isEmpty = (cell) => cell === null || cell === "";
  return rows.toSorted((...pair) => {
    const [a, b] = pair.map(column.value);
    return isEmpty(a) - isEmpty(b) || order.sign * (column.style === ".number" ? a - b : compareText(a, b));
  });
}

function draw() {
  const all = columns();
  const wanted = $("table-filter").value.trim().toLowerCase();
  const texts = all.filter(({ style }) => style !== ".number");
  let rows = tables[kind].filter((row) => texts.some(({ value }) => value(row).toLowerCase().includes(wanted)));
  const sorting = all.find(({ title }) => title === order.title);
  if (sorting) rows = sorted(rows, sorting);
  const heads = all.map(({ title, style }) =>
    button(title + (title === order.title ? (order.sign > 0 ? " ↑" : " ↓") : ""), () => {
      order = { title, sign: title === order.title ? -order.sign : style === ".number" ? -1 : 1 };
      draw();
    }, { kind: `.cell${style}` }));
  const open = (row) => go({ mode: "look", slide: tables.ids[row.slides?.[0] ?? tables.slides.indexOf(row)] });
  const line = (row) => make("div.line", { onclick: () => open(row) },
    all.map(({ value, show, style }) => make(`div.cell.clip${style}`, { title: show(value(row)) }, show(value(row)))));
  showLines($("table"), rows, 32, line, make("div.head", {}, heads));
  fill($("table-kinds"), [["slides", "Slides"], ["cases", "Cases"]].map(([name, title]) => button(title, () => draw((kind = name)), { pressed: name === kind })));
  const more = tables.pending ? `Measuring ${counted(tables.pending, "slide")}…` : tables.columns.length ? "" : "Numbers come with Train, or with --predictions.";
  $("table-note").textContent = `${counted(rows.length, kind.slice(0, -1))}. ${more}`;
}

async function load() {
  clearTimeout(timer);
  if (state.mode !== "tables") return;
  try {
    tables = await get("tables");
    if (tables) draw();
    else fill($("table"), make("p.empty.busy", {}, "Reading the slides"));
    if (!tables || tables.pending) timer = setTimeout(load, 1000);
  } catch (error) {
    fill($("table"), empty("The tables cannot be shown", error.message));
  }
}

on("mode study", load);
$("table-filter").oninput = () => tables && draw();
