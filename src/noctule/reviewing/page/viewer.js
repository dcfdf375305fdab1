// The four panes, and what the mouse does in them.

import { $ } from "./lists.js";
import { Pane } from "./pane.js";
import { cut } from "./server.js";

const CLOSE_UP_MM = 36;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewer {
  // `edit` is called with an action that the mouse made, `choose` with a lesion that it hit.
  constructor(view, { edit, choose, changed }) {
    Object.assign(this, { view, edit, choose, changed, turn: 0, latest: 0 });
    this.all = [...document.querySelectorAll("canvas")].map((canvas) => new Pane(canvas));
    this.panes = [];
    for (const pane of this.all) this.listen(pane);
    new ResizeObserver(() => this.draw()).observe($("whole"));
  }

  get image() { return this.view.scan.scans[this.view.sequence]; }

  // Show a scan or another of its sequences. The place is kept if they share their grid.
  open(closeUps, keepPlace) {
    const { image, view } = this;
    this.panes = this.all.slice(0, closeUps ? 1 + image.planes.length : 1);
    view.window = [...image.window];
    if (keepPlace) return this.panes.forEach((pane) => { pane.image = image; });
    this.turn %= image.planes.length;
    this.panes[0].aim(image, this.turn, null, null);
    this.focus(image.shape.map((side) => side >> 1), 0);
  }

  close() {
    this.latest++;
    this.panes = [];
    for (const pane of this.all) { pane.cut = null; pane.draw(this.view); }
  }

  focus(place, extent) {
    const { image } = this, [whole, ...others] = this.panes;
    this.view.cursor = [...place];
    const span = Math.max(CLOSE_UP_MM, 24 * Math.min(...image.spacing), 2 * extent);
    others.forEach((pane, plane) => pane.aim(image, plane, place, span));
    if (whole.zoom > 1) whole.centre = [...place];
  }

  nextPlane() {
    this.turn = (this.turn + 1) % this.image.planes.length;
    this.panes[0].aim(this.image, this.turn, null, null);
  }

  scroll(steps, pane = this.panes[0]) {
    const { cursor } = this.view, { axis } = pane;
    cursor[axis] = clamp(cursor[axis] + (pane.plane.flipped[0] ? -steps : steps), 0, this.image.shape[axis] - 1);
  }

  zoom(factor, panes = this.panes) {
    for (const pane of panes) {
      if (pane.zoom === 1 && !pane.span) pane.centre = [...this.view.cursor];
      pane.zoom = clamp(pane.zoom * factor, pane.span ? 0.2 : 1, 40);
      if (pane.zoom === 1 && !pane.span) pane.aim(this.image, pane.planeIndex, null, null);
    }
  }

  // Fetch what is missing, and draw all panes together.
  async refresh() {
    const { scan, sequence, cursor, projection } = this.view, ticket = ++this.latest, { panes } = this;
    const cuts = await Promise.all(panes.map((pane) => cut(scan, sequence, pane.planeIndex, cursor[pane.axis], projection)));
    if (ticket !== this.latest) return;
    panes.forEach((pane, place) => { pane.cut = cuts[place]; });
    this.draw();
  }

  draw() {
    const { view } = this;
    if (!this.panes.length) return;
    view.radius = $("brush").value * Math.min(...this.panes[0].plane.axes.slice(1).map((axis) => this.image.spacing[axis])) / 2;
    for (const pane of this.panes) pane.draw(view);
    [$("level").value, $("width").value] = view.window.map((value) => Number(value.toPrecision(4)));
  }

  listen(pane) {
    const { canvas } = pane, { view } = this;
    const on = (name, handle) => canvas.addEventListener(name, (event) => pane.cut && handle(event), { passive: false });
    const isDrawing = () => view.tool === "b" || view.tool === "e";
    const add = (event) => this.edit({ do: "add", points: [pane.toPlace(event)], kind: view.kind });
    let drag = null, wheel = 0;

    on("contextmenu", (event) => event.preventDefault());
    on("dblclick", (event) => view.tool === "v" && view.hasMasks && add(event));
    on("wheel", (event) => {
      event.preventDefault();
      // A touchpad sends many small steps, and a mouse a few large ones.
      wheel += clamp(event.deltaY / (event.deltaMode ? 1 : 40), -1, 1);
      if (event.ctrlKey || this.image.planes.length === 1) this.zoom(1.2 ** -wheel, [pane]);
      else if (Math.abs(wheel) >= 1) this.scroll(-Math.sign(wheel), pane);
      else return;
      wheel = 0;
      this.changed();
    });
    on("pointerdown", (event) => {
      const place = pane.toPlace(event), pixel = pane.pixel(place);
      canvas.setPointerCapture(event.pointerId);
      if (event.button === 2) drag = "window";
      else if (event.button === 1 || event.shiftKey) drag = "pan";
      else if (isDrawing()) view.stroke = { pane, points: [place], kind: view.tool === "b" ? view.kind : 0 };
      else if (view.tool === "c") add(event);
      else if (pixel >= 0) {
        view.cursor = place.map(Math.round);
        // The pane under the mouse stays still, so that a second click hits the same voxel.
        for (const other of this.panes.slice(1)) if (other !== pane) other.centre = [...view.cursor];
        this.choose(view.lesions[pane.cut.owners[pixel] - 1]);
      }
      this.draw();
    });
    on("pointermove", (event) => {
      const place = pane.toPlace(event), pixel = pane.pixel(place), value = pane.cut.values[pixel * pane.cut.channels];
      $("voxel").textContent = pixel < 0 ? "" : `Voxel ${place.map(Math.round).join(", ")}: ${Number(value.toPrecision(5))}`;
      view.hover = isDrawing() ? { pane, place } : null;
      view.stroke?.points.push(view.stroke.pane.toPlace(event));
      if (drag === "pan") pane.pan(event.movementX, event.movementY);
      if (drag === "window") {
        const [level, width] = view.window;
        view.window = [level + event.movementY * width / 300, width * Math.exp(event.movementX / 200)];
      }
      if (drag || view.hover) this.draw();
    });
    on("pointerleave", () => { view.hover = null; this.draw(); });
    for (const name of ["pointerup", "pointercancel"]) on(name, () => {
      const { stroke } = view;
      drag = view.stroke = null;
      if (!stroke) return;
      const points = stroke.points.map((place) => place.with(pane.axis, stroke.points[0][pane.axis]));
      this.edit({ do: "stroke", points, kind: stroke.kind, axis: pane.axis, radius: view.radius });
    });
  }
}
