// The worklist, and the list of a scan's candidates or labels. Users' text only ever becomes text.

import { classColour } from "./pane.js";

const ROW = 42; // pixels, as in the style sheet
export const $ = (id) => document.getElementById(id);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// The end of a path, which is what tells scans apart.
export const shortPath = (path, most) => path.length > most ? `…${path.slice(1 - most)}` : path;

// Only the visible rows exist, so that thousands of scans cost nothing.
export function drawWorklist(cases, number, open) {
  const box = $("worklist"), done = cases.filter((each) => each.status === "finished").length;
  $("progress-text").textContent = `${done.toLocaleString("en")} of ${cases.length.toLocaleString("en")} finished`;
  Object.assign($("progress"), { max: cases.length, value: done });
  $("rows").style.height = `${ROW * cases.length}px`;
  const first = Math.floor(box.scrollTop / ROW), visible = cases.slice(first, first + box.clientHeight / ROW + 2);
  $("rows").replaceChildren(...visible.map((each, place) => {
    const row = element("div", "", `row ${each.status}${each.unsure ? " doubted" : ""}`);
    row.append(element("span", shortPath(each.path, 25)), element("small", each.summary));
    Object.assign(row, { title: each.path, ariaCurrent: each.number === number, onpointerdown: () => open(each.number) });
    row.style.top = `${ROW * (first + place)}px`;
    return row;
  }));
}

export function reveal(place) {
  const box = $("worklist");
  box.scrollTop = Math.min(Math.max(box.scrollTop, ROW * (place + 1) - box.clientHeight), ROW * place);
}

function swatch(kind) {
  const mark = element("i", "", "swatch");
  mark.style.background = classColour(kind);
  return mark;
}

// Each class with its colour and its key. The pressed one is drawn by the brush.
export function drawLegend(classes, kind, choose) {
  $("legend").replaceChildren(...classes.map((name, place) => {
    const button = element("button", `${name} `);
    button.prepend(swatch(place + 1));
    button.append(element("kbd", place < 9 ? place + 1 : ""));
    return Object.assign(button, { ariaPressed: kind === place + 1, onclick: () => choose(place + 1) });
  }));
}

function drawItems(items) {
  $("items").replaceChildren(...items.map(({ name, detail, className, current, choose, classes = [] }) => {
    const item = element("li");
    item.append(element("span", name), element("span", detail, className));
    item.firstChild.append(...classes.map(swatch));
    return Object.assign(item, { ariaCurrent: current, onclick: (event) => event.detail < 2 && choose() });
  }));
  $("items").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

export function drawLesions(view, choose) {
  drawItems(view.listed.map((lesion) => {
    const score = lesion.score === null ? "" : `score ${lesion.score.toFixed(2)}`;
    const origin = { mask: `your mask, ${score || "missed"}`, reader: "added" }[lesion.origin] ?? score;
    const idle = lesion.origin === "lower" ? "lower" : "erased";
    const detail = lesion.voxels || lesion.decision === "rejected" || lesion.decision === "unsure" ? lesion.decision : idle;
    const name = `${view.lesions.indexOf(lesion) + 1}. ${origin}${lesion.voxels ? `, ${lesion.voxels.toLocaleString("en")} vx` : ""}`;
    return { name, detail, className: detail, classes: view.byClass ? lesion.classes : [], current: lesion === view.selected, choose: () => choose(lesion) };
  }));
}

export function drawLabels(classes, { cells, result }, choose) {
  const current = result ? result.label : cells.label ?? cells.predicted;
  drawItems(classes.map((name, place) => ({
    name: `${place + 1}. ${name}`,
    detail: `${(100 * cells[`p_${name}`]).toFixed(0)}%`,
    current: name === current,
    choose: () => choose(name),
  })));
}

export function fillChoices(select, names) {
  select.replaceChildren(...names.map((name, place) => new Option(name, place)));
  select.hidden = names.length < 2;
}
