// When each attempt ran. It is a canvas, since 100,000 elements would take seconds to lay out.

/* global summary, attempts, byId, make, duration, size, placeOf */
/* exported showTimeline */

// No red, which is for failures.
const STEP_COLOURS = ["#4e8fd6", "#46a883", "#e0a030", "#9a78d1", "#4ab5c9", "#a3ad3f", "#d884b8", "#a8825f"];
const AXIS_HEIGHT = 22;

/** @param {number} step */
function colourOf(step) {
  return STEP_COLOURS[step % STEP_COLOURS.length];
}

/** @param {string} name */
function themeColour(name) {
  return getComputedStyle(document.body).getPropertyValue(name);
}

/** For each run, how much of the time before it was idle. That is cut out, since a resume may come days later. */
function idleBeforeRuns() {
  /** @type {Map<number, [number, number]>} */
  const spans = new Map();
  attempts.run.forEach((run, at) => {
    const queuedAt = summary.jobs[attempts.job[at] ?? 0]?.queued?.[0] ?? Infinity;
    const [start, end] = spans.get(run) ?? [Infinity, -Infinity];
    const began = attempts.startMs[at];
    spans.set(run, [Math.min(start, began, queuedAt), Math.max(end, began + attempts.wallMs[at])]);
  });
  /** @type {Map<number, number>} */
  const idle = new Map();
  let [cut, reached] = [0, -Infinity];
  for (const [run, [start, end]] of [...spans].sort((a, b) => a[1][0] - b[1][0])) {
    cut += idle.size === 0 ? start : Math.max(0, start - reached);
    reached = Math.max(reached, end);
    idle.set(run, cut);
  }
  return idle;
}

/** Gives each job as many lanes as it had tasks at once. */
function layOutLanes() {
  const idle = idleBeforeRuns();
  const starts = attempts.startMs.map((start, at) => start - (idle.get(attempts.run[at]) ?? 0));
  /** @type {Map<number, {run: number, lanes: number[][]}>} */
  const jobs = new Map();
  attempts.job.forEach((job, at) => {
    if (job === null) return;
    const known = jobs.get(job) ?? { run: attempts.run[at], lanes: [] };
    jobs.set(job, known);
    /** @param {number[]} lane */
    const isFree = (lane) => starts[lane[lane.length - 1]] + attempts.wallMs[lane[lane.length - 1]] <= starts[at];
    const free = known.lanes.find(isFree);
    if (free) free.push(at);
    else known.lanes.push([at]);
  });
  return {
    starts,
    runStarts: [...idle.keys()].slice(1).map((run) => starts[attempts.run.indexOf(run)]),
    lanes: [...jobs].sort((a, b) => a[0] - b[0]).flatMap(([job, { run, lanes }]) => {
      const queued = summary.jobs[job]?.queued?.map((time) => time - (idle.get(run) ?? 0));
      return lanes.map((members) => ({ members, queued }));
    }),
  };
}

class Timeline {
  constructor() {
    const { starts, lanes, runStarts } = layOutLanes();
    this.starts = starts;
    this.lanes = lanes;
    this.runStarts = runStarts;
    this.whole = starts.reduce((end, start, at) => Math.max(end, start + attempts.wallMs[at]), 1);
    this.from = 0;
    this.to = this.whole;
    this.canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
    this.laneHeight = Math.min(18, 400 / Math.max(lanes.length, 1));
    this.width = 1;
  }

  /** @param {number} time */
  xOf(time) {
    return ((time - this.from) / (this.to - this.from)) * this.width;
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + (x / this.width) * (this.to - this.from);
  }

  draw() {
    const height = Math.ceil(this.lanes.length * this.laneHeight) + AXIS_HEIGHT;
    this.width = this.canvas.clientWidth;
    this.canvas.style.height = `${height}px`;
    this.canvas.width = this.width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    const pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.drawAxis(pen, height - AXIS_HEIGHT);
    this.drawLanes(pen);
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} bottom
   */
  drawAxis(pen, bottom) {
    const ticks = [0.01, 0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 10800, 21600, 86400, 604800];
    const tick = 1000 * (ticks.find((seconds) => seconds * 12000 > this.to - this.from) ?? 2592000);
    const [line, quiet] = ["--line", "--quiet"].map(themeColour);
    pen.font = "11px system-ui, sans-serif";
    for (let time = Math.ceil(this.from / tick) * tick; time < this.to; time += tick) {
      pen.fillStyle = line;
      pen.fillRect(Math.round(this.xOf(time)), 0, 1, bottom + 14);
      pen.fillStyle = quiet;
      pen.fillText(time === 0 ? "0" : duration(time), this.xOf(time) + 4, bottom + 14);
    }
    for (const start of this.runStarts) {
      for (let y = 0; y < bottom; y += 6) pen.fillRect(Math.round(this.xOf(start)), y, 1, 3);
    }
  }

  /** @param {CanvasRenderingContext2D} pen */
  drawLanes(pen) {
    const [queue, failed, ink] = ["--queue", "--failed", "--ink"].map(themeColour);
    const barHeight = Math.max(1, this.laneHeight > 5 ? this.laneHeight - 2 : this.laneHeight);
    const critical = new Set(summary.criticalPath);
    /** @type {[number, number, number, number][]} Failures and the critical path, which nothing may cover. */
    const marked = [];
    this.lanes.forEach(({ members, queued }, lane) => {
      const y = lane * this.laneHeight + 1;
      pen.fillStyle = queue;
      if (queued) pen.fillRect(this.xOf(queued[0]), y, this.xOf(queued[1]) - this.xOf(queued[0]), barHeight);
      let drawnTo = -1;
      for (const at of members) {
        const [left, right] = [this.xOf(this.starts[at]), this.xOf(this.starts[at] + attempts.wallMs[at])];
        if (right < 0 || left > this.width) continue;
        const width = Math.max(1, right - left - (right - left > 4 ? 1 : 0));
        if (attempts.state[at] === "failed" || critical.has(at)) marked.push([at, left, y, width]);
        if (right <= drawnTo) continue;
        pen.fillStyle = colourOf(attempts.step[at]);
        pen.fillRect(left, y, width, barHeight);
        drawnTo = left + width;
      }
    });
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [failed, ink, 1.5];
    for (const [at, left, y, width] of marked) {
      if (attempts.state[at] === "failed") pen.fillRect(left, y, Math.max(3, width), Math.max(3, barHeight));
      if (critical.has(at)) pen.strokeRect(left, y, width, barHeight);
    }
  }

  /** @param {MouseEvent} event */
  describe(event) {
    const lane = this.lanes[Math.floor(event.offsetY / this.laneHeight)];
    const [early, late] = [this.timeAt(event.offsetX - 1), this.timeAt(event.offsetX + 1)];
    const at = lane?.members.find((at) => this.starts[at] <= late && early <= this.starts[at] + attempts.wallMs[at]);
    if (at !== undefined) {
      const used = `${duration(attempts.wallMs[at])}, ${size(attempts.peakMem[at])}`;
      return [attempts.name[at], `${attempts.cause[at] ?? attempts.state[at]}; ${used}`, placeOf(at)].join("\n");
    }
    const [from, to] = lane?.queued ?? [0, 0];
    return from < late && early < to ? `queued for ${duration(to - from)}\n${placeOf(lane.members[0])}` : "";
  }

  listen() {
    const tip = byId("tip");
    let pressedAt = 0;
    this.canvas.onmousedown = (event) => (pressedAt = event.offsetX);
    this.canvas.onmouseup = (event) => {
      const [left, right] = [pressedAt, event.offsetX].sort((a, b) => a - b);
      const from = this.timeAt(left);
      [this.from, this.to] = right - left > 4 ? [from, Math.max(this.timeAt(right), from + 10)] : [0, this.whole];
      this.draw();
    };
    this.canvas.onmousemove = (event) => {
      tip.textContent = this.describe(event);
      tip.hidden = !tip.textContent;
      tip.style.left = `${Math.max(0, Math.min(event.offsetX + 12, this.width - tip.offsetWidth))}px`;
      tip.style.top = `${event.offsetY + 16}px`;
    };
    this.canvas.onmouseleave = () => (tip.hidden = true);
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }
}

/** @param {Timeline} timeline */
function showLegend(timeline) {
  /** @type {(label: string, style: string) => void} */
  const add = (label, style) => {
    const swatch = make("i", "");
    swatch.style.cssText = style;
    byId("legend").append(make("span", "", swatch, label));
  };
  const steps = [...new Set(attempts.step)].slice(0, 40);
  for (const step of steps) add(summary.steps[step], `background: ${colourOf(step)}`);
  if (attempts.state.includes("failed")) add("failed", "background: var(--failed)");
  if (timeline.lanes.some((lane) => lane.queued)) add("in the queue", "background: var(--queue)");
  if (summary.criticalPath.length > 0) add("critical path", "border: 1.5px solid var(--ink)");
  if (timeline.runStarts.length > 0) add("a later run begins", "width: 1px; border-left: 1px dashed var(--quiet)");
}

function showTimeline() {
  const timeline = new Timeline();
  timeline.draw();
  timeline.listen();
  showLegend(timeline);
  const path = summary.criticalPath;
  if (path.length === 0) return;
  const links = path.map((at) => `${attempts.name[at]} (${duration(attempts.wallMs[at])})`);
  if (links.length > 12) links.splice(6, links.length - 11, `${links.length - 11} more`);
  const working = path.reduce((sum, at) => sum + attempts.wallMs[at], 0);
  const waiting = duration(Math.max(0, timeline.whole - working));
  byId("path").textContent = `Critical path, ${duration(working)} running and ${waiting} waiting: ${links.join(" → ")}`;
}
