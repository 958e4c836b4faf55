// The run that the page carries (see data.py), and the words for its ops. Times are in microseconds, so that
// runs at different clocks share an axis.

const WORKING = 0;
const TRAILED = -2;
const TIME_COLUMNS = ["issue", "start", "release", "end", "since", "until", "critical_since", "critical_until"];

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const NUMBER_FORMATS = [];
const grouped = (value, decimals = 0) =>
  (NUMBER_FORMATS[decimals] ??= new Intl.NumberFormat("en-US", { maximumFractionDigits: decimals })).format(value);
const inMicroseconds = (time) => `${grouped(time, 3)} \u00b5s`;

// Names reach the page only through here, as text and never as markup.
function element(tag, className = "", ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// The first index in [low, high) that passes a test which, once passed, stays passed.
function firstWhere(low, high, passes) {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (passes(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

async function unpack(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const numbers = new Float64Array(await new Response(stream).arrayBuffer());
  for (let at = 1; at < numbers.length; at++) numbers[at] += numbers[at - 1];
  return numbers;
}

class Run {
  static async load(data) {
    const ticksPerUs = data.ticksPerCycle * data.clockMhz;
    const inUs = (ticks) => ticks.map((each) => each / ticksPerUs);
    const [numbers, columns] = [await unpack(data.columns), {}];
    let first = 0;
    for (const [name, length] of Object.entries(data.lengths)) {
      const column = numbers.subarray(first, (first += length));
      columns[name] = TIME_COLUMNS.includes(name) ? inUs(column) : column;
    }
    return Object.assign(new Run(), data, {
      columns,
      window: inUs(data.window),
      end: data.end / ticksPerUs,
      phaseEnds: inUs(data.phaseEnds),
      repeats: data.repeats.map(inUs),
    });
  }

  template(op) {
    return this.templates[this.columns.template[op]];
  }

  // The span of a lane or a slot that holds this time, or -1.
  spanAt([first, last], time) {
    const { since, until } = this.columns;
    // A window cuts through spans, which go on beyond it.
    const isCut = time === this.window[1] && time < this.end;
    const span = firstWhere(first, last, (at) => until[at] > time || (isCut && until[at] === time));
    return span < last && since[span] <= time ? span : -1;
  }

  cycles(us) {
    return grouped(us * this.clockMhz, 1);
  }

  box(op) {
    const { subject, axes, size } = this.template(op);
    const ranges = [...axes].map((axis) => {
      const first = this.columns[`${axis}0`][op];
      return `${axis} ${first}:${first + size["mnkv".indexOf(axis)]}`;
    });
    return `${subject}[${ranges.join(", ")}]`;
  }

  // What a slot of this ring is for, during one of its spans.
  held(ring, span) {
    const { columns } = this;
    const [subject, axes] = this.rings[ring].holds;
    const range = (axis, at) => `${axis} ${columns[`held_first${at}`][span]}:${columns[`held_end${at}`][span]}`;
    return `${subject}[${[...axes].map(range).join(", ")}]`;
  }

  // Such as "load A[m 0:128, k 0:256]".
  name(op) {
    const { kind, label } = this.template(op);
    return `${kind === "vector" ? label : kind} ${this.box(op)}`;
  }

  slotsOf(op, writes) {
    const { use_op, use_ring, use_slot, use_writes } = this.columns;
    const names = [];
    for (let use = firstWhere(0, use_op.length, (at) => use_op[at] >= op); use_op[use] === op; use++) {
      if (use_writes[use] === writes) names.push(`${this.rings[use_ring[use]].name} [${use_slot[use]}]`);
    }
    return names.join(", ");
  }

  // To follow "waited for". A signal's name, such as "A free", is what will be so once it comes.
  awaited(op) {
    const reason = this.columns.reason[op];
    return reason < this.firstSignal ? this.reasons[reason] : `the signal \u201c${this.reasons[reason]}\u201d`;
  }

  waitOf(op) {
    const { waited_for, core } = this.columns;
    const [what, giver] = [this.awaited(op), waited_for[op]];
    if (giver < 0) return what;
    const place = core[giver] === core[op] ? "" : ` of core ${core[giver]}`;
    return `${what}, after ${this.name(giver)} on ${this.pipes[this.template(giver).pipe]}${place}`;
  }

  // Labels and values that describe a span of a lane.
  describe(span) {
    const columns = this.columns;
    const [op, state] = [columns.op[span], columns.state[span]];
    const during = (from, to) => `${inMicroseconds(from)} to ${inMicroseconds(to)} (${this.cycles(to - from)} cycles)`;
    const time = ["time", during(columns.since[span], columns.until[span])];
    if (op < 0) return [["pipe", `${this.states[state]}, for a core that is not shown here`], time];
    if (state !== WORKING) {
      return [["idle", this.states[state]], time, ["next op", this.name(op)], ["waited for", this.waitOf(op)]];
    }
    const { pipe, bytes, agent } = this.template(op);
    const [limit, batch] = [columns.limit[op], columns.tile_batch[op]];
    const latency = columns.end[op] - columns.release[op];
    return [
      ["op", this.name(op)],
      ["where", `${this.pipes[pipe]} of core ${columns.core[op]}, issued by ${agent} at ${inMicroseconds(columns.issue[op])}`],
      ["tile", `${this.output} from m ${columns.tile_m0[op]}, n ${columns.tile_n0[op]}${batch ? `, batch ${batch}` : ""}`],
      ["reads slot", this.slotsOf(op, 0)],
      ["writes slot", this.slotsOf(op, 1)],
      ["bytes", bytes ? grouped(bytes) : ""],
      ["time", during(columns.start[op], columns.end[op])],
      ["latency", latency ? `${this.cycles(latency)} of those cycles` : ""],
      ["paced by", limit >= 0 ? this.levels[limit] : limit === TRAILED ? "the op that it trails" : "its pipe"],
      ["waited for", this.waitOf(op)],
    ].filter(([, value]) => value);
  }
}
