// Figures and names as people read them.

/** @type {(count: number) => string} */
export const number = (count) => Math.ceil(count).toLocaleString("en");

/** @type {(value: number) => string} */
const threeFigures = (value) => String(Number(value.toPrecision(3)));

/** @type {(count: number) => string} */
export function brief(count) {
  if (count < 1e3) return threeFigures(count);
  return count < 1e6 ? `${threeFigures(count / 1e3)}k` : `${threeFigures(count / 1e6)}M`;
}

/** @type {(bytes: number) => string} */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${threeFigures(bytes / 1024 ** power)} ${units[power]}`;
}

/** @type {(seconds: number) => string} */
export function span(seconds) {
  if (seconds > 0 && seconds < 1) return `${threeFigures(seconds * 1e3)} ms`;
  if (seconds < 60) return `${threeFigures(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(seconds % 60)} s`.replace(" 0 s", "");
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

/** @type {(seconds: ?number) => string} */
export const eta = (seconds) => span(Math.ceil(seconds || 0));

/** @type {(name: import("./api.js").Name) => string} */
function text(name) {
  if (typeof name === "string") return name;
  const isPlain = (/** @type {number} */ byte) => byte >= 0x20 && byte < 0x7f;
  const escaped = (/** @type {number} */ byte) => `\\x${byte.toString(16).padStart(2, "0")}`;
  return name.map((byte) => (isPlain(byte) ? String.fromCharCode(byte) : escaped(byte))).join("");
}

/** @type {(name: import("./api.js").Bucket & {key?: import("./api.js").Name}) => string} */
export const path = ({ type, bucket, key }) => [type, bucket, key || ""].map(text).filter(Boolean).join("/");
