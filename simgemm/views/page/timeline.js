// The lanes on a canvas. A frame costs one pass over the spans in view, and a few boxes for each pixel at most.

const RULER_HEIGHT = 24;
const LEAST_WIDTH = 200;
const LEAST_CYCLES_SHOWN = 8;
const BRACKET_HEIGHT = 18;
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
  ["#6a3d9a", "M2.5 0V6M0 2.5H6"],
  ["#a0a0a0", "M2.5 0V6"],
  ["#6b6b6b", "M2 3H4"],
  ["#e4e4e4"],
];

function sized(canvas, width, height) {
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const pixels = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
  if (canvas.width !== pixels.width || canvas.height !== pixels.height) Object.assign(canvas, pixels);
  const pen = canvas.getContext("2d");
  pen.reset();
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
  constructor() {
    Object.assign(this, { fills: STATE_LOOKS.map(stateFill), lanes: [], now: 0, pending: false });
    // The lane and op that are framed, and what to do once a frame is drawn.
    Object.assign(this, { pointed: null, drawn: () => {} });
  }

  // Some cores of a run, above the core of another run to compare with. A zoom is kept as far as it fits.
  show(run, cores, pinned) {
    const many = cores.length > 1;
    const lanesOf = (own, core, prefix) =>
      core.lanes.map(({ pipe, spans }) => ({ run: own, core, pipe, spans, name: prefix + own.pipes[pipe] }));
    const { isZoomed } = this;
    this.run = run;
    this.runs = pinned ? [run, pinned] : [run];
    this.lanes = cores.flatMap((core) => lanesOf(run, core, many ? `core ${core.number}  ` : ""));
    this.ownLanes = this.lanes.length;
    if (pinned) this.lanes.push(...lanesOf(pinned, pinned.cores[0], "pinned  "));
    this.laneNumbers = new Map(this.lanes.map((lane, at) => [`${lane.run === run} ${lane.core.number} ${lane.pipe}`, at]));
    this.laneHeight = many ? 14 : this.lanes.length > 6 ? 30 : this.lanes.length > 5 ? 40 : 48;
    this.extent = [run.window[0], Math.max(...this.runs.map(({ window }) => window[1]))];
    this.look(...(isZoomed ? [this.from, this.to - this.from] : [0, Infinity]));
    this.drawLegend();
  }

  get isZoomed() {
    return Boolean(this.extent) && (this.from > this.extent[0] || this.to < this.extent[1] * (1 - 1e-9));
  }

  forgetView() {
    this.now = 0;
    if (this.extent) this.look(0, Infinity);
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
    const [first, last] = this.extent;
    length = Math.min(length, last - first);
    this.from = clamp(from, first, Math.max(last - length, first));
    this.to = this.from + length;
    this.redraw();
  }

  zoom(factor, around) {
    const length = Math.max((this.to - this.from) * factor, LEAST_CYCLES_SHOWN / this.run.clockMhz);
    this.look(around - ((around - this.from) * length) / (this.to - this.from), length);
  }

  redraw() {
    if (this.pending || !this.run) return;
    this.pending = true;
    requestAnimationFrame(() => {
      this.pending = false;
      this.draw();
      this.drawn();
    });
  }

  draw() {
    const [frame, canvas] = [byId("lanes"), byId("timeline")];
    // The canvas is only as tall as the frame and stays in it; the spacer gives the frame its length.
    const whole = this.lanes.length * this.laneHeight;
    const height = Math.min(whole, Math.floor(Math.max(innerHeight * 0.6, 360)));
    frame.style.height = `${height}px`;
    byId("spacer").style.height = `${whole - height}px`;
    this.width = Math.max(frame.clientWidth, LEAST_WIDTH);
    const pen = sized(canvas, this.width, height);
    this.left = Math.min(Math.max(...this.lanes.map(({ name }) => pen.measureText(name).width)) + 14, 200, this.width / 3);
    pen.translate(0, -frame.scrollTop);

    const first = Math.floor(frame.scrollTop / this.laneHeight);
    const inView = this.lanes.slice(first, first + Math.ceil(height / this.laneHeight) + 1);
    Object.assign(pen, { textAlign: "right", fillStyle: "#222" });
    inView.forEach(({ name }, at) => pen.fillText(name, this.left - 8, (first + at + 0.5) * this.laneHeight, this.left - 8));
    pen.fillRect(0, this.ownLanes * this.laneHeight, this.width, 1);
    pen.beginPath();
    pen.rect(this.left, 0, this.width, whole);
    pen.clip();
    pen.textAlign = "center";
    const showsPath = byId("critical").checked;
    this.labels = [];
    inView.forEach((lane, at) => this.drawLane(pen, lane, (first + at) * this.laneHeight));
    if (showsPath) this.drawPath(pen, this.ownLanes * this.laneHeight);
    // Last, so that the path's veil does not fade them.
    for (const { text, x, y, ink, isBacked } of this.labels) {
      const width = isBacked ? pen.measureText(text).width : 0;
      pen.fillStyle = "white";
      pen.fillRect(x - width / 2, y - 7, width, 14);
      pen.fillStyle = showsPath && y < this.ownLanes * this.laneHeight ? "black" : ink;
      pen.fillText(text, x, y);
    }
    if (this.pointed) this.drawWait(pen, this.pointed);
    pen.fillStyle = "black";
    pen.fillRect(clamp(this.x(this.now), -9, this.width + 9) - 0.75, 0, 1.5, whole);
    this.drawRuler();
    byId("range").value = this.inCycles
      ? `cycles ${this.run.cycles(this.from)} to ${this.run.cycles(this.to)}`
      : `${inMicroseconds(this.from)} to ${inMicroseconds(this.to)}`;
  }

  get inCycles() {
    return byId("unit").value === "cycles";
  }

  drawLane(pen, lane, top) {
    const { since, until, state } = lane.run.columns;
    const first = firstWhere(...lane.spans, (at) => until[at] > this.from);
    const last = firstWhere(first, lane.spans[1], (at) => since[at] >= this.to);
    let ops = 0;
    for (let span = first; span < last; span++) ops += state[span] === WORKING;
    const pixels = first < last ? Math.min(this.x(until[last - 1]), this.width) - this.left : 0;
    if (ops > OPS_PER_SHARE && ops * LEAST_PIXELS_PER_OP > pixels) this.drawShares(pen, lane, first, last, ops, top);
    else for (let span = first; span < last; span++) this.drawSpan(pen, lane, span, top);
  }

  drawShares(pen, lane, first, last, ops, top) {
    const { since, until, state } = lane.run.columns;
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
    const { run } = lane;
    const { columns, slotColours, reasons } = run;
    const [op, state, tall] = [columns.op[span], columns.state[span], this.laneHeight];
    const left = Math.max(this.x(columns.since[span]), this.left);
    const width = Math.min(this.x(columns.until[span]), this.width) - left;
    const fitting = (...texts) => tall > 20 && width > 12 && texts.find((text) => pen.measureText(text).width + 6 < width);
    if (state !== WORKING) {
      pen.fillStyle = this.fills[state];
      pen.fillRect(left, top + tall * 0.3, width, tall * 0.4);
      const label = op >= 0 && run.semaphoreStates.includes(state) && fitting(` until ${reasons[columns.reason[op]]} `);
      if (label) this.labels.push({ text: label, x: left + width / 2, y: top + tall / 2, ink: "#222", isBacked: true });
      return;
    }
    const isOwn = op >= 0 && columns.core[op] === lane.core.number;
    const colour = isOwn ? columns.slot[op] % slotColours.length : -1;
    pen.fillStyle = slotColours[colour] ?? FOREIGN;
    pen.fillRect(left, top + tall * 0.14, Math.max(width - (width > 3), 0.5), tall * 0.72);
    if (!isOwn) return;
    pen.fillStyle = "#222";
    pen.fillRect(left + width, top + tall * 0.9, Math.min(this.x(columns.end[op]), this.width) - left - width, 1);
    const { kind, label, subject, axes } = run.template(op);
    const axis = run.summedAxis;
    const short = kind === "mma" || kind === "vector" ? label : subject;
    const text = width > 12 && fitting(run.name(op), axes.includes(axis) ? `${short} ${axis}=${columns[`${axis}0`][op]}` : label, short);
    if (text) this.labels.push({ text, x: left + width / 2, y: top + tall / 2, ink: colour ? "black" : "white" });
  }

  // The height of an op's lane, or NaN if that is not shown.
  middleOf(run, op) {
    const lane = this.laneNumbers.get(`${run === this.run} ${run.columns.core[op]} ${run.template(op).pipe}`);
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
      const y = this.middleOf(this.run, critical[step]);
      const [left, right] = [critical_since, critical_until].map((times) => clamp(this.x(times[step]), 0, this.width));
      if (y && right > (drawnTo.get(y) ?? 0)) {
        pen.fillRect(left, y + this.laneHeight * 0.24, Math.max(right - left, 1), 4);
        drawnTo.set(y, Math.max(right, left + 1));
      }
      if (isSparse && y && before) pen.fillRect(left - 0.5, before + this.laneHeight * 0.24 + 2, 1, y - before);
      before = y;
    }
  }

  // Frames an op, and joins it to the one that it waited for.
  drawWait(pen, { run, op }) {
    const { start, end, waited_for } = run.columns;
    const x = (time) => clamp(this.x(time), -9, this.width + 9);
    Object.assign(pen, { strokeStyle: "black", lineWidth: 1.5 });
    const frame = (each) => {
      const top = this.middleOf(run, each) - this.laneHeight * 0.38;
      pen.strokeRect(x(start[each]), top, x(end[each]) - x(start[each]), this.laneHeight * 0.76);
    };
    frame(op);
    const giver = waited_for[op];
    if (giver < 0) return;
    pen.setLineDash([4, 3]);
    frame(giver);
    pen.beginPath();
    pen.moveTo(x(end[giver]), this.middleOf(run, giver));
    pen.lineTo(x(start[op]), this.middleOf(run, op));
    pen.stroke();
  }

  drawRuler() {
    const top = this.run.repeats.length ? BRACKET_HEIGHT : 0;
    const pen = Object.assign(sized(byId("ruler"), this.width, top + RULER_HEIGHT), { fillStyle: "#666" });
    const [perUs, unit] = this.inCycles ? [this.run.clockMhz, "cycles"] : [1, "\u00b5s"];
    const least = ((this.to - this.from) * perUs * (this.inCycles ? 110 : 80)) / (this.width - this.left);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
    for (let count = Math.ceil((this.from * perUs) / step); count * step <= this.to * perUs; count++) {
      const [x, label] = [this.x((count * step) / perUs), `${grouped(count * step, 6)} ${unit}`];
      pen.fillRect(x, top + 6, 1, RULER_HEIGHT);
      if (x + pen.measureText(label).width + 4 < this.width) pen.fillText(label, x + 4, top + 12);
    }
    pen.fillRect(this.left, top + RULER_HEIGHT - 1, this.width, 1);
    // Above each stretch of a folded run that stands for a longer one.
    for (const [begin, end, extra] of this.run.repeats) {
      const [left, right] = [begin, end].map((time) => clamp(this.x(time), this.left, this.width));
      if (left === right) continue;
      Object.assign(pen, { fillStyle: "#e4e4e4", textAlign: "center" }).fillRect(left, 0, right - left, top);
      pen.fillStyle = "#222";
      pen.fillText(`stands for ${grouped((end - begin + extra) * perUs, 1)} ${unit}`, (left + right) / 2, top / 2);
    }
  }

  drawLegend() {
    const { slotColours, states } = this.run;
    const slots = Math.max(...this.runs.map(({ columns }) => columns.slot.reduce((most, slot) => Math.max(most, slot), 0))) + 1;
    const seen = new Set(this.lanes.flatMap(({ run, spans }) => [...new Set(run.columns.state.subarray(...spans))]));
    const more = (slot) => (slot + slotColours.length < slots ? `, ${slot + slotColours.length}, ...` : "");
    const entries = [
      ...slotColours.slice(0, slots).map((colour, slot) => [`slot ${slot}${more(slot)}`, colour]),
      ...(this.runs.some((run) => run.sharesPipes) ? [["another core's op", FOREIGN]] : []),
      ["latency", "#222", 1],
      ...states.map((name, state) => [name, this.fills[state]]).filter((_, state) => seen.has(state)),
    ];
    const names = String(entries.map(([name]) => name));
    if (names === this.legendNames) return;
    this.legendNames = names;
    const entry = ([name, fill, height = 12]) => {
      const swatch = element("canvas");
      Object.assign(sized(swatch, 20, 12), { fillStyle: fill }).fillRect(0, (12 - height) >> 1, 20, height);
      return element("span", "", swatch, name);
    };
    byId("legend").replaceChildren(...entries.map(entry));
  }
}
