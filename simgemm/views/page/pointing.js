// The mouse, fingers and keys on the lanes: panning, zooming, and the details of an op or a wait.

const DRAG_PIXELS = 5;
const TOOLTIP_GAP_PIXELS = 8;

class Pointing {
  constructor(timeline, player) {
    // Details are of what lies under the mouse, or else of the chosen lane at the player's time.
    Object.assign(this, { timeline, player, mouse: null, lane: 0, showsLane: false });
    // Where each pointer that is down came down, and where it is now.
    this.pressed = new Map();
    const [canvas, frame] = [byId("timeline"), byId("lanes")];
    canvas.onpointerdown = (event) => this.press(event);
    canvas.onpointermove = (event) => this.move(event);
    canvas.onpointerup = canvas.onpointercancel = (event) => this.release(event);
    canvas.onpointerleave = () => this.change({ mouse: null });
    canvas.onfocus = () => this.change({ showsLane: canvas.matches(":focus-visible") });
    canvas.onblur = () => this.change({ showsLane: false });
    canvas.onkeydown = (event) => this.key(event);
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    addEventListener("pointerdown", ({ target }) => target !== canvas && this.change({ showsLane: false }));
    addEventListener("scroll", () => this.refresh());
    frame.onscroll = () => timeline.redraw();
    new ResizeObserver(() => timeline.redraw()).observe(frame);
    timeline.drawn = () => this.refresh();
  }

  change(changes) {
    Object.assign(this, changes).refresh();
  }

  // The place of an event on the lanes, which may be scrolled.
  placeOf({ clientX, clientY }) {
    const box = byId("timeline").getBoundingClientRect();
    return { x: clientX - box.left, y: clientY - box.top + byId("lanes").scrollTop };
  }

  press(event) {
    const { x } = this.placeOf(event);
    byId("timeline").setPointerCapture(event.pointerId);
    this.pressed.set(event.pointerId, { x });
    this.hasMoved = this.pressed.size > 1;
    this.grip();
  }

  // Each pointer holds on to the time that is under it now.
  grip() {
    for (const each of this.pressed.values()) Object.assign(each, { firstX: each.x, time: this.timeline.timeAt(each.x) });
  }

  move(event) {
    const { timeline } = this;
    const moved = this.pressed.get(event.pointerId);
    if (moved) {
      moved.x = this.placeOf(event).x;
      this.hasMoved ||= Math.abs(moved.x - moved.firstX) > DRAG_PIXELS;
    }
    if (!(moved && this.hasMoved)) return this.change({ mouse: event.pointerType === "touch" ? null : event });
    const [one, other] = this.pressed.values();
    const pixels = timeline.width - timeline.left;
    let length = timeline.to - timeline.from;
    if (other) length = (Math.abs(one.time - other.time) / Math.max(Math.abs(one.x - other.x), 1)) * pixels;
    length = Math.max(length, LEAST_CYCLES_SHOWN / timeline.run.clockMhz);
    timeline.look(one.time - ((one.x - timeline.left) / pixels) * length, length);
    this.change({ mouse: null, showsLane: false });
  }

  release(event) {
    const { timeline } = this;
    const [{ x, y }, lifted] = [this.placeOf(event), this.pressed.get(event.pointerId)];
    this.pressed.delete(event.pointerId);
    this.grip();
    if (!lifted || this.hasMoved || event.type !== "pointerup" || !timeline.laneAt(y) || x < timeline.left) return;
    this.choose(Math.floor(y / timeline.laneHeight), lifted.time);
    // A tap gives the focus only after this.
    byId("timeline").focus({ preventScroll: true });
    this.change({ showsLane: event.pointerType !== "mouse" });
  }

  choose(number, time) {
    const { timeline, player } = this;
    this.lane = clamp(number, 0, timeline.lanes.length - 1);
    const { run, core } = timeline.lanes[this.lane];
    if (run === player.run && core !== player.chip.core) player.follow(run, core);
    player.moveTo(time);
  }

  key(event) {
    const { timeline } = this;
    const { run, spans } = timeline.lanes[Math.min(this.lane, timeline.lanes.length - 1)];
    const starts = run.columns.since.subarray(...spans);
    const moves = {
      ArrowUp: () => [this.lane - 1, timeline.now],
      ArrowDown: () => [this.lane + 1, timeline.now],
      ArrowLeft: event.shiftKey && (() => [this.lane, starts.findLast((time) => time < timeline.now) ?? timeline.now]),
      ArrowRight: event.shiftKey && (() => [this.lane, starts.find((time) => time > timeline.now) ?? timeline.now]),
    };
    if (event.key === "Escape") this.change({ mouse: null, showsLane: false });
    if (!moves[event.key]) return;
    event.preventDefault();
    event.stopPropagation();
    this.choose(...moves[event.key]());
    const [frame, top] = [byId("lanes"), this.lane * timeline.laneHeight];
    frame.scrollTop = clamp(frame.scrollTop, top + timeline.laneHeight - frame.clientHeight, top);
    this.change({ mouse: null, showsLane: true });
  }

  // Over the lanes' names the wheel scrolls as usual.
  wheel(event) {
    const { timeline } = this;
    const { x } = this.placeOf(event);
    if (x < timeline.left) return;
    event.preventDefault();
    const length = timeline.to - timeline.from;
    if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) timeline.zoom(2 ** (event.deltaY / 300), timeline.timeAt(x));
    else timeline.look(timeline.from + (length * event.deltaX) / timeline.width, length);
  }

  // Called after every frame too, since a zoom or a new run puts something else under the mouse.
  refresh() {
    const { timeline, mouse } = this;
    const [tooltip, before] = [byId("tooltip"), timeline.pointed];
    if (!timeline.width) return;
    const { x, y } = mouse ? this.placeOf(mouse) : { x: timeline.x(timeline.now), y: (this.lane + 0.5) * timeline.laneHeight };
    const lane = (mouse || this.showsLane) && x >= timeline.left && x <= timeline.width && timeline.laneAt(y);
    const span = lane ? lane.run.spanAt(lane.spans, mouse ? timeline.timeAt(x) : timeline.now) : -1;
    const op = span < 0 ? -1 : lane.run.columns.op[span];
    timeline.pointed = op < 0 ? null : { run: lane.run, op };
    if (before?.op !== timeline.pointed?.op || before?.run !== timeline.pointed?.run) timeline.redraw();
    tooltip.hidden = !lane || (span < 0 && Boolean(mouse));
    if (tooltip.hidden) return;

    const lines = span < 0 ? [["idle", "it has no more to do"]] : lane.run.describe(span);
    const row = ([label, value]) => element("tr", "", element("th", "", label), element("td", "", value));
    const table = element("table", "", ...[...(mouse ? [] : [["lane", lane.name]]), ...lines].map(row));
    // A screen reader reads it out at each change.
    if (table.textContent !== tooltip.textContent) tooltip.replaceChildren(table);
    const box = byId("timeline").getBoundingClientRect();
    const [middle, gap] = [box.top + y - byId("lanes").scrollTop, timeline.laneHeight / 2 + TOOLTIP_GAP_PIXELS];
    tooltip.style.left = "0";
    const isBelow = middle + gap + tooltip.offsetHeight < innerHeight || middle - gap < tooltip.offsetHeight;
    tooltip.style.top = `${isBelow ? middle + gap : middle - gap - tooltip.offsetHeight}px`;
    const room = document.documentElement.clientWidth - tooltip.offsetWidth - TOOLTIP_GAP_PIXELS;
    tooltip.style.left = `${Math.max(Math.min(box.left + x + 12, room), 0)}px`;
  }
}
