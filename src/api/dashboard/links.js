// The map of sites, and a card for each link.

import { order } from "./api.js";
import { drawHistogram, drawLines } from "./charts.js";
import { fill, find, shape, show } from "./dom.js";
import { eta, number, size, span } from "./format.js";

/** @typedef {import("./api.js").Link} Link */

const LATENCIES = /** @type {const} */ (["commit_to_receipt", "queue_latency", "put_latency"]);
const NODE = { width: 124, height: 34, pitch: 48, letters: 15 };

/** @type {Record<string, string>} */
const TONES = {
  connected: "good", consuming: "good", stopped: "warn",
  caught_up: "good", keeping_up: "good", catching_up: "warn", measuring: "warn", syncing: "warn",
};

/** @type {(link: Link) => boolean} */
const isStoppedHere = (link) => [link.producer, link.consumer].some((end) => end && end.state === "stopped");

/** @type {(link: Link) => "up" | "stopped" | "down"} */
export function condition(link) {
  if (link.problems.length) return "down";
  return isStoppedHere(link) || link.stopped_there ? "stopped" : "up";
}

/** @type {(status: import("./api.js").Status) => void} */
export function drawMap({ cluster_name, store_healthy, peers }) {
  const svg = find("#map");
  const height = Math.max(peers.length, 2) * NODE.pitch;
  svg.setAttribute("height", String(height));
  const [right, middle] = [svg.getBoundingClientRect().width - NODE.width - 1, height / 2];
  /** @type {(name: string, x: number, y: number) => SVGElement[]} */
  const node = (name, x, y) => [
    shape("rect", { x, y: y - NODE.height / 2, width: NODE.width, height: NODE.height, rx: 9 }),
    shape("text", { class: "name", x: x + NODE.width / 2, y: y + 4.5, "text-anchor": "middle" },
      name.length > NODE.letters ? `${name.slice(0, NODE.letters - 1)}…` : name),
  ];
  const edges = peers.map((link, index) => {
    const y = middle + (index - (peers.length - 1) / 2) * NODE.pitch;
    const [from, state] = [NODE.width + 1, condition(link)];
    const rates = [
      link.consumer && `← ${number(link.recent.received_per_second)}/s`,
      link.producer && `${number(link.recent.sent_per_second)}/s →`,
    ];
    return shape("g", { "data-tone": { up: "good", stopped: "warn", down: "bad" }[state] },
      shape("path", { d: `M${from},${middle} C${from + 30},${middle} ${from + 20},${y} ${from + 60},${y} ` +
        `H${right}` }),
      shape("text", { x: right - 8, y: y - 7, "text-anchor": "end" },
        state === "up" ? rates.filter(Boolean).join(" · ") : state),
      ...node(link.name, right, y));
  });
  const own = shape("g", { "data-tone": store_healthy ? "good" : "bad" }, ...node(cluster_name, 1, middle));
  const description = peers.map((link) => `${link.name} is ${condition(link)}`).join(", ");
  svg.setAttribute("aria-label", description || "This site has no peers");
  fill(svg, [...edges, own]);
}

/**
 * Cards are kept between draws, so that the keyboard's focus stays where it is.
 * @param {Link[]} links
 * @param {import("./api.js").Stats} stats
 * @param {Record<string, import("./api.js").Point[]>} history
 */
export function drawCards(links, stats, history) {
  const list = find("#links");
  const shown = [...list.querySelectorAll("h2")].map((heading) => heading.textContent);
  if (shown.join() !== links.map((link) => link.name).join()) {
    list.replaceChildren(...links.map((link) => newCard(link.name)));
  }
  links.forEach((link, index) => {
    const card = list.children[index];
    drawState(card, link);
    drawTraffic(card, link, history[link.name] || []);
    for (const name of LATENCIES) {
      const latency = stats.peers[link.name][name];
      const figures = `p50 ${span(latency.p50_us / 1e6)} · p99 ${span(latency.p99_us / 1e6)}`;
      show(find(`.${name} b`, card), latency.count ? figures : "none yet");
      drawHistogram(find(`.${name} svg`, card), latency);
    }
  });
}

/** @type {(peer: string) => HTMLElement} */
function newCard(peer) {
  const template = /** @type {HTMLTemplateElement} */ (find("#link"));
  const card = find(".link", document.importNode(template.content, true));
  show(find("h2", card), peer);
  find("progress", card).setAttribute("aria-label", `How much ${peer} has applied`);
  const button = find("button", card);
  button.addEventListener("click", () => order(String(button.dataset.order), { peer }, find("#refusal")));
  return card;
}

/** @type {(card: Element, link: Link) => void} */
function drawState(card, link) {
  for (const [role, end] of Object.entries({ producer: link.producer, consumer: link.consumer })) {
    const [text, tone] = end ? [end.state, TONES[end.state] || "bad"] : ["unused", ""];
    show(find(`.${role}`, card), `${role} ${text}`, tone);
  }
  const { producer, forecast, round_trip_seconds: trip, clock_skew_seconds: skew } = link;
  const notes = [
    link.stopped_there && "stopped there",
    link.reachable ? trip && `round trip ${span(trip)}` : "not heard",
    skew && Math.abs(skew) >= 1 && `clock ${span(Math.abs(skew))} ${skew < 0 ? "behind" : "ahead"}`,
    producer && producer.bandwidth && `limited to ${size(producer.bandwidth)}/s`,
  ];
  show(find(".notes", card), notes.filter(Boolean).join(" · "));

  const [button, action] = [find("button", card), isStoppedHere(link) ? "Start" : "Stop"];
  show(button, action);
  button.dataset.order = action.toLowerCase();
  button.setAttribute("aria-label", `${action} ${link.name}`);

  const progress = find(".progress", card);
  progress.hidden = !forecast;
  if (forecast) {
    const percent = forecast.outlook === "keeping_up" ? 100 : forecast.percent_complete || 0;
    progress.dataset.tone = TONES[forecast.outlook] || "bad";
    find("progress", card).setAttribute("value", String(percent));
    show(find(".outlook", card), outlook(forecast));
  }
}

/** @type {(forecast: import("./api.js").Forecast) => string} */
function outlook({ outlook, percent_complete: percent, eta_99_seconds, eta_seconds }) {
  const prospect = outlook === "catching_up"
    ? `99% in ${eta(eta_99_seconds)} · 100% in ${eta(eta_seconds)}`
    : outlook.replace(/_/g, " ");
  return percent === null || percent === 100 ? prospect : `${Math.floor(percent)}% complete · ${prospect}`;
}

/** @type {(card: Element, link: Link, points: import("./api.js").Point[]) => void} */
function drawTraffic(card, { producer, recent }, points) {
  show(find(".sent", card), `${number(recent.sent_per_second)} sent`);
  show(find(".received", card), `${number(recent.received_per_second)} received`);
  show(find(".outstanding", card), producer
    ? `${number(producer.backlog)} · ${size(producer.backlog_bytes)} · lag ${span(producer.lag_seconds)}`
    : "nothing is sent");
  drawLines(find(".rates", card), {
    first: points.map((point) => point.sent_per_second),
    second: points.map((point) => point.received_per_second),
  });
  drawLines(find(".backlog", card), { third: points.map((point) => point.backlog) });
}
