// The run that the page carries (see data.py), and the words for its ops. Times are in cycles.

const WORKING = 0;
const TRAILED = -2;
const TIME_COLUMNS = ["issue", "start", "release", "end", "since", "until", "critical_since", "critical_until"];

const byId = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const grouped = (value, decimals = 0) => value.toLocaleString("en-US", { maximumFractionDigits: decimals });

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

async function unpack(text, divisor) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const column = new Float64Array(await new Response(stream).arrayBuffer());
  for (let at = 1; at < column.length; at++) column[at] += column[at - 1];
  return column.map((value) => value / divisor);
}

class Run {
  static async load() {
    const data = JSON.parse(byId("data").textContent);
    for (const [name, text] of Object.entries(data.columns)) {
      data.columns[name] = await unpack(text, TIME_COLUMNS.includes(name) ? data.ticksPerCycle : 1);
    }
    return Object.assign(new Run(), data);
  }

  template(op) {
    return this.templates[this.columns.template[op]];
  }

  // The span of a lane or a slot that holds this time, or -1.
  spanAt([first, last], time) {
    const { since, until } = this.columns;
    const span = firstWhere(first, last, (at) => until[at] > time);
    return span < last && since[span] <= time ? span : -1;
  }

  us(cycles) {
    return `${grouped(cycles / this.clockMhz, 3)} \u00b5s`;
  }

  box(op, [subject, axes] = [this.template(op).subject, this.template(op).axes]) {
    const ranges = [...axes].map((axis) => {
      const first = this.columns[`${axis}0`][op];
      return `${axis} ${first}:${first + this.template(op).size["mnkv".indexOf(axis)]}`;
    });
    return `${subject}[${ranges.join(", ")}]`;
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

  waitOf(op) {
    const { reason, waited_for, core } = this.columns;
    const [what, giver] = [this.reasons[reason[op]], waited_for[op]];
    if (giver < 0) return what;
    const place = core[giver] === core[op] ? "" : ` of core ${core[giver]}`;
    return `${what}, after ${this.name(giver)} on ${this.pipes[this.template(giver).pipe]}${place}`;
  }

  // Labels and values that describe a span of a lane.
  describe(span) {
    const columns = this.columns;
    const [op, state] = [columns.op[span], columns.state[span]];
    const during = (from, to) => `${this.us(from)} to ${this.us(to)} (${grouped(to - from, 1)} cycles)`;
    const time = ["time", during(columns.since[span], columns.until[span])];
    if (op < 0) return [["pipe", `${this.states[state]}, for a core that is not in this file`], time];
    if (state !== WORKING) {
      return [["idle", this.states[state]], time, ["next op", this.name(op)], ["waited for", this.waitOf(op)]];
    }
    const { pipe, bytes, agent } = this.template(op);
    const [limit, batch] = [columns.limit[op], columns.tile_batch[op]];
    const latency = columns.end[op] - columns.release[op];
    return [
      ["op", this.name(op)],
      ["where", `${this.pipes[pipe]} of core ${columns.core[op]}, issued by ${agent} at ${this.us(columns.issue[op])}`],
      ["tile", `from m ${columns.tile_m0[op]}, n ${columns.tile_n0[op]}${batch ? `, batch ${batch}` : ""}`],
      ["reads slot", this.slotsOf(op, 0)],
      ["writes slot", this.slotsOf(op, 1)],
      ["bytes", bytes ? grouped(bytes) : ""],
      ["time", during(columns.start[op], columns.end[op])],
      ["latency", latency ? `${grouped(latency, 1)} of those cycles` : ""],
      ["paced by", limit >= 0 ? this.levels[limit] : limit === TRAILED ? "the op that it trails" : "its pipe"],
      ["waited for", this.waitOf(op)],
    ].filter(([, value]) => value);
  }
}
