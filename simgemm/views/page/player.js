// Moves through the moments at which one of a core's ops starts or ends.

const STEP_MILLISECONDS = 350;

class Player {
  constructor(timeline) {
    Object.assign(this, { timeline, timer: null });
  }

  follow(run, core) {
    Object.assign(this, { run, chip: new Chip(run) });
    const { start, end, core: coreOf } = this.run.columns;
    const [first, last] = this.run.window;
    this.events = [];
    coreOf.forEach((each, op) => {
      if (each === core.number) this.events.push([end[op], "ends", op], [start[op], "starts", op]);
    });
    this.events = this.events.filter(([time]) => first <= time && time <= last);
    this.events.sort((one, other) => one[0] - other[0] || (one[1] === "starts") - (other[1] === "starts"));
    this.chip.show(core);
    this.moveTo(this.timeline.now, false);
  }

  eventAfter(passes) {
    return firstWhere(0, this.events.length, (at) => passes(this.events[at][0]));
  }

  moveTo(time, keepsInView = true) {
    const { run, timeline } = this;
    const [first, last] = run.window;
    const length = timeline.to - timeline.from;
    timeline.now = time = clamp(time, first, timeline.extent[1]);
    if (keepsInView && (time < timeline.from || time > timeline.to)) timeline.look(time - length / 4, length);
    timeline.redraw();
    this.chip.update(time);
    byId("now").value = `${inMicroseconds(time)}, cycle ${run.cycles(time)}`;
    byId("scrubber").value = ((time - first) / (last - first)) * byId("scrubber").max;
    const here = this.events.slice(this.eventAfter((at) => at >= time), this.eventAfter((at) => at > time));
    const lines = here.map(([, what, op]) => {
      const why = what === "starts" ? `, having waited for ${run.awaited(op)}` : "";
      return `${run.pipes[run.template(op).pipe]} ${what} ${run.name(op)}${why}`;
    });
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
