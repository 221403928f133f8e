// Reads the daemon every second, and draws the page.

import { call, order } from "./api.js";
import { element, fill, find, show } from "./dom.js";
import { eta, number, size, span } from "./format.js";
import { condition, drawCards, drawMap } from "./links.js";
import { drawTargets, refreshHooks, refreshShelves } from "./lists.js";

/** @typedef {import("./api.js").Status} Status */

const INTERVAL_MS = 1000;

/** From the worst to the best: the first that any link has speaks for the site. */
const OUTLOOKS = [
  ["not_catching_up", "Not catching up", "bad"],
  ["syncing", "After a sync", "warn"],
  ["measuring", "Measuring", "warn"],
  ["catching_up", "", "warn"],
  ["keeping_up", "Keeping up", "good"],
  ["caught_up", "Yes", "good"],
];

/** @type {(health: string, tone: string, problems: string[]) => void} */
function drawHealth(health, tone, problems) {
  show(find("#health"), health, tone);
  fill(find("#problems"), problems.map((problem) => element("li", problem)));
}

/** @type {(status: Status) => void} */
function drawSite({ cluster_name, node_name, store, version, uptime_seconds, healthy, problems }) {
  document.title = `${cluster_name} · rabl`;
  show(find("#site"), cluster_name);
  show(find("#about"), `${store} store · node ${node_name} · rabl ${version} · up ${span(uptime_seconds)}`);
  drawHealth(healthy ? "healthy" : "unhealthy", healthy ? "good" : "bad", problems);
}

/** @type {(status: Status) => void} */
function drawAnswers({ peers, healthy }) {
  const up = peers.filter((link) => condition(link) === "up").length;
  const tone = up && up === peers.length ? "good" : "warn";
  show(find("#flow"), `${up} of ${peers.length} links`, healthy ? tone : "bad");
  const [sent, received] = /** @type {const} */ (["sent_per_second", "received_per_second"])
    .map((rate) => number(peers.reduce((sum, link) => sum + link.recent[rate], 0)));
  show(find("#flow-note"), `${sent}/s out, ${received}/s in`);

  const sending = peers.flatMap(({ name, producer, forecast }) =>
    (producer && forecast ? [{ name, ...producer, ...forecast }] : []));
  const [last] = sending.sort((one, other) => other.backlog - one.backlog);
  show(find("#behind"), number(last ? last.backlog : 0));
  show(find("#behind-note"), last && last.backlog
    ? `by ${last.name}: ${size(last.backlog_bytes)}\nthe oldest for ${span(last.lag_seconds)}`
    : "no change is waiting");

  const worst = OUTLOOKS.find(([outlook]) => sending.some((link) => link.outlook === outlook));
  const [outlook, words, mood] = worst || ["", "No link sends", ""];
  const slowest = sending.filter((link) => link.outlook === outlook);
  show(find("#eta"), words || `in ${eta(Math.max(...slowest.map((link) => link.eta_seconds || 0)))}`, mood);
  show(find("#eta-note"), slowest.map((link) => link.name).join(", "));
}

/** @type {() => Promise<void>} */
async function refresh() {
  /** @type {[Status, import("./api.js").Stats, Record<string, import("./api.js").Point[]>]} */
  const [status, stats, history] = await Promise.all([call("status"), call("stats"), call("history")]);
  drawSite(status);
  drawAnswers(status);
  drawMap(status);
  drawCards(status.peers, stats, history);
  drawTargets(status.targets);
  await refreshShelves(status, stats);
}

/**
 * Runs `task` for ever, and tells `settle` how each run ended.
 * @type {(task: () => Promise<void>, settle: (error?: Error) => void) => void}
 */
function repeat(task, settle) {
  task().then(() => settle(), settle).then(() => setTimeout(() => repeat(task, settle), INTERVAL_MS));
}

for (const action of ["start", "stop"]) {
  find(`#${action}-all`).addEventListener("click", () => order(action, {}, find("#refusal")));
}

const form = /** @type {HTMLFormElement} */ (find("#hooks form"));
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await order("hooks/add", Object.fromEntries(new FormData(form)), find("#hooks .alert"))) {
    form.reset();
  }
});

repeat(refresh, (error) => {
  document.body.classList.toggle("stale", Boolean(error));
  if (error) {
    drawHealth("unreachable", "bad", [`The daemon cannot be read, so the figures are old: ${error.message}`]);
  }
});
// Apart from the rest, because hooks live in the store, which may be down while the daemon is up.
repeat(refreshHooks, (error) => error && show(find("#hooks .total"), "unknown"));
