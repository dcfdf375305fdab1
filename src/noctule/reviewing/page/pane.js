// One canvas that shows a slice. A place is [i, j, k] in the file's array, whole at a voxel's centre.

const COLOURS = { open: "#ffb340", accepted: "#4cd88a", rejected: "#ff6b6b", unsure: "#b79bff" };
const CLASS_COLOURS = ["#58c4ff", "#ffe14d", "#ff7de9", "#7dffb0", "#d59bff", "#ff9d4d"];
export const classColour = (kind) => CLASS_COLOURS[(kind - 1) % CLASS_COLOURS.length];
const REGION = { decision: "open", extent: [Infinity, Infinity, Infinity] }; // of a case with a label
const SMALL = 8, RING = 12; // in screen pixels

export class Pane {
  constructor(canvas) {
    this.canvas = canvas;
    this.cut = null;
  }

  // `span` is the width in mm that must fit, or null for the whole slice.
  aim(image, plane, centre, span) {
    Object.assign(this, { image, plane: image.planes[plane], planeIndex: plane, span, zoom: 1 });
    this.centre = centre ? [...centre] : image.shape.map((side) => (side - 1) / 2);
  }

  get axis() { return this.plane.axes[0]; }

  // Screen pixels for each mm.
  get scale() {
    const { clientWidth, clientHeight } = this.canvas, { shape, spacing } = this.image;
    const [, height, width] = this.plane.axes.map((axis) => this.span ?? shape[axis] * spacing[axis]);
    return this.zoom * Math.min(clientWidth / width, clientHeight / height);
  }

  // The screen pixels by which one voxel moves down (1) or to the right (2).
  step(direction) {
    const size = this.scale * this.image.spacing[this.plane.axes[direction]];
    return this.plane.flipped[direction] ? -size : size;
  }

  toScreen(place) {
    const [, row, column] = this.plane.axes;
    return [
      this.canvas.clientWidth / 2 + (place[column] - this.centre[column]) * this.step(2),
      this.canvas.clientHeight / 2 + (place[row] - this.centre[row]) * this.step(1),
    ];
  }

  toPlace(event) {
    const [across, row, column] = this.plane.axes, box = this.canvas.getBoundingClientRect(), place = [];
    place[across] = this.cut.index;
    place[column] = this.centre[column] + (event.clientX - box.left - this.canvas.clientWidth / 2) / this.step(2);
    place[row] = this.centre[row] + (event.clientY - box.top - this.canvas.clientHeight / 2) / this.step(1);
    return place;
  }

  // The index of a place's pixel in the slice, or -1 outside it.
  pixel(place) {
    const [y, x] = [1, 2].map((direction) => {
      const axis = this.plane.axes[direction], at = Math.round(place[axis]);
      return this.plane.flipped[direction] ? this.image.shape[axis] - 1 - at : at;
    });
    return x >= 0 && x < this.cut.width && y >= 0 && y < this.cut.height ? y * this.cut.width + x : -1;
  }

  pan(right, down) {
    this.centre[this.plane.axes[2]] -= right / this.step(2);
    this.centre[this.plane.axes[1]] -= down / this.step(1);
  }

  draw(view) {
    const { canvas, cut } = this, ratio = devicePixelRatio;
    [canvas.width, canvas.height] = [canvas.clientWidth * ratio, canvas.clientHeight * ratio];
    if (!cut || !canvas.clientWidth) return;
    const context = canvas.getContext("2d");
    context.scale(ratio, ratio);
    const size = [Math.abs(this.step(2)), Math.abs(this.step(1))];
    const ends = [this.toScreen([-0.5, -0.5, -0.5]), this.toScreen(this.image.shape.map((side) => side - 0.5))];
    const corner = [0, 1].map((direction) => Math.min(ends[0][direction], ends[1][direction]));
    context.imageSmoothingQuality = "high";
    context.drawImage(windowed(cut, view.window), ...corner, cut.width * size[0], cut.height * size[1]);
    if (view.outline) this.drawLesions(context, view, corner, size);
    this.drawStroke(context, view);
    this.drawText(context, view);
  }

  // Lines run outside a lesion's pixels. One that is small on the screen gets a ring instead.
  drawLesions(context, view, [left, top], [wide, tall]) {
    const { width, height, owners, classes, index } = this.cut;
    const across = (lesion) => this.scale * Math.max(...this.plane.axes.slice(1).map((axis) => lesion.extent[axis]));
    const isSmall = (lesion) => across(lesion) < SMALL;
    const style = (lesion, kind) => {
      const byClass = view.byClass && kind && lesion.decision !== "rejected";
      context.globalAlpha = lesion.decision === "rejected" ? 0.5 : 1;
      context.fillStyle = context.strokeStyle = byClass ? classColour(kind) : COLOURS[lesion.decision];
    };
    this.cut.marked ??= owners.reduce((found, owner, at) => (owner && found.push(at), found), []);
    const firsts = new Map(); // each lesion's topmost pixel
    for (const at of this.cut.marked) {
      const lesion = view.lesions[owners[at] - 1] ?? REGION;
      if (!firsts.has(lesion)) firsts.set(lesion, at);
      if (isSmall(lesion)) continue;
      const column = at % width, row = (at - column) / width, x = left + column * wide, y = top + row * tall;
      const ends = (other, inside) => !inside || owners[other] !== owners[at] || classes[other] < classes[at];
      const thick = lesion === view.selected ? 2 : 1;
      const lines = [
        ends(at - 1, column > 0) && [x - thick, y, thick, tall],
        ends(at + 1, column < width - 1) && [x + wide, y, thick, tall],
        ends(at - width, row > 0) && [x, y - thick, wide, thick],
        ends(at + width, row < height - 1) && [x, y + tall, wide, thick],
      ].filter(Boolean);
      if (lines.length) style(lesion, classes[at]);
      for (const line of lines) context.fillRect(...line);
    }
    for (const lesion of view.listed) {
      const isHere = lesion.voxels ? firsts.has(lesion) : lesion.point[this.axis] === index;
      const isChosen = lesion === view.selected;
      if (!isHere) continue;
      style(lesion);
      if (view.byClass && !isSmall(lesion)) this.drawDecision(context, lesion, firsts.get(lesion), [left, top], [wide, tall]);
      if (!(isSmall(lesion) || (isChosen && !this.span && across(lesion) < 3 * RING))) continue;
      context.lineWidth = isChosen ? 2 : 1;
      context.setLineDash(lesion.voxels ? [] : [3, 3]);
      context.beginPath();
      context.arc(...this.toScreen(lesion.point), RING + (across(lesion) || 2 * this.scale), 0, 2 * Math.PI);
      context.stroke();
    }
    context.setLineDash([]);
    context.globalAlpha = 1;
  }

  // An outline in its classes' colours cannot show the decision too, so a word above it does.
  drawDecision(context, { decision }, at, [left, top], [wide, tall]) {
    const column = at % this.cut.width, row = (at - column) / this.cut.width;
    const x = left + column * wide, y = top + row * tall - RING - 12, colour = context.fillStyle;
    Object.assign(context, { font: "bold 11px system-ui", fillStyle: "#000" });
    context.fillRect(x - 3, y - 11, context.measureText(decision).width + 6, 15);
    context.fillStyle = colour;
    context.fillText(decision, x, y);
  }

  drawStroke(context, { stroke, hover, radius }) {
    context.lineCap = context.lineJoin = "round";
    if (stroke?.pane === this) {
      context.strokeStyle = stroke.kind ? "#ffffff60" : "#ff6b6b60";
      context.lineWidth = 2 * radius * this.scale;
      context.beginPath();
      for (const place of [stroke.points[0], ...stroke.points]) context.lineTo(...this.toScreen(place));
      context.stroke();
    } else if (hover?.pane === this) {
      context.strokeStyle = "#fff";
      context.lineWidth = 1;
      context.beginPath();
      context.arc(...this.toScreen(hover.place), radius * this.scale, 0, 2 * Math.PI);
      context.stroke();
    }
  }

  drawText(context, view) {
    const { clientWidth: width, clientHeight: height } = this.canvas, slices = this.image.shape[this.axis];
    Object.assign(context, { font: "12px system-ui", fillStyle: "#9fd0f5", shadowColor: "#000", shadowBlur: 3, textBaseline: "middle" });
    const slice = slices > 1 ? ` ${"ijk"[this.axis]} = ${this.cut.index}` : "";
    context.fillText(`${this.plane.name}${slice} ${{ none: "", min: "MinIP", max: "MIP" }[view.projection]}`, 6, 12);
    Object.assign(context, { font: "bold 13px system-ui", textAlign: "center" });
    const places = [[width / 2, 12], [width / 2, height - 10], [10, height / 2], [width - 10, height / 2]];
    [...this.plane.sides].forEach((letter, side) => context.fillText(letter, ...places[side]));
  }
}

// The slice as a picture in this window. The last one is kept, since most redraws only move it.
function windowed(cut, [level, width]) {
  if (cut.window !== `${level} ${width}`) {
    const { values, channels } = cut, picture = new ImageData(cut.width, cut.height);
    const low = level - width / 2, gain = 255 / width, stride = channels > 1 ? 1 : 0;
    for (let from = 0, to = 0; from < values.length; from += channels, to += 4) {
      for (let channel = 0; channel < 3; channel++) picture.data[to + channel] = (values[from + channel * stride] - low) * gain;
      picture.data[to + 3] = 255;
    }
    cut.picture = new OffscreenCanvas(cut.width, cut.height);
    cut.picture.getContext("2d").putImageData(picture, 0, 0);
    cut.window = `${level} ${width}`;
  }
  return cut.picture;
}
