// The sliders, lists and boxes (see controls.py). They are updated in place, so that a drag is never broken off.

const NEEDED = ["arch", "op"];

class Control {
  // `edit` is called with the name and the new text. An empty text gives the value back.
  constructor({ name, label, choices, stops, group }, edit) {
    Object.assign(this, { name, group });
    const id = `value-${name}`;
    this.box = Object.assign(choices ? element("select") : element("input"), { id, autocomplete: "off" });
    if (!choices) Object.assign(this.box, { type: "text", placeholder: "auto", spellcheck: false });
    this.box.onchange = () => edit(name, this.box.value.trim());
    // Only what the user is typing is spared from updates.
    this.box.oninput = () => (this.isTyped = !choices);
    this.box.addEventListener("change", () => (this.isTyped = false));
    const reset = Object.assign(element("button", "", "\u00d7"), { ariaLabel: `Reset ${label}`, onclick: () => edit(name, "") });
    // A long name may break after an underscore.
    const words = label.split(/(?<=_)/).flatMap((word) => [word, element("wbr")]);
    this.node = element("div", "control", Object.assign(element("label", "", ...words), { htmlFor: id }), this.box, reset);
    this.node.classList.toggle("needed", NEEDED.includes(name));
    if (!stops) return;
    this.slider = Object.assign(element("input"), { type: "range", id: `slider-${name}`, ariaLabel: label });
    this.slider.oninput = () => edit(name, String(this.stops[this.slider.value]));
    this.box.before(this.slider);
  }

  update({ value, choices, stops, help }, given) {
    const text = given[this.name] ?? value;
    const looks = [text, this.name in given, choices, stops, help].join(";");
    if (looks === this.looks && this.box.value === text) return;
    this.looks = looks;
    this.node.title = help;
    this.node.classList.toggle("given", this.name in given);
    const options = choices && [...new Set([...choices, text])];
    if (options && String(options) !== String([...this.box.options].map((option) => option.value))) {
      this.box.replaceChildren(...options.map((choice) => new Option(choice || "auto", choice)));
    }
    if (!this.isTyped) this.box.value = text;
    if (!stops) return;
    const number = Number(text);
    // A typed value becomes a stop of its own, and stays one while it is dragged away from.
    if (String(stops) !== this.ownStops || !this.stops.includes(number)) {
      this.ownStops = String(stops);
      this.stops = [...new Set([...stops, ...(text && Number.isFinite(number) ? [number] : [])])].sort((one, other) => one - other);
      this.slider.max = this.stops.length - 1;
    }
    this.slider.value = Math.max(this.stops.indexOf(number), 0);
    this.slider.ariaValueText = text;
  }
}

class Controls {
  constructor(edit) {
    Object.assign(this, { edit, byName: new Map(), described: [] });
  }

  // Without new descriptions, only the given values are shown anew.
  show(given, described = this.described, keepsValues = false) {
    const before = this.byName;
    const fitting = ({ name, choices, stops }) => {
      const old = before.get(name);
      return old && old.box.matches("select") === Boolean(choices) && Boolean(old.slider) === Boolean(stops) && old;
    };
    // A case that cannot run has no values of the kernel's choosing, so those of the last picture stay.
    const last = new Map(keepsValues ? this.described.map(({ name, value }) => [name, value]) : []);
    this.described = described = described.map((each) => ({ ...each, value: each.value || (last.get(each.name) ?? "") }));
    this.byName = new Map(described.map((each) => [each.name, fitting(each) || new Control(each, this.edit)]));
    for (const each of described) this.byName.get(each.name).update(each, given);
    for (const holder of document.querySelectorAll("[id^=group-]")) {
      const nodes = [...this.byName.values()].filter(({ group }) => holder.id === `group-${group}`).map(({ node }) => node);
      for (const child of [...holder.children]) if (!nodes.includes(child)) child.remove();
      nodes.forEach((node, at) => holder.children[at] === node || holder.insertBefore(node, holder.children[at] ?? null));
    }
  }

  isTiling(name) {
    return this.byName.get(name)?.group === "tiling";
  }

  // Says why a choice cannot run, beside its control if that is in sight. Without a text, takes that away.
  refuse(text, name, undo) {
    this.refusal?.remove();
    const control = this.byName.get(name);
    const isBeside = text && control && !control.node.closest("details:not([open])");
    Object.assign(byId("failure"), { hidden: !text || Boolean(isBeside), textContent: text ?? "" });
    if (!isBeside) return;
    const button = undo ? [Object.assign(element("button", "", "Undo"), { onclick: undo })] : [];
    this.refusal = Object.assign(element("div", "refusal", text, ...button), { role: "alert" });
    control.node.append(this.refusal);
    this.refusal.scrollIntoView({ block: "nearest" });
  }
}
