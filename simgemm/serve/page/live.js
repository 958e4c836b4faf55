// The case that the page holds, and asking the server about it. A case is the values that were given, as text.

const PATIENCE_MILLISECONDS = 700;
// Safari refuses more than about three changes of the address in a second.
const ADDRESS_MILLISECONDS = 350;

// Resolves to the answer, to { error }, or to { isStale } if it was called off.
async function ask(name, question, signal) {
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch(`/${name}`, { method: "POST", headers, body: JSON.stringify(question), signal });
    if (response.headers.get("Content-Type").includes("json")) {
      const answer = await response.json();
      return answer.run ? { ...answer, run: await Run.load(answer.run) } : answer;
    }
    if (response.ok) return { image: await response.blob() };
    return { error: `simgemm failed (${response.status}). Its terminal says why.` };
  } catch (error) {
    return signal?.aborted ? { isStale: true } : { error: `simgemm serve does not answer. Is it still running? ${error}` };
  }
}

class Live {
  constructor(catalog) {
    // `given` is what the controls say, and `shown` the answer for the last case that could run.
    Object.assign(this, { catalog, given: {}, shown: null, pinned: null, core: null, edited: null, changes: 0 });
    this.controls = new Controls((name, text) => this.edit(name, text));
    this.workbench = new Workbench((core) => this.chooseCore(Number(core)));
    this.lessons = new Lessons(this, catalog.lessons);
    wireSharing(this, catalog.views);

    const ofLessons = catalog.lessons.map(({ scenario }) => scenario);
    const group = (label, options) => Object.assign(element("optgroup", "", ...options), { label });
    byId("open").append(
      new Option("a lesson or a scenario", ""),
      group("Lessons", catalog.lessons.map(({ title, scenario }) => new Option(title, scenario))),
      group("Scenarios", catalog.scenarios.filter((name) => !ofLessons.includes(name)).map((name) => new Option(name))),
    );
    byId("open").onchange = ({ target }) => target.value && this.open(target.value);
    byId("pin").onclick = () => this.pin(this.shown);
    byId("unpin").onclick = () => this.pin(null);
    byId("tune").onclick = () => this.tune();
    byId("compute-bits").onclick = () => this.computeBits();
    byId("whole").ontoggle = ({ target }) => target.open && this.refresh();
    byId("unit").addEventListener("change", () => this.draw());
    byId("cores-map").onclick = ({ offsetY, target }) => {
      const { cores } = this.shown.coresBusy;
      this.chooseCore(cores[clamp(Math.floor((offsetY / target.clientHeight) * cores.length), 0, cores.length - 1)]);
    };
    addEventListener("popstate", () => this.readAddress());
  }

  readAddress() {
    const { lesson, pin, unit, ...values } = Object.fromEntries(new URLSearchParams(location.search));
    const isBare = !Object.keys(values).length && !lesson;
    const scenario = isBare ? this.catalog.startScenario : (lesson ?? values.scenario);
    this.lessons.show(scenario);
    const asksForCycles = !values.arch && this.lessons.current?.question.includes("cycles");
    byId("unit").value = unit === "cycles" || asksForCycles ? "cycles" : "us";
    const given = isBare ? this.catalog.start : Object.keys(values).length ? values : { scenario };
    return this.replace(given, pin && Object.fromEntries(new URLSearchParams(pin)));
  }

  writeAddress() {
    clearTimeout(this.addressTimer);
    const extras = {
      lesson: this.lessons.current?.scenario,
      pin: this.pinned && new URLSearchParams(this.pinned.given),
      unit: byId("unit").value === "cycles" && "cycles",
    };
    const pairs = Object.entries({ ...this.shown.given, ...extras }).filter(([, value]) => value);
    history.replaceState(null, "", `?${new URLSearchParams(pairs)}`);
  }

  open(scenario) {
    if (this.shown) this.writeAddress();
    history.pushState(null, "", `?${new URLSearchParams({ scenario })}`);
    return this.readAddress();
  }

  // Another case altogether, and the one to pin beside it.
  async replace(given, pinned) {
    const change = ++this.changes;
    byId("main").ariaBusy = true;
    const isKept = pinned && JSON.stringify(pinned) === this.pinned?.asked;
    const other = isKept ? this.pinned : pinned && (await ask("picture", { values: pinned }));
    if (change !== this.changes) return;
    this.pinned = other?.run ? Object.assign(other, { asked: JSON.stringify(pinned) }) : null;
    Object.assign(this, { given, core: null, edited: null });
    this.workbench.timeline.forgetView();
    await this.refresh();
    if (other?.error) this.controls.refuse(`The pinned case cannot run. ${other.error}`);
  }

  edit(name, text) {
    const { controls } = this;
    const isNumber = (key) => key.startsWith("set.");
    // What the old chip, operator or kernel was given has no meaning for the new one.
    const outdated = {
      arch: (key) => key === "kernel" || controls.isTiling(key) || isNumber(key),
      op: (key) => key !== "arch" && !isNumber(key),
      kernel: (key) => controls.isTiling(key),
    }[name];
    const given = Object.fromEntries(Object.entries(this.given).filter(([key]) => key !== name && !outdated?.(key)));
    if (name === "op") Object.assign(given, this.catalog.firstProblems[text]);
    if (controls.isTiling(name) && text) given.kernel ??= controls.byName.get("kernel").box.value;
    Object.assign(this, { given: text ? { ...given, [name]: text } : given, edited: name });
    controls.show(this.given);
    this.lessons.mark(-1);
    this.refresh();
  }

  chooseCore(core) {
    this.core = core;
    this.refresh();
  }

  // One request is under way at a time, and only the newest waits behind it. A slow one is called off.
  refresh() {
    this.changes++;
    const { asking } = this;
    if (!asking) return (this.following = this.follow());
    asking.timer ??= setTimeout(() => asking.abort(), asking.since + PATIENCE_MILLISECONDS - performance.now());
    return this.following;
  }

  async follow() {
    byId("main").ariaBusy = true;
    for (let asked; asked !== this.changes; ) {
      asked = this.changes;
      const asking = (this.asking = Object.assign(new AbortController(), { since: performance.now() }));
      const answer = await ask("picture", { values: this.given, core: this.core, report: byId("whole").open }, asking.signal);
      clearTimeout(asking.timer);
      this.asking = null;
      if (!answer.isStale) this.take(answer, asked === this.changes);
    }
    byId("main").ariaBusy = false;
  }

  // An answer that a drag has overtaken is still the best picture so far.
  take(answer, isNewest) {
    if (isNewest) {
      this.given = answer.given ?? this.given;
      this.controls.show(this.given, answer.controls, Boolean(answer.error));
      const undo = this.shown && (() => Object.assign(this, { given: this.shown.given }).refresh());
      this.controls.refuse(answer.error, this.edited, undo);
      byId("stale").hidden = !(answer.error && this.shown);
      byId("open").value = this.lessons.current?.scenario ?? "";
    }
    if (!answer.run) return;
    this.shown = answer;
    this.draw();
  }

  draw() {
    const { shown, pinned } = this;
    byId("picture").hidden = false;
    byId("unpin").hidden = !pinned;
    byId("command").textContent = shown.command;
    byId("bits").replaceChildren();
    this.bitsAsked?.abort();
    // The server escapes every name in it.
    byId("report").innerHTML = shown.report;
    showPanels(shown, pinned);
    // The timeline tells the two apart by their identity.
    this.workbench.show(shown.run, pinned && Object.create(pinned.run));
    clearTimeout(this.addressTimer);
    this.addressTimer = setTimeout(() => this.writeAddress(), ADDRESS_MILLISECONDS);
  }

  pin(answer) {
    this.pinned = answer && { ...answer, asked: null };
    if (this.shown) this.draw();
  }

  bothCases() {
    return { values: this.shown.given, pinned: this.pinned?.given ?? null };
  }

  // While the work goes on, its button calls it off. A refusal is shown beside the button.
  async whileWaiting(id, stopLabel, work) {
    const [button, stop] = [byId(id), new AbortController()];
    const { textContent, onclick } = button;
    byId(`${id}-refusal`)?.remove();
    Object.assign(button, { textContent: stopLabel, onclick: () => stop.abort() });
    const answer = await work(stop.signal);
    Object.assign(button, { textContent, onclick });
    const refusal = Object.assign(element("p", "refusal", answer.error), { id: `${id}-refusal`, role: "alert" });
    if (answer.error) button.parentNode.after(refusal);
    return answer;
  }

  // The tiling before is pinned, to show the gain.
  async tune() {
    const given = JSON.stringify(this.given);
    const answer = await this.whileWaiting("tune", "Stop tuning", async (signal) => {
      const tuned = await ask("tune", { values: this.given }, signal);
      return tuned.given && given !== JSON.stringify(this.given) ? { error: "The case changed while it was tuned." } : tuned;
    });
    if (!answer.given) return;
    if (!this.pinned) this.pin(this.shown);
    Object.assign(this, { given: answer.given, edited: null }).refresh();
  }

  async computeBits() {
    this.bitsAsked?.abort();
    const [{ shown, pinned }, own] = [this, (this.bitsAsked = new AbortController())];
    byId("bits").replaceChildren(element("li", "", "Computing\u2026"));
    const answer = await ask("bits", this.bothCases(), own.signal);
    const lines = answer.isStale || shown !== this.shown || pinned !== this.pinned ? null : (answer.lines ?? [answer.error]);
    if (lines) byId("bits").replaceChildren(...lines.map((line) => element("li", "", line)));
    return lines ?? [];
  }
}

await new Live(await (await fetch("/catalog")).json()).readAddress();
