// Line charts and histograms, drawn as SVG at the size that the page gives them.

import { fill, shape } from "./dom.js";
import { brief, number, span } from "./format.js";

const AXIS_WIDTH = 40;
const AXIS_HEIGHT = 16;
const TOP_MARGIN = 6;
const MIN_LABEL_WIDTH = 48;

/**
 * The least of 2, 4, 6, 8, 10, 20 and so on that is at least `value`.
 * @type {(value: number) => number}
 */
function roundedUp(value) {
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return Math.max(Math.ceil(value / step), 1) * step;
}

/**
 * Draws series that have a value a second and end now.
 * @param {Element} svg
 * @param {Record<string, number[]>} series  By CSS class.
 */
export function drawLines(svg, series) {
  const { width, height } = svg.getBoundingClientRect();
  const floor = height - AXIS_HEIGHT;
  const top = roundedUp(Math.max(...Object.values(series).flat()));
  const seconds = Math.max(Math.ceil(Object.values(series)[0].length / 60), 1) * 60;
  const x = (/** @type {number} */ age) => width - (age / seconds) * (width - AXIS_WIDTH);
  const y = (/** @type {number} */ value) => floor - (value / top) * (floor - TOP_MARGIN);
  const grid = [0, top / 2, top].flatMap((value) => [
    shape("line", { class: "grid", x1: AXIS_WIDTH, x2: width, y1: y(value), y2: y(value) }),
    shape("text", { x: AXIS_WIDTH - 6, y: y(value) + 4, "text-anchor": "end" }, brief(value)),
  ]);
  const traces = Object.entries(series).map(([name, values]) => {
    const points = values.map((value, index) => `${x(values.length - 1 - index)},${y(value)}`).join(" ");
    const area = `${x(values.length - 1)},${floor} ${points} ${width},${floor}`;
    return shape("g", { class: name },
      shape("polygon", { class: "area", points: area }), shape("polyline", { class: "trace", points }));
  });
  fill(svg, [
    ...grid,
    ...traces,
    shape("text", { x: AXIS_WIDTH, y: height - 2 }, `${span(seconds)} ago`),
    shape("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
  ]);
}

/**
 * @param {Element} svg
 * @param {import("./api.js").Distribution} distribution
 */
export function drawHistogram(svg, { buckets }) {
  const { width, height } = svg.getBoundingClientRect();
  const floor = height - AXIS_HEIGHT;
  const tallest = Math.max(...buckets.map((bucket) => bucket.count));
  const step = width / Math.max(buckets.length, 6);
  const labelEvery = Math.ceil(MIN_LABEL_WIDTH / step);
  const bounds = buckets.map((bucket) => span(bucket.up_to_us / 1e6));
  const captions = buckets.map((bucket, index) => `${number(bucket.count)} up to ${bounds[index]}`);
  const bars = buckets.flatMap(({ count }, index) => {
    const length = count && Math.max((count / tallest) * floor, 1.5);
    const place = { x: index * step + 2, y: floor - length, width: step - 4, height: length };
    const bar = shape("rect", { class: "bar", rx: 2, ...place }, shape("title", {}, captions[index]));
    const end = { x: (index + 1) * step - 2, y: height - 2, "text-anchor": "end" };
    return (index + 1) % labelEvery ? [bar] : [bar, shape("text", end, `≤${bounds[index]}`)];
  });
  svg.setAttribute("aria-label", captions.join(", ") || "Nothing measured yet");
  fill(svg, [shape("line", { class: "grid", x1: 0, x2: width, y1: floor, y2: floor }), ...bars]);
}
