// A run's figures (see figures.py) beside those of the pinned run: headline, causes, occupancy, roofline and energy.

const LEAST_SHARE_SHOWN = 0.002;
const ROOFLINE = { left: 44, right: 256, top: 6, bottom: 170 };
const LEVEL_MARKS = "\u25cf\u25a0\u25b2\u25c6";

const rounded = (value, digits = 3) => grouped(value, value ? clamp(digits - 1 - Math.floor(Math.log10(value)), 0, 20) : 0);
const percent = (share) => `${grouped(share * 100, share < 0.1 ? 1 : 0)}%`;

function showPanels(run, pinned) {
  const inCycles = byId("unit").value === "cycles";
  const inUnit = (each) => (us) => (inCycles ? (us * each.cycles) / each.timeUs : us);
  const unit = inCycles ? "cycles" : "\u00b5s";
  document.title = byId("title").textContent = run.title;
  byId("time").textContent = `${rounded(inUnit(run)(run.timeUs), 4)} ${unit}`;
  byId("speed").textContent = `${rounded(run.tflops, 4)} TFLOP/s, ${percent(run.peakShare)} of peak`;
  byId("change").textContent = pinned ? changeText(inUnit(run)(run.timeUs), inUnit(pinned)(pinned.timeUs), unit) : "";
  byId("bound").textContent = run.bound;
  const pinnedNotes = (pinned?.notes ?? []).filter((note) => !run.notes.includes(note)).map((note) => `Pinned: ${note}`);
  byId("notes").replaceChildren(...[...run.notes, ...pinnedNotes, `Trust: ${run.trust}`].map((note) => element("p", "hint", note)));
  byId("pinned-note").hidden = !pinned;
  if (pinned) byId("pinned-note").textContent = `The pinned run, in grey: ${differences(run, pinned)}.`;

  const both = (values) => [run, pinned].filter(Boolean).map(values);
  const renamed = (values, name, change = (value) => value) =>
    Object.fromEntries(Object.entries(values ?? {}).map(([key, value]) => [name(key), change(value)]));
  showBars("causes", both((each) => renamed(each.causesUs, String, inUnit(each))), (time) => rounded(time), ` ${unit}`);
  const uses = (each) => ({
    ...renamed(each.pipesBusy, (pipe) => `${pipe} busy`),
    ...renamed(each.buffersUsed, (buffer) => `${buffer} in use`),
  });
  showBars("occupancy", both(uses), percent, "", 1);
  showBars("energy", run.energy ? both((each) => each.energy?.partsUj ?? {}) : [], rounded, " \u00b5J");
  byId("energy-note").textContent = run.energy
    ? energyText(run.energy) + (pinned?.energy ? ` Pinned: ${energyText(pinned.energy)}` : "")
    : "This chip has no energy figures for this type.";
  showCoresMap(run.coresBusy);
  showRoofline(run, pinned);
}

function changeText(time, before, unit) {
  const change = time / before - 1;
  const words = Math.abs(change) < 5e-4 ? "the same as" : `${percent(Math.abs(change))} ${change < 0 ? "less" : "more"} than`;
  return `\u00b7 ${words} the pinned ${rounded(before, 4)} ${unit}`;
}

function energyText({ uj, watts, capWatts, clockMhz }) {
  const cap = watts > capWatts * 1.001 ? "over" : "within";
  return `${rounded(uj)} \u00b5J at ${grouped(watts)} W and ${grouped(clockMhz)} MHz, ${cap} the cap of ${grouped(capWatts)} W.`;
}

function differences(run, pinned) {
  const now = new Map(run.controls.map(({ name, value }) => [name, value]));
  const chips = run.given.arch === pinned.given.arch;
  const other = pinned.controls.filter(({ name, value }) => now.has(name) && now.get(name) !== value && (chips || !name.startsWith("set.")));
  return other.map(({ label, value }) => `${label} ${value || "none"}`).join(", ") || "the same case";
}

// A row for each name in the tables, of which the second is the pinned run's.
function showBars(id, tables, text, unit, full = Math.max(...tables.flatMap(Object.values))) {
  const names = [...new Set(tables.flatMap(Object.keys))];
  const rows = names.flatMap((name) => {
    const values = tables.map((table) => table[name] ?? 0);
    if (Math.max(...values) < LEAST_SHARE_SHOWN * full) return [];
    const bars = values.map((value, at) => {
      const bar = element("div", at ? "bar pinned" : "bar");
      bar.style.width = `${(100 * value) / full}%`;
      return bar;
    });
    const before = values.slice(1).map((value) => element("small", "", ` (${text(value)})`));
    const texts = [element("span", "", name), element("span", "number", text(values[0]) + unit, ...before)];
    return [Object.assign(element("div", "", ...bars, ...texts), { title: name })];
  });
  byId(id).replaceChildren(...rows);
}

function showCoresMap({ cores, digits }) {
  const canvas = Object.assign(byId("cores-map"), { width: digits[0].length, height: digits.length });
  const pixels = new ImageData(canvas.width, canvas.height);
  [...digits.join("")].forEach((digit, at) => pixels.data.set([0x3b, 0x4f, 0x63, (digit * 255) / 9], at * 4));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  byId("cores-note").textContent = `${cores.length > 1 ? `${cores.length} cores` : "One core"} over time: dark is multiplying.`;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The axes mostly end at powers of ten, so that they stand still while a control is dragged.
function showRoofline(run, pinned) {
  const { left, right, top, bottom } = ROOFLINE;
  const runs = [pinned, run].filter(Boolean);
  const decades = (values) => [Math.floor(Math.log10(Math.min(...values) / 2)), Math.ceil(Math.log10(Math.max(...values) * 1.3))];
  const ridges = ({ peak_tflops, rates_tb_per_s }) => Object.values(rates_tb_per_s).map((rate) => peak_tflops / rate);
  const [x0, x1] = decades(runs.flatMap(({ roofs }) => [...Object.values(roofs.intensities), ...ridges(roofs)]));
  const y1 = Math.log10(Math.max(...runs.map(({ roofs }) => roofs.peak_tflops)) * 1.6);
  const y0 = Math.min(decades(runs.map(({ tflops }) => tflops))[0], Math.floor(y1 - 1));
  const x = (value) => left + ((Math.log10(value) - x0) / (x1 - x0)) * (right - left);
  const y = (value) => bottom - ((Math.log10(value) - y0) / (y1 - y0)) * (bottom - top);
  const text = (content, at, height, anchor, fill = "#666") => shape("text", { x: at, y: height, "text-anchor": anchor, fill }, content);
  const marks = Object.keys(run.roofs.rates_tb_per_s).map((level, at) => `${LEVEL_MARKS[at % LEVEL_MARKS.length]} ${level}`);
  const parts = [text(`FLOP/B at ${marks.join(", ")}`, (left + right) / 2, 196, "middle")];
  parts.push(shape("g", { transform: "rotate(-90)" }, text("TFLOP/s", -(top + bottom) / 2, 9, "middle")));
  for (let power = x0; power <= x1; power++) {
    parts.push(shape("path", { d: `M${x(10 ** power)} ${top}V${bottom}`, stroke: "#e4e4e4" }));
    parts.push(text(rounded(10 ** power), x(10 ** power), bottom + 12, power < x1 ? "middle" : "end"));
  }
  for (let power = y0; power <= y1; power++) {
    parts.push(shape("path", { d: `M${left} ${y(10 ** power)}H${right}`, stroke: "#e4e4e4" }));
    parts.push(text(rounded(10 ** power), left - 3, y(10 ** power) + 3, "end"));
  }
  for (const each of runs) {
    const { peak_tflops: peak, rates_tb_per_s: rates, intensities } = each.roofs;
    const ink = each === run ? "#3b4f63" : "#b8b8b8";
    Object.entries(rates).forEach(([level, rate], at) => {
      const from = Math.max(10 ** x0, 10 ** y0 / rate);
      const roof = `M${x(from)} ${y(from * rate)}L${x(peak / rate)} ${y(peak)}H${right}`;
      parts.push(shape("path", { d: roof, stroke: ink, fill: "none" }));
      const mark = LEVEL_MARKS[at % LEVEL_MARKS.length];
      if (intensities[level]) parts.push(text(mark, x(intensities[level]), y(each.tflops) + 3, "middle", ink));
      // Each label has a height of its own, as roofs may coincide.
      const along = from * (peak / rate / from) ** (0.05 + 0.2 * (at % 4));
      if (each === run) parts.push(text(level, x(along) + 5, y(along * rate) + 3, "start"));
    });
  }
  byId("roofline").replaceChildren(...parts);
}
