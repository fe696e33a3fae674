// The page's data, and the ways in which it is shown. page.rs writes the data, and joins the three scripts into one.

/**
 * @typedef {object} Attempts A list for each field, in the order in which the attempts started.
 * @property {string[]} name
 * @property {number[]} step
 * @property {string[]} state
 * @property {Record<number, string>} cause
 * @property {number[]} run
 * @property {(number | null)[]} job
 * @property {number[]} startMs
 * @property {number[]} wallMs
 * @property {number[]} cpuMs
 * @property {number[]} peakMem
 * @property {number[]} cores
 * @property {number[]} mem 0 where none was asked for.
 * @property {number[]} walltime In seconds, likewise.
 *
 * @typedef {{id: string | null, node: string | null, queued: [number, number] | null}} Job
 * @typedef {{count: number, names: string[], cause: string, output: string, hint: string | null}} FailureGroup
 *
 * @typedef {object} Summary
 * @property {{run: number, state: string, command: string, started: string, seconds: number | null,
 *   total: number, done: number, ran: number, failed: number}} run
 * @property {number} origin
 * @property {string[]} steps
 * @property {Record<number, Job>} jobs
 * @property {FailureGroup[]} failures
 * @property {number[]} criticalPath
 * @property {[string, string][]} details
 */

/* exported summary, attempts, byId, make, duration, size, number, placeOf */

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Summary} */
const summary = JSON.parse(byId("summary").textContent ?? "");
/** @type {Attempts} */
const attempts = JSON.parse(byId("attempts").textContent ?? "");

/**
 * The one way in which data gets onto the page: a string is always text, never markup.
 * @param {string} tag
 * @param {string} className
 * @param {(string | Node)[]} children
 */
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/** @param {number} ms */
function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  if (ms < 10000) return `${+(ms / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  const amounts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const first = amounts.findIndex((amount) => amount > 0);
  return amounts.map((amount, at) => (amount > 0 && at <= first + 1 ? amount + "dhms"[at] : "")).join("");
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return +(bytes / 1024 ** power).toFixed(1) + "BKMGT"[power];
}

/** @param {number} count */
function number(count) {
  return count.toLocaleString("en");
}

/** @param {number} attempt */
function placeOf(attempt) {
  const job = summary.jobs[attempts.job[attempt] ?? 0];
  return [job?.node, job?.id && `job ${job.id}`].filter(Boolean).join(", ");
}
