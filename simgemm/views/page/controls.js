// The player, and what the buttons, the keys and the pointer do.

const STEP_MILLISECONDS = 350;
const MOST_EVENTS_LISTED = 6;
const DRAG_PIXELS = 3;

// Moves through the moments at which one of a core's ops starts or ends.
class Player {
  constructor(run, timeline) {
    Object.assign(this, { run, timeline, chip: new Chip(run), timer: null });
  }

  follow(core) {
    const { start, end, core: coreOf } = this.run.columns;
    const [first, last] = this.run.window;
    this.events = [];
    coreOf.forEach((each, op) => {
      if (each === core.number) this.events.push([end[op], "ends", op], [start[op], "starts", op]);
    });
    this.events = this.events.filter(([time]) => first <= time && time <= last + 1);
    this.events.sort((one, other) => one[0] - other[0] || (one[1] === "starts") - (other[1] === "starts"));
    this.chip.show(core);
    this.moveTo(this.timeline.now);
  }

  eventAfter(passes) {
    return firstWhere(0, this.events.length, (at) => passes(this.events[at][0]));
  }

  moveTo(time) {
    const { run, timeline } = this;
    const [first, last] = run.window;
    const length = timeline.to - timeline.from;
    timeline.now = time;
    if (time < timeline.from || time > timeline.to) timeline.look(time - length / 4, length);
    timeline.redraw();
    this.chip.update(time);
    byId("now").value = `${run.us(time)}, cycle ${grouped(time, 1)}`;
    byId("scrubber").value = ((time - first) / (last - first)) * byId("scrubber").max;
    const here = this.events.slice(this.eventAfter((at) => at >= time), this.eventAfter((at) => at > time));
    const lines = here.slice(0, MOST_EVENTS_LISTED).map(([, what, op]) => {
      const why = what === "starts" ? `, having waited for ${run.reasons[run.columns.reason[op]]}` : "";
      return `${run.pipes[run.template(op).pipe]} ${what} ${run.name(op)}${why}`;
    });
    if (here.length > lines.length) lines.push(`and ${here.length - lines.length} more`);
    byId("events").replaceChildren(...lines.map((line) => element("li", "", line)));
  }

  step() {
    const next = this.events[this.eventAfter((time) => time > this.timeline.now)];
    if (next) this.moveTo(next[0]);
    else this.pause();
  }

  stepBack() {
    const before = this.events[this.eventAfter((time) => time >= this.timeline.now) - 1];
    this.moveTo(before ? before[0] : this.run.window[0]);
  }

  play() {
    if (this.timeline.now >= this.events.at(-1)?.[0]) this.moveTo(this.run.window[0]);
    this.timer = setInterval(() => this.step(), STEP_MILLISECONDS);
    byId("play").textContent = "Pause";
  }

  pause() {
    clearInterval(this.timer);
    this.timer = null;
    byId("play").textContent = "Play";
  }
}

function wireCores(run, timeline, player) {
  const choice = byId("core");
  choice.append(...run.cores.map((core, at) => new Option(core.title, at)));
  if (run.cores.length > 1) choice.append(new Option(`all ${run.cores.length} cores`, "all"));
  choice.value = Math.max(run.cores.findIndex((core) => core.number === run.firstCore), 0);
  choice.onchange = () => {
    const core = run.cores[choice.value];
    timeline.show(core ? [core] : run.cores);
    if (core) player.follow(core);
  };
  choice.onchange();
}

function wireButtons(run, timeline, player) {
  const [first, last] = run.window;
  const focus = () => {
    const { from, to, now } = timeline;
    return from < now && now < to ? now : (from + to) / 2;
  };
  const actions = {
    "zoom-in": () => timeline.zoom(1 / 2, focus()),
    "zoom-out": () => timeline.zoom(2, focus()),
    "zoom-all": () => timeline.look(first, last - first),
    rewind: () => player.moveTo(first),
    back: () => player.stepBack(),
    step: () => player.step(),
    play: () => (player.timer ? player.pause() : player.play()),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
  const keys = { ArrowLeft: "back", ArrowRight: "step", "+": "zoom-in", "-": "zoom-out" };
  addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.altKey || event.ctrlKey || event.metaKey || event.target.matches("select")) return;
    event.preventDefault();
    actions[keys[event.key]]();
  });
  byId("scrubber").oninput = ({ target }) => player.moveTo(first + ((last - first) * target.value) / target.max);
  byId("critical").onchange = ({ target }) => {
    const { critical, core } = run.columns;
    const cores = [...new Set(critical.map((op) => core[op]))].sort((one, other) => one - other);
    const absent = run.criticalOps - critical.length;
    byId("critical-note").textContent =
      `In red: the chain of ${grouped(run.criticalOps)} ops, each waiting for the one before, that decides the time.` +
      (cores.length ? ` It runs on core${cores.length > 1 ? "s" : ""} ${cores.join(", ")}.` : "") +
      (absent ? ` ${grouped(absent)} of them are not in this file.` : "");
    byId("critical-note").hidden = !target.checked;
    timeline.showsPath = target.checked;
    timeline.redraw();
  };
}

function wirePointer(run, timeline, player) {
  const [canvas, frame, tooltip] = [byId("timeline"), byId("lanes"), byId("tooltip")];
  const laneUnder = (event) => timeline.laneAt(event.offsetY + frame.scrollTop);
  let drag = null;

  function point(span, event) {
    tooltip.hidden = span < 0;
    const op = span < 0 ? -1 : run.columns.op[span];
    if (op !== timeline.pointedOp) timeline.redraw();
    timeline.pointedOp = op;
    if (span < 0) return;
    const row = ([label, value]) => element("tr", "", element("th", "", label), element("td", "", value));
    tooltip.replaceChildren(element("table", "", ...run.describe(span).map(row)));
    tooltip.style.left = "0";
    const below = event.clientY + 24 + tooltip.offsetHeight < innerHeight;
    tooltip.style.top = `${below ? event.clientY + 24 : event.clientY - 24 - tooltip.offsetHeight}px`;
    tooltip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tooltip.offsetWidth - 20)}px`;
  }

  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.offsetX, time: timeline.timeAt(event.offsetX), moved: false };
  };
  canvas.onpointermove = (event) => {
    const [time, lane] = [timeline.timeAt(event.offsetX), laneUnder(event)];
    if (drag) drag.moved ||= Math.abs(event.offsetX - drag.x) > DRAG_PIXELS;
    if (drag?.moved) timeline.look(timeline.from + drag.time - time, timeline.to - timeline.from);
    point(lane && !drag?.moved && event.offsetX >= timeline.left ? run.spanAt(lane.spans, time) : -1, event);
  };
  canvas.onpointerup = (event) => {
    const lane = laneUnder(event);
    if (drag && !drag.moved && lane && event.offsetX >= timeline.left) {
      if (lane.core !== player.chip.core) player.follow(lane.core);
      player.moveTo(drag.time);
    }
    drag = null;
  };
  canvas.onpointercancel = () => (drag = null);
  canvas.onpointerleave = () => point(-1);
  // Over the lanes' names the wheel scrolls as usual.
  const onWheel = (event) => {
    if (event.offsetX < timeline.left) return;
    event.preventDefault();
    const [time, length] = [timeline.timeAt(event.offsetX), timeline.to - timeline.from];
    if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) timeline.zoom(2 ** (event.deltaY / 300), time);
    else timeline.look(timeline.from + (length * event.deltaX) / timeline.width, length);
    point(-1);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  frame.onscroll = () => timeline.redraw();
  new ResizeObserver(() => timeline.redraw()).observe(frame);
}

try {
  const run = await Run.load();
  const timeline = new Timeline(run);
  const player = new Player(run, timeline);
  for (const wire of [wireCores, wireButtons, wirePointer]) wire(run, timeline, player);
  timeline.drawLegend();
} catch (error) {
  Object.assign(byId("failure"), { hidden: false, textContent: `This browser cannot show the timeline: ${error}` });
  throw error;
}
