// The timeline, the diagram and the player of workbench.html, with their buttons and keys.

class Workbench {
  // `wantsCore` is called with the number of a core that is listed in the run's `otherCores`.
  constructor(wantsCore = null) {
    this.timeline = new Timeline();
    this.player = new Player(this.timeline);
    this.pointing = new Pointing(this.timeline, this.player);
    byId("core").onchange = ({ target }) => {
      if (target.value === "all" || this.coreNumbered(target.value)) this.showCores();
      else wantsCore(target.value);
    };
    byId("unit").onchange = () => this.timeline.redraw();
    byId("critical").onchange = () => this.showPath();
    // Going back to a page restores what was ticked, without an event.
    addEventListener("pageshow", () => setTimeout(() => this.run && this.showPath()));
    this.wireButtons();
  }

  show(run, pinned = null) {
    Object.assign(this, { run, pinned });
    const listed = [...run.cores, ...(run.otherCores ?? [])].sort((one, other) => one.number - other.number);
    const options = listed.map(({ title, number }) => new Option(title, number));
    if (run.cores.length > 1) options.push(new Option(`all ${run.cores.length} cores`, "all"));
    byId("core").replaceChildren(...options);
    byId("core").value = (this.coreNumbered(run.firstCore) ?? run.cores[0]).number;
    this.showCores();
    this.showPath();
  }

  coreNumbered(number) {
    return this.run.cores.find((core) => core.number === Number(number));
  }

  showCores() {
    const core = this.coreNumbered(byId("core").value);
    this.timeline.show(this.run, core ? [core] : this.run.cores, this.pinned);
    if (core) this.player.follow(this.run, core);
  }

  showPath() {
    const { critical, core } = this.run.columns;
    const cores = [...new Set(critical.map((op) => core[op]))].sort((one, other) => one - other);
    const absent = this.run.criticalOps - critical.length;
    byId("critical-note").textContent =
      `In red: the chain of ${grouped(this.run.criticalOps)} ops, each waiting for the one before, that decides the time.` +
      (cores.length ? ` It runs on core${cores.length > 1 ? "s" : ""} ${cores.join(", ")}.` : "") +
      (absent ? ` ${grouped(absent)} of them are on cores, or at times, that are not shown here.` : "");
    byId("critical-note").hidden = !byId("critical").checked;
    this.timeline.redraw();
  }

  wireButtons() {
    const { timeline, player } = this;
    const focus = () => {
      const { from, to, now } = timeline;
      return from < now && now < to ? now : (from + to) / 2;
    };
    const actions = {
      "zoom-in": () => timeline.zoom(1 / 2, focus()),
      "zoom-out": () => timeline.zoom(2, focus()),
      "zoom-all": () => timeline.look(0, Infinity),
      rewind: () => player.moveTo(0),
      back: () => player.stepBack(),
      step: () => player.step(),
      play: () => (player.timer ? player.pause() : player.play()),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
    const keys = { ArrowLeft: "back", ArrowRight: "step", "+": "zoom-in", "-": "zoom-out" };
    addEventListener("keydown", (event) => {
      const isTyping = event.target.matches("select, textarea, input:not(#scrubber, #critical)");
      if (!this.run || !keys[event.key] || event.altKey || event.ctrlKey || event.metaKey || isTyping) return;
      event.preventDefault();
      actions[keys[event.key]]();
    });
    byId("scrubber").oninput = ({ target }) => {
      const [first, last] = this.run.window;
      player.moveTo(first + ((last - first) * target.value) / target.max);
    };
  }
}
