// Fills in the page.

/* global summary, attempts, byId, make, duration, size, number, placeOf, showTimeline */

const ROWS_AT_ONCE = 50;

/** @param {(string | Node)[]} cells */
function tableRow(...cells) {
  return make("tr", "", ...cells.map((cell) => make("td", "", cell)));
}

/** @param {number} ms Since 1970. */
function moment(ms) {
  // Swedish writes dates as ISO 8601 does.
  return new Date(ms).toLocaleString("sv");
}

function showHeader() {
  const { run } = summary;
  document.title = byId("title").textContent = `flow run ${run.run}`;
  byId("state").textContent = run.state;
  byId("state").classList.add(run.state);
  byId("command").textContent = run.command;
  const coreMs = attempts.wallMs.reduce((sum, wall, at) => sum + wall * attempts.cores[at], 0);
  const waits = Object.values(summary.jobs).flatMap(({ queued }) => (queued ? [queued[1] - queued[0]] : []));
  const totals = [
    ["Started", moment(Date.parse(run.started))],
    ["Took", run.seconds === null ? "" : duration(run.seconds * 1000)],
    ["Tasks done", `${number(run.done)} of ${number(run.total)}`],
    ["From earlier runs", run.done > run.ran ? number(run.done - run.ran) : ""],
    ["Failed", number(run.failed)],
    ["Core time", duration(coreMs)],
    ["Jobs", waits.length > 0 ? number(waits.length) : ""],
    ["Median queue wait", waits.length > 0 ? duration(Math.max(0, spread(waits).median)) : ""],
  ];
  for (const [name, value] of totals) {
    if (value) byId("totals").append(make("div", "", make("dt", "", name), make("dd", "", value)));
  }
  byId("details").append(...summary.details.map((pair) => tableRow(...pair)));
}

function showFailures() {
  const section = byId("failures");
  section.hidden = summary.failures.length === 0;
  for (const { count, names, cause, output, hint } of summary.failures) {
    const article = make("article", "", make("h3", "", [names[0], cause].filter(Boolean).join(": ")));
    const unnamed = count > names.length ? ` and ${number(count - names.length)} more` : "";
    if (count > 1) article.append(make("p", "quiet", `Similar: ${names.slice(1).join(", ")}${unnamed}`));
    if (output) article.append(make("pre", "", output));
    if (hint) article.append(make("p", "quiet", `Help: ${hint}`));
    section.append(article);
  }
  const unshown = summary.run.failed - summary.failures.reduce((sum, group) => sum + group.count, 0);
  if (unshown > 0) section.append(make("p", "quiet", `And ${number(unshown)} more: search the tasks for "failed".`));
}

/** @param {number[]} values */
function spread(values) {
  const sorted = Float64Array.from(values).sort();
  return { median: sorted[sorted.length >> 1], most: sorted[sorted.length - 1] };
}

/**
 * @param {number[]} used
 * @param {number[]} asked
 * @param {(amount: number) => string} shown
 */
function meter(used, asked, shown) {
  const { median, most } = spread(used);
  const limit = spread(asked).most;
  if (limit === 0) return make("span", "", shown(most), make("span", "quiet", " at most; no request"));
  const bars = [most, median].map((amount) => {
    const bar = make("i", "");
    bar.style.width = `${Math.min(100, (100 * amount) / limit)}%`;
    return bar;
  });
  const cell = make("span", "", make("span", "meter", ...bars), `${shown(most)} of ${shown(limit)}`);
  cell.title = `median ${shown(median)}`;
  return cell;
}

function showUsage() {
  /** @type {number[][]} */
  const byStep = summary.steps.map(() => []);
  attempts.step.forEach((step, at) => {
    if (attempts.state[at] !== "running" && attempts.state[at] !== "adopted") byStep[step].push(at);
  });
  const titles = ["Step", "Attempts", "Memory", "Time", "Busy cores"];
  byId("usage").append(make("tr", "", ...titles.map((title) => make("th", "", title))));
  byStep.forEach((members, step) => {
    if (members.length === 0) return;
    /** @param {number[]} column */
    const of = (column) => members.map((at) => column[at]);
    const busy = members.map((at) => attempts.cpuMs[at] / Math.max(10, attempts.wallMs[at]));
    const memory = meter(of(attempts.peakMem), of(attempts.mem), size);
    const time = meter(of(attempts.wallMs), of(attempts.walltime).map((seconds) => seconds * 1000), duration);
    const cores = meter(busy, of(attempts.cores), (count) => String(+count.toFixed(1)));
    byId("usage").append(tableRow(summary.steps[step], number(members.length), memory, time, cores));
  });
}

/** @param {number} at */
function stateOf(at) {
  return [attempts.state[at], attempts.cause[at]].filter(Boolean).join(": ");
}

/** @type {{title: string, key: (at: number) => number | string, shown: (at: number) => string | Node}[]} */
const TASK_COLUMNS = [
  { title: "Task", key: (at) => attempts.name[at], shown: (at) => attempts.name[at] },
  { title: "State", key: stateOf, shown: (at) => make("span", attempts.state[at], stateOf(at)) },
  { title: "Run", key: (at) => attempts.run[at], shown: (at) => String(attempts.run[at]) },
  { title: "Started", key: (at) => at, shown: (at) => moment(summary.origin + attempts.startMs[at]) },
  { title: "Time", key: (at) => attempts.wallMs[at], shown: (at) => duration(attempts.wallMs[at]) },
  { title: "CPU", key: (at) => attempts.cpuMs[at], shown: (at) => duration(attempts.cpuMs[at]) },
  { title: "Memory", key: (at) => attempts.peakMem[at], shown: (at) => size(attempts.peakMem[at]) },
  { title: "Where", key: placeOf, shown: placeOf },
];

function showTasks() {
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const [head, body] = [make("tr", ""), make("tbody", "")];
  const order = attempts.name.map((_, at) => at);
  /** @type {string[] | undefined} Made at the first search. */
  let texts;
  let shown = ROWS_AT_ONCE;

  const refresh = () => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length > 0) {
      texts ??= attempts.name.map((name, at) => `${name} ${stateOf(at)} ${placeOf(at)}`.toLowerCase());
    }
    const found = order.filter((at) => words.every((word) => texts?.[at].includes(word)));
    body.replaceChildren(...found.slice(0, shown).map((at) => tableRow(...TASK_COLUMNS.map((it) => it.shown(at)))));
    byId("found").textContent = `${number(found.length)} of ${number(order.length)} attempts`;
    byId("more").hidden = found.length <= shown;
  };
  for (const { title, key } of TASK_COLUMNS) {
    const cell = make("th", "", make("button", "", title));
    cell.onclick = () => {
      const sign = cell.ariaSort === "descending" ? 1 : -1;
      const keys = attempts.name.map((_, at) => key(at));
      order.sort((a, b) => (keys[a] === keys[b] ? a - b : keys[a] < keys[b] ? -sign : sign));
      for (const other of head.children) other.ariaSort = null;
      cell.ariaSort = sign > 0 ? "ascending" : "descending";
      refresh();
    };
    head.append(cell);
  }
  search.oninput = () => {
    shown = ROWS_AT_ONCE;
    refresh();
  };
  byId("more").onclick = () => {
    shown += 10 * ROWS_AT_ONCE;
    refresh();
  };
  byId("tasks").append(make("thead", "", head), body);
  refresh();
}

showHeader();
showFailures();
showTimeline();
showUsage();
showTasks();
