// A diagram of one core at one moment: data flows down from memory, through pipes and the slots of buffers.

const SLOT_MARGIN_PIXELS = 20;
const SLOT_PEN = Object.assign(element("canvas").getContext("2d"), { font: "11px system-ui, sans-serif" });

class Chip {
  constructor(run) {
    this.run = run;
  }

  show(core) {
    const { run } = this;
    this.core = core;
    this.pipeBoxes = core.lanes.map(() => element("div", "pipe"));
    this.slotBoxes = core.slots.map(({ number }) => {
      const box = element("div", "slot", element("div"), element("div"));
      box.style.setProperty("--slot", run.slotColours[number % run.slotColours.length]);
      return box;
    });
    this.slotPixels = core.slots.map((slot) => this.labelPixels(slot));
    const { start, core: coreOf } = run.columns;
    const own = [...start.keys()].filter((op) => coreOf[op] === core.number).sort((one, other) => start[one] - start[other]);
    this.opsOfLanes = core.lanes.map(({ pipe }) => own.filter((op) => run.template(op).pipe === pipe));
    const memory = (levels) => element("div", "store", element("b", "", levels.join(" \u2192 ")));
    const rows = [element("h3", "", `Inside ${core.title}`), memory([...run.levels].reverse())];
    for (const tier of run.tiers) {
      const pipes = this.pipeBoxes.filter((_, at) => tier.pipes.includes(core.lanes[at].pipe));
      rows.push(...pipes, element("div", "tier", ...tier.buffers.flatMap((name) => this.buffer(name))));
    }
    byId("chip").replaceChildren(...rows, memory(run.levels));
  }

  buffer(name) {
    const rings = new Map();
    this.core.slots.forEach(({ ring, place }, at) => {
      if (this.run.rings[ring].buffer === name) rings.set(`${place} ${ring}`, [...(rings.get(`${place} ${ring}`) ?? []), at]);
    });
    if (!rings.size) return [];
    const atLeast = (box, slots) => {
      box.style.setProperty("--least", `${Math.max(...slots.map((at) => this.slotPixels[at]))}px`);
      return box;
    };
    const rows = [...rings.values()].map((slots) => atLeast(element("div", "ring", ...slots.map((at) => this.slotBoxes[at])), slots));
    return [atLeast(element("div", "store", element("b", "", name), ...rows), [...rings.values()].flat())];
  }

  // The room for a slot's longest label, so that none is cut and the boxes keep their size.
  labelPixels(slot) {
    const { run } = this;
    const { held_first0, held_first1, held_end0, held_end1 } = run.columns;
    const digits = (span) => [held_first0, held_first1, held_end0, held_end1].reduce((sum, each) => sum + Math.floor(Math.log10(each[span] || 1)), 0);
    let longest = slot.spans[0];
    for (let span = longest, most = 0; span < slot.spans[1]; span++) {
      if (digits(span) > most) [longest, most] = [span, digits(span)];
    }
    const labels = run.slotStates.map((state) => this.slotTitle(slot, state));
    if (longest < slot.spans[1]) labels.push(run.held(slot.ring, longest));
    return Math.ceil(Math.max(...labels.map((label) => SLOT_PEN.measureText(label).width))) + SLOT_MARGIN_PIXELS;
  }

  slotTitle({ ring, place, number }, state) {
    const hasPlaces = this.core.slots.some((slot) => slot.place);
    return `${hasPlaces ? `block ${place} ` : ""}${this.run.rings[ring].name} [${number}] ${state}`;
  }

  // Whether a pipe works, and on what. Of several ops that are under way, the last to start is named.
  pipeAt(lane, time) {
    const { run, core } = this;
    const { op, state, start, end, core: coreOf } = run.columns;
    const [span, ops] = [run.spanAt(core.lanes[lane].spans, time), this.opsOfLanes[lane]];
    const latest = ops[firstWhere(0, ops.length, (at) => start[ops[at]] > time) - 1];
    const isOwn = coreOf[op[span]] === core.number;
    if (start[latest] === time || (isOwn && state[span] === WORKING && end[latest] > time)) {
      return [true, run.name(latest) + (state[span] === WORKING && op[span] !== latest ? ", behind another" : "")];
    }
    if (span < 0) return [false, "has no more to do"];
    if (state[span] === WORKING) return [true, isOwn ? run.name(op[span]) : "works for another core"];
    const until = isOwn && run.semaphoreStates.includes(state[span]) ? `, until ${run.awaited(op[span])}` : "";
    return [false, run.states[state[span]] + until];
  }

  update(time) {
    const { run, core } = this;
    const { state } = run.columns;
    core.lanes.forEach(({ pipe }, at) => {
      const [isWorking, doing] = this.pipeAt(at, time);
      this.pipeBoxes[at].textContent = this.pipeBoxes[at].title = `${run.pipes[pipe]}: ${doing}`;
      this.pipeBoxes[at].classList.toggle("working", isWorking);
    });
    const phase = run.phaseEnds.slice(0, -1).filter((end) => end < time).length;
    core.slots.forEach((slot, at) => {
      const [span, box, ring] = [run.spanAt(slot.spans, time), this.slotBoxes[at], run.rings[slot.ring]];
      box.parentNode.hidden = ring.phase !== phase;
      box.dataset.state = span < 0 ? "free" : run.slotStates[state[span]];
      box.firstChild.textContent = this.slotTitle(slot, box.dataset.state);
      box.lastChild.textContent = span >= 0 ? run.held(slot.ring, span) : "\u00a0";
      box.title = `${box.lastChild.textContent} ${grouped(ring.bytes)} bytes`.trim();
    });
  }
}
