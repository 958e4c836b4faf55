// The lanes on a canvas. A frame costs one pass over the spans in view, and a few boxes for each pixel at most.

const RULER_HEIGHT = 24;
const LEAST_WIDTH = 280;
const SHARE_PIXELS = 4;
const OPS_PER_SHARE = 6;
const LEAST_PIXELS_PER_OP = 3;
const FOREIGN = "#a8a8a8";
const PATH_COLOUR = "#c4000a";
const FONT = "12px system-ui, sans-serif";
// For each state: its colour, and the strokes of its hatching in a cell of 6 x 6.
const STATE_LOOKS = [
  ["#3b4f63"],
  ["#d55e00", "M0 6L6 0M-1 1L1 -1M5 7L7 5"],
  ["#009e73", "M0 0L6 6M5 -1L7 1M-1 5L1 7"],
  ["#cc79a7", "M0 6L6 0M0 0L6 6"],
  ["#a0a0a0", "M2.5 0V6"],
  ["#6b6b6b", "M2 3H4"],
  ["#e4e4e4"],
];

function sized(canvas, width, height) {
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: FONT, textBaseline: "middle" });
}

function stateFill([colour, strokes]) {
  if (!strokes) return colour;
  const cell = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const pen = Object.assign(cell.getContext("2d"), { fillStyle: `${colour}22`, strokeStyle: colour });
  pen.fillRect(0, 0, 6, 6);
  pen.stroke(new Path2D(strokes));
  return pen.createPattern(cell, "repeat");
}

class Timeline {
  constructor(run) {
    this.run = run;
    this.fills = STATE_LOOKS.map(stateFill);
    [this.from, this.to] = run.window;
    this.now = this.from;
    this.showsPath = false;
    this.pointedOp = -1;
    this.pending = false;
  }

  show(cores) {
    const many = cores.length > 1;
    this.laneHeight = many ? 14 : 48;
    this.lanes = cores.flatMap((core) =>
      core.lanes.map(({ pipe, spans }) => {
        return { core, pipe, spans, name: (many ? `core ${core.number}  ` : "") + this.run.pipes[pipe] };
      }),
    );
    this.laneNumbers = new Map(this.lanes.map((lane, at) => [`${lane.core.number} ${lane.pipe}`, at]));
    this.redraw();
  }

  x(time) {
    return this.left + ((time - this.from) / (this.to - this.from)) * (this.width - this.left);
  }

  timeAt(x) {
    return this.from + ((x - this.left) / (this.width - this.left)) * (this.to - this.from);
  }

  laneAt(y) {
    return this.lanes[Math.floor(y / this.laneHeight)];
  }

  look(from, length) {
    const [first, last] = this.run.window;
    this.from = clamp(from, first, last - length);
    this.to = this.from + length;
    this.redraw();
  }

  zoom(factor, around) {
    const [first, last] = this.run.window;
    const length = Math.min(Math.max((this.to - this.from) * factor, 8), last - first);
    this.look(around - ((around - this.from) * length) / (this.to - this.from), length);
  }

  redraw() {
    if (this.pending) return;
    this.pending = true;
    requestAnimationFrame(() => {
      this.pending = false;
      this.draw();
    });
  }

  draw() {
    const [frame, canvas] = [byId("lanes"), byId("timeline")];
    // The canvas is only as tall as the frame and stays in it; the spacer gives the frame its length.
    const whole = this.lanes.length * this.laneHeight;
    const height = Math.min(whole, Math.floor(innerHeight * 0.6));
    frame.style.height = `${height}px`;
    byId("spacer").style.height = `${whole - height}px`;
    this.width = Math.max(frame.clientWidth, LEAST_WIDTH);
    const pen = sized(canvas, this.width, height);
    this.left = Math.min(Math.max(...this.lanes.map(({ name }) => pen.measureText(name).width)) + 14, 200);
    pen.translate(0, -frame.scrollTop);

    const first = Math.floor(frame.scrollTop / this.laneHeight);
    const inView = this.lanes.slice(first, first + Math.ceil(height / this.laneHeight) + 1);
    Object.assign(pen, { textAlign: "right", fillStyle: "#222" });
    inView.forEach(({ name }, at) => pen.fillText(name, this.left - 8, (first + at + 0.5) * this.laneHeight));
    pen.beginPath();
    pen.rect(this.left, 0, this.width, whole);
    pen.clip();
    pen.textAlign = "center";
    inView.forEach((lane, at) => this.drawLane(pen, lane, (first + at) * this.laneHeight));
    if (this.showsPath) this.drawPath(pen, whole);
    if (this.pointedOp >= 0) this.drawWait(pen, this.pointedOp);
    pen.fillStyle = "black";
    pen.fillRect(clamp(this.x(this.now), -9, this.width + 9) - 0.75, 0, 1.5, whole);
    this.drawRuler();
    byId("range").value = `${this.run.us(this.from)} to ${this.run.us(this.to)}`;
  }

  drawLane(pen, lane, top) {
    const { since, until, state } = this.run.columns;
    const first = firstWhere(...lane.spans, (at) => until[at] > this.from);
    const last = firstWhere(first, lane.spans[1], (at) => since[at] >= this.to);
    let ops = 0;
    for (let span = first; span < last; span++) ops += state[span] === WORKING;
    if (ops * LEAST_PIXELS_PER_OP > this.width - this.left) this.drawShares(pen, first, last, ops, top);
    else for (let span = first; span < last; span++) this.drawSpan(pen, lane, span, top);
  }

  drawShares(pen, first, last, ops, top) {
    const { since, until, state } = this.run.columns;
    // Thin lanes come in numbers, so their steps are wider to keep a frame cheap.
    const pixels = this.laneHeight > 20 ? SHARE_PIXELS : 3 * SHARE_PIXELS;
    const count = Math.ceil(Math.min((this.width - this.left) / pixels, ops / OPS_PER_SHARE));
    const [states, scale] = [this.fills.length, count / (this.to - this.from)];
    const shares = new Float64Array(count * states);
    for (let span = first; span < last; span++) {
      const from = Math.max((since[span] - this.from) * scale, 0);
      const to = Math.min((until[span] - this.from) * scale, count);
      for (let bin = Math.floor(from); bin < to; bin++) {
        shares[bin * states + state[span]] += Math.min(to, bin + 1) - Math.max(from, bin);
      }
    }
    const edge = (bin) => Math.round(this.left + (bin * (this.width - this.left)) / count);
    const levels = new Float64Array(count).fill(top + this.laneHeight * 0.9);
    this.fills.forEach((fill, each) => {
      pen.fillStyle = fill;
      for (let bin = 0; bin < count; bin++) {
        const height = shares[bin * states + each] * this.laneHeight * 0.8;
        levels[bin] -= height;
        if (height) pen.fillRect(edge(bin), levels[bin], edge(bin + 1) - edge(bin), height);
      }
    });
  }

  drawSpan(pen, lane, span, top) {
    const { columns, slotColours, reasons } = this.run;
    const [op, state, tall] = [columns.op[span], columns.state[span], this.laneHeight];
    const left = Math.max(this.x(columns.since[span]), this.left);
    const width = Math.min(this.x(columns.until[span]), this.width) - left;
    const fitting = (...texts) => tall > 20 && width > 12 && texts.find((text) => pen.measureText(text).width + 6 < width);
    if (state !== WORKING) {
      pen.fillStyle = this.fills[state];
      pen.fillRect(left, top + tall * 0.3, width, tall * 0.4);
      const label = op >= 0 && this.run.semaphoreStates.includes(state) && fitting(` until ${reasons[columns.reason[op]]} `);
      if (label) {
        const backing = pen.measureText(label).width;
        pen.fillStyle = "white";
        pen.fillRect(left + (width - backing) / 2, top + tall / 2 - 7, backing, 14);
        pen.fillStyle = "#222";
        pen.fillText(label, left + width / 2, top + tall / 2);
      }
      return;
    }
    const isOwn = op >= 0 && columns.core[op] === lane.core.number;
    const colour = isOwn ? columns.slot[op] % slotColours.length : -1;
    pen.fillStyle = slotColours[colour] ?? FOREIGN;
    pen.fillRect(left, top + tall * 0.14, Math.max(width - (width > 3), 0.5), tall * 0.72);
    if (!isOwn) return;
    pen.fillStyle = "#222";
    pen.fillRect(left + width, top + tall * 0.9, Math.min(this.x(columns.end[op]), this.width) - left - width, 1);
    const { kind, label, subject, axes } = this.run.template(op);
    const short = kind === "mma" || kind === "vector" ? label : subject;
    const text = width > 12 && fitting(this.run.name(op), axes.includes("k") ? `${short} k=${columns.k0[op]}` : label, short);
    pen.fillStyle = colour ? "black" : "white";
    if (text) pen.fillText(text, left + width / 2, top + tall / 2);
  }

  // The height of an op's lane, or NaN if that is not shown.
  middleOf(op) {
    const lane = this.laneNumbers.get(`${this.run.columns.core[op]} ${this.run.template(op).pipe}`);
    return (lane + 0.5) * this.laneHeight;
  }

  drawPath(pen, whole) {
    const { critical, critical_since, critical_until } = this.run.columns;
    pen.fillStyle = "#ffffff99";
    pen.fillRect(0, 0, this.width, whole);
    pen.fillStyle = PATH_COLOUR;
    const first = Math.max(firstWhere(0, critical.length, (at) => critical_until[at] > this.from) - 1, 0);
    const last = firstWhere(first, critical.length, (at) => critical_since[at] > this.to);
    const isSparse = (last - first) * LEAST_PIXELS_PER_OP < this.width;
    const drawnTo = new Map();
    let before = NaN;
    for (let step = first; step < last; step++) {
      const y = this.middleOf(critical[step]);
      const [left, right] = [critical_since, critical_until].map((times) => clamp(this.x(times[step]), 0, this.width));
      if (y && right > (drawnTo.get(y) ?? 0)) {
        pen.fillRect(left, y + this.laneHeight * 0.2, Math.max(right - left, 1), 4);
        drawnTo.set(y, Math.max(right, left + 1));
      }
      if (isSparse && y && before) pen.fillRect(left - 0.5, before + this.laneHeight * 0.2 + 2, 1, y - before);
      before = y;
    }
  }

  // Frames an op, and joins it to the one that it waited for.
  drawWait(pen, op) {
    const { start, end, waited_for } = this.run.columns;
    const x = (time) => clamp(this.x(time), -9, this.width + 9);
    Object.assign(pen, { strokeStyle: "black", lineWidth: 1.5 });
    const frame = (each) => {
      const top = this.middleOf(each) - this.laneHeight * 0.38;
      pen.strokeRect(x(start[each]), top, x(end[each]) - x(start[each]), this.laneHeight * 0.76);
    };
    frame(op);
    const giver = waited_for[op];
    if (giver < 0) return;
    pen.setLineDash([4, 3]);
    frame(giver);
    pen.beginPath();
    pen.moveTo(x(end[giver]), this.middleOf(giver));
    pen.lineTo(x(start[op]), this.middleOf(op));
    pen.stroke();
  }

  drawRuler() {
    const pen = Object.assign(sized(byId("ruler"), this.width, RULER_HEIGHT), { fillStyle: "#666" });
    const clock = this.run.clockMhz;
    const least = (((this.to - this.from) / clock) * 100) / (this.width - this.left);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
    for (let count = Math.ceil(this.from / clock / step); count * step * clock <= this.to; count++) {
      const [x, label] = [this.x(count * step * clock), `${grouped(count * step, 6)} \u00b5s`];
      pen.fillRect(x, 6, 1, RULER_HEIGHT);
      if (x + pen.measureText(label).width + 4 < this.width) pen.fillText(label, x + 4, 12);
    }
    pen.fillRect(this.left, RULER_HEIGHT - 1, this.width, 1);
  }

  drawLegend() {
    const { columns, slotColours, states } = this.run;
    const slots = columns.slot.reduce((most, slot) => Math.max(most, slot), 0) + 1;
    const seen = new Set(this.run.cores.flatMap(({ lanes }) => lanes.flatMap(({ spans }) => [...new Set(columns.state.subarray(...spans))])));
    const more = (slot) => (slot + slotColours.length < slots ? `, ${slot + slotColours.length}, ...` : "");
    const entries = [
      ...slotColours.slice(0, slots).map((colour, slot) => [`slot ${slot}${more(slot)}`, colour]),
      ...(this.run.sharesPipes ? [["another core's op", FOREIGN]] : []),
      ["latency", "#222", 1],
      ...states.map((name, state) => [name, this.fills[state]]).filter((_, state) => seen.has(state)),
    ];
    for (const [name, fill, height = 12] of entries) {
      const swatch = element("canvas");
      Object.assign(sized(swatch, 20, 12), { fillStyle: fill }).fillRect(0, (12 - height) >> 1, 20, height);
      byId("legend").append(element("span", "", swatch, name));
    }
  }
}
