// A diagram of one core at one moment: data flows down from memory, through pipes and the slots of buffers.

class Chip {
  constructor(run) {
    this.run = run;
  }

  show(core) {
    const { run } = this;
    this.core = core;
    this.pipeBoxes = core.lanes.map(() => element("div", "pipe"));
    this.slotBoxes = core.slots.map(() => element("div", "slot", element("div"), element("div")));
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
      if (this.run.rings[ring].buffer !== name) return;
      const key = `${place} ${ring}`;
      if (!rings.has(key)) rings.set(key, element("div", "ring"));
      rings.get(key).append(this.slotBoxes[at]);
    });
    return rings.size ? [element("div", "store", element("b", "", name), ...rings.values())] : [];
  }

  update(time) {
    const { run, core } = this;
    const { op, state, reason } = run.columns;
    core.lanes.forEach(({ pipe, spans }, at) => {
      const span = run.spanAt(spans, time);
      const isOwn = op[span] >= 0 && run.columns.core[op[span]] === core.number;
      let doing = span < 0 ? "idle" : run.states[state[span]];
      if (state[span] === WORKING) doing = isOwn ? run.name(op[span]) : "works for another core";
      else if (isOwn && run.semaphoreStates.includes(state[span])) doing += ` (${run.reasons[reason[op[span]]]})`;
      this.pipeBoxes[at].textContent = this.pipeBoxes[at].title = `${run.pipes[pipe]}: ${doing}`;
      this.pipeBoxes[at].classList.toggle("working", state[span] === WORKING);
    });
    const phase = run.phaseEnds.slice(0, -1).filter((end) => end < time).length;
    const hasPlaces = core.slots.some(({ place }) => place);
    core.slots.forEach(({ ring, place, number, spans }, at) => {
      const [span, box] = [run.spanAt(spans, time), this.slotBoxes[at]];
      const { name, bytes } = run.rings[ring];
      box.parentNode.hidden = run.rings[ring].phase !== phase;
      box.dataset.state = span < 0 ? "free" : run.slotStates[state[span]];
      box.firstChild.textContent = `${hasPlaces ? `block ${place} ` : ""}${name} [${number}] ${box.dataset.state}`;
      box.lastChild.textContent = op[span] >= 0 ? run.box(op[span], run.template(op[span]).holds) : "\u00a0";
      box.title = `${box.lastChild.textContent} ${grouped(bytes)} bytes`.trim();
    });
  }
}
