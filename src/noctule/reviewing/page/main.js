// The state of the page, and what each key does. The page moves on only after a step is saved.

import { $, drawLabels, drawLegend, drawLesions, drawWorklist, fillChoices, reveal, shortPath } from "./lists.js";
import { get, post } from "./server.js";
import { Viewer } from "./viewer.js";

const view = {
  scan: null, number: -1, chosen: -1, sequence: 0, kind: 1,
  tool: "v", outline: true, lower: false, projection: "none",
  get lesions() { return this.scan?.lesions ?? []; },
  get selected() { return this.lesions[this.chosen]; },
  get listed() { return this.lesions.filter((each) => this.lower || each.origin !== "lower" || each.decision !== "open"); },
};
const history = []; // the scan of each step that this tab took, so that undo can go back to it
let run, queue = Promise.resolve(), waiting = 0, failures = 0;

// Steps run one after another. After a failure, those that were typed ahead are dropped.
function step(work) {
  const before = failures;
  document.body.ariaBusy = ++waiting > 0;
  queue = queue.then(async () => {
    if (before !== failures) return;
    await work();
    await draw();
  }).catch(async (error) => {
    failures++;
    if (error.outOfDate) await load().then(() => open(view.number)).catch(() => {});
    await draw().catch(() => {});
    say(error.message);
    $("saved").textContent = "";
  }).finally(() => { document.body.ariaBusy = --waiting > 0; });
}

function say(message) {
  Object.assign($("message"), { textContent: message, hidden: !message });
}

const viewer = new Viewer(view, {
  edit: (action, drawnOn = view.number) => step(async () => {
    if (drawnOn !== view.number) throw new Error("The page had moved on, so your last drawing was not saved.");
    const [number] = (await save(action)).changed;
    if (number) view.chosen = number - 1;
    if (action.do === "add") choose(view.selected);
  }),
  choose: (lesion) => step(() => { if (lesion) view.chosen = view.lesions.indexOf(lesion); }),
  changed: () => viewer.refresh().catch((error) => say(error.message)),
});

async function load() {
  run = await get("worklist");
  Object.assign(view, { hasMasks: run.hasMasks, byClass: run.hasMasks && run.classes.length > 1 });
  document.body.classList.toggle("has-masks", run.hasMasks);
  document.title = `${run.title} · Noctule review`;
  $("title").textContent = run.title;
  $("command").textContent = run.command;
}

async function open(number) {
  Object.assign(view, { number, chosen: -1, sequence: 0 });
  reveal(place());
  say("");
  viewer.close();
  view.scan = null;
  view.scan = await get(`cases/${number}`);
  const { scans, hasHeat } = view.scan;
  relist();
  fillChoices($("sequence"), scans.map((each) => each.name));
  document.body.classList.toggle("has-volume", scans[0].planes.length > 1);
  viewer.open(run.hasMasks, false);
  choose(view.listed.find(isOpen) ?? view.listed[0]);
  $("heat").hidden = true;
  $("heat-note").textContent = hasHeat ? "Drawing the heat map..." : "This run has no heat maps.";
  if (hasHeat) $("heat").src = `cases/${number}/heat`;
}

function relist() {
  const { status, summary, unsure } = view.scan;
  Object.assign(run.cases[place()], { status, summary, unsure });
}

const place = () => run.cases.findIndex((each) => each.number === view.number);
const isOpen = (lesion) => lesion.decision === "open" && (lesion.voxels > 0 || lesion.origin === "lower");
const countLeft = () => view.lesions.filter((each) => isOpen(each) && each.voxels).length;

function choose(lesion) {
  if (!lesion) return;
  view.chosen = view.lesions.indexOf(lesion);
  viewer.focus(lesion.point, Math.max(...lesion.extent));
}

async function save(action) {
  if (!view.scan) throw new Error("This scan cannot be shown. Choose another one.");
  $("saved").textContent = "Saving...";
  const saved = await post(view.scan, { lesion: view.chosen + 1, sequence: view.sequence, ...action });
  Object.assign(view.scan, saved);
  relist();
  if (action.do !== "undo") history.push(view.number);
  $("saved").textContent = "Saved";
  say(saved.note);
  return saved;
}

// The items after this place, and then those before it.
const onwards = (items, from) => [...items.slice(from + 1), ...items.slice(0, Math.max(from, 0))];

async function decide(decision) {
  if (!run.hasMasks) return decision === "rejected" || finish(decision === "unsure" ? null : proposed());
  await save({ do: "decide", decision, kind: view.kind });
  choose(onwards(view.listed, view.listed.indexOf(view.selected)).find(isOpen));
}

const proposed = () => view.scan?.result?.label ?? view.scan?.cells.label ?? view.scan?.cells.predicted;

async function finish(label, keep = false) {
  const { note } = keep && view.scan?.result ? {} : await save({ do: "finish", label });
  const next = onwards(run.cases, place()).find((each) => each.status !== "finished");
  if (next) await open(next.number);
  if (note) say(note);
}

async function undo() {
  const number = history.at(-1) ?? view.number;
  if (number !== view.number) await open(number);
  const [changed] = (await save({ do: "undo" })).changed;
  history.pop();
  if (changed - 1 !== view.chosen) choose(view.lesions[changed - 1]);
  if (!view.selected) choose(view.listed.at(-1));
}

function showSequence(sequence) {
  view.sequence = sequence;
  document.body.classList.toggle("has-volume", viewer.image.planes.length > 1);
  viewer.open(run.hasMasks, run.hasMasks);
}

const moveScan = (by) => open((run.cases[place() + by] ?? run.cases[place()]).number);
const moveLesion = (by) => run.hasMasks ? choose(view.listed[view.listed.indexOf(view.selected) + by]) : moveScan(by);
const tool = (name) => () => { if (run.hasMasks) view.tool = name; };
const brush = (by) => () => { $("brush").stepUp(by); };
const digit = (number) => () => {
  if (number > run.classes.length) return;
  if (run.hasMasks) view.kind = number;
  else return finish(run.classes[number - 1]);
};

const DECISIONS = {
  a: () => decide("accepted"), r: () => decide("rejected"), u: () => decide("unsure"),
  A: () => countLeft() && save({ do: "decide-rest" }),
  R: () => countLeft() && save({ do: "decide-rest", decision: "rejected" }),
  Enter: () => finish(run.hasMasks ? null : proposed(), true),
  z: undo,
  ...Object.fromEntries([1, 2, 3, 4, 5, 6, 7, 8, 9].map((number) => [number, digit(number)])),
};
const VIEWS = {
  ArrowLeft: () => moveLesion(-1), ArrowRight: () => moveLesion(1),
  ArrowUp: () => viewer.scroll(1), ArrowDown: () => viewer.scroll(-1),
  "+": () => viewer.zoom(1.25), "=": () => viewer.zoom(1.25), "-": () => viewer.zoom(0.8),
  0: () => { viewer.open(run.hasMasks, false); choose(view.selected); },
  v: tool("v"), c: tool("c"), b: tool("b"), e: tool("e"), "[": brush(-1), "]": brush(1),
  o: () => { view.outline = !view.outline; },
  l: () => {
    view.lower = !view.lower;
    if (!view.listed.includes(view.selected)) view.chosen = -1;
    if (!view.selected || !countLeft()) choose(view.listed.find(isOpen));
  },
  m: () => { view.projection = { none: "min", min: "max", max: "none" }[view.projection]; },
  p: () => viewer.nextPlane(),
  s: () => showSequence((view.sequence + 1) % view.scan.scans.length),
};
const ANYWHERE = { PageUp: () => moveScan(-1), PageDown: () => moveScan(1), "?": () => $("help").showModal(), ...DECISIONS };

function press(key) {
  step(() => key in ANYWHERE ? ANYWHERE[key]() : view.scan && VIEWS[key]());
}

function about() {
  const { patient, cells, result } = view.scan, who = patient ? `Patient ${patient}. ` : "";
  if (!run.hasMasks) {
    const given = "label" in cells ? `Your sheet says ${cells.label}. ` : "";
    const strange = cells.unfamiliar ? " This scan is unlike anything in training." : "";
    return `${who}${given}The model says ${cells.predicted}.${strange}`;
  }
  if (result) return `${who}Finished with ${view.scan.summary}${result.lesion_volume_mm3 === "" ? "" : `, ${result.lesion_volume_mm3} mm³`}.`;
  return who + (countLeft() ? `${countLeft()} left to decide.` : "Look for missed lesions, and then finish.");
}

async function draw() {
  drawWorklist(run.cases, view.number, openFromList);
  const { path } = run.cases[place()];
  Object.assign($("path"), { textContent: shortPath(path, 60), title: path });
  $("about").textContent = view.scan ? about() : "";
  if (!view.scan) return $("items").replaceChildren();
  if (run.hasMasks) drawLesions(view, (lesion) => step(() => choose(lesion)));
  else drawLabels(run.classes, view.scan, (label) => step(() => finish(label)));
  const pressed = { v: false, c: false, b: false, e: false, [view.tool]: true, o: view.outline, l: view.lower, m: view.projection !== "none" };
  for (const [key, isOn] of Object.entries(pressed)) document.querySelector(`[data-key=${key}]`).ariaPressed = isOn;
  $("confirm").textContent = `Confirm ${proposed()}`;
  $("about").classList.toggle("open", Boolean(view.scan.cells.unfamiliar));
  $("projection").textContent = view.projection === "max" ? "MIP" : "MinIP";
  $("finish").classList.toggle("ready", !countLeft() && !view.scan.result);
  $("sequence").value = view.sequence;
  if (view.byClass) drawLegend(run.classes, view.kind, (kind) => step(digit(kind)));
  const isDone = run.cases.every((each) => each.status === "finished");
  const unmarked = viewer.image.planes[0].sides ? "" : "The file does not say which side is left.";
  $("note").textContent = isDone ? "All scans are finished. Press ? for the command that learns from them." : viewer.image.note || run.note || unmarked;
  await viewer.refresh();
}

const openFromList = (number) => step(() => open(number));

addEventListener("keydown", (event) => {
  const isUndo = (event.ctrlKey || event.metaKey) && event.key === "z";
  // Caps Lock must not turn one decision into all of them.
  const key = event.key.length > 1 || (event.shiftKey && event.key in DECISIONS) ? event.key : event.key.toLowerCase();
  if ($("help").open || event.target.matches("input[type=number]") || !(key in ANYWHERE || key in VIEWS)) return;
  if ((event.ctrlKey || event.metaKey || event.altKey) && !isUndo) return;
  event.preventDefault();
  // A key that is held down may scroll, but never decides on what nobody has seen.
  if (!event.repeat || !(key in DECISIONS || waiting)) press(key);
});
addEventListener("beforeunload", (event) => $("saved").textContent === "Saving..." && event.preventDefault());
addEventListener("resize", () => run && drawWorklist(run.cases, view.number, openFromList));
for (const button of document.querySelectorAll("[data-key]")) {
  button.onclick = (event) => {
    button.blur();
    // The second click of a double click would decide on what nobody has seen.
    if (event.detail < 2 || !(button.dataset.key in DECISIONS)) press(button.dataset.key);
  };
}
for (const control of document.querySelectorAll("header :is(input, select)")) control.addEventListener("change", () => control.blur());
$("worklist").onscroll = () => drawWorklist(run.cases, view.number, openFromList);
$("sequence").onchange = () => { const sequence = Number($("sequence").value); step(() => showSequence(sequence)); };
$("brush").oninput = () => viewer.draw();
$("level").onchange = $("width").onchange = () => {
  if ($("level").value && $("width").value > 0) view.window = [Number($("level").value), Number($("width").value)];
  viewer.draw();
};
$("heat").onload = () => { $("heat").hidden = false; $("heat-note").textContent = "What the model saw, and where its evidence lay."; };
$("heat").onerror = () => { $("heat-note").textContent = "The heat map could not be drawn."; };

step(async () => {
  await load();
  await open((run.cases.find((each) => each.status !== "finished") ?? run.cases[0]).number);
});
