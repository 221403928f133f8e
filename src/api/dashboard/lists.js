// Hooks, conflicts, parked items and feed targets.

import { call } from "./api.js";
import { element, fill, find, show } from "./dom.js";
import { number, path, size, span } from "./format.js";

const ROWS = 5;
const CELL_LETTERS = 160;

/** The counts at which the lists were last read. Their items can be large, so they are not polled. */
let listedAt = "";

/** @type {(section: string, rows: string[][]) => void} */
function drawTable(section, rows) {
  const cell = (/** @type {string} */ text) =>
    element("td", text.length > CELL_LETTERS ? `${text.slice(0, CELL_LETTERS)}…` : text);
  fill(find(`${section} tbody`), rows.map((row) => element("tr", ...row.map(cell))));
}

/** @type {(section: string, shown: number, held: number) => void} */
function drawTotal(section, shown, held) {
  show(find(`${section} .total`), shown < held ? `${shown} of ${number(held)}` : number(held));
}

/** @type {(loser: import("./api.js").Loser) => string} */
function preview({ deleted, bytes, preview: start }) {
  if (deleted) return "(a delete)";
  // A stray byte at the very end may only be a character that was cut in two.
  return start.slice(0, -1).includes("\ufffd") ? `(binary, ${size(bytes)})` : start;
}

/** @type {(targets: import("./api.js").Target[]) => void} */
export function drawTargets(targets) {
  find("#targets").hidden = !targets.length;
  drawTable("#targets", targets.map(({ name, destination, state, backlog, lag_seconds, last_error }) =>
    [name, destination, state, number(backlog), span(lag_seconds), last_error || ""]));
}

/** @type {() => Promise<void>} */
export async function refreshHooks() {
  /** @type {import("./api.js").Bucket[]} */
  const hooks = await call("hooks");
  fill(find("#hooks ul"), hooks.map((hook) => element("li", path(hook))));
  drawTotal("#hooks", hooks.length, hooks.length);
}

/** @type {(status: import("./api.js").Status, stats: import("./api.js").Stats) => Promise<void>} */
export async function refreshShelves(status, stats) {
  const counts = [status.parked, stats.conflicts, stats.conflicts_held].join();
  if (counts !== listedAt) {
    await Promise.all([refreshConflicts(stats), refreshParked()]).then(() => {
      listedAt = counts;
    });
  }
}

/** @type {(stats: import("./api.js").Stats) => Promise<void>} */
async function refreshConflicts({ conflicts: recorded, conflicts_held: held }) {
  /** @type {(after: number) => Promise<{conflicts: import("./api.js").Conflict[]}>} */
  const page = (after) => call(`conflicts?after=${after}&limit=${ROWS}`);
  const latest = await page(Math.max(recorded - ROWS, 0));
  // The latest may have been discarded.
  const { conflicts } = latest.conflicts.length < Math.min(held, ROWS) ? await page(0) : latest;
  drawTable("#conflicts", conflicts.reverse().map(({ id, loser, ...name }) =>
    [String(id), path(name), loser.origin, preview(loser)]));
  drawTotal("#conflicts", conflicts.length, held);
}

/** @type {() => Promise<void>} */
async function refreshParked() {
  /** @type {{held: number, items: import("./api.js").Parked[]}} */
  const { held, items } = await call(`parked?limit=${ROWS}`);
  drawTable("#parked", items.map(({ number: id, peer, object, bytes, reason }) =>
    [String(id), object ? path(object) : bytes ? `message, ${size(bytes)}` : "message", peer, reason]));
  drawTotal("#parked", items.length, held);
}
