// The admin API, and the parts of its answers that the page reads.

/**
 * @typedef {string | number[]} Name  Bytes, where it is not UTF-8.
 * @typedef {{type: Name, bucket: Name}} Bucket
 * @typedef {Bucket & {key: Name}} ObjectName
 * @typedef {{state: string, backlog: number, backlog_bytes: number, lag_seconds: number,
 *   bandwidth: ?number}} Producer
 * @typedef {{outlook: string, percent_complete: ?number, eta_99_seconds: ?number,
 *   eta_seconds: ?number}} Forecast
 * @typedef {{sent_per_second: number, received_per_second: number}} Rates
 * @typedef {{name: string, producer: ?Producer, consumer: ?{state: string}, reachable: boolean,
 *   stopped_there: boolean, round_trip_seconds: ?number, clock_skew_seconds: ?number,
 *   problems: string[], forecast: ?Forecast, recent: Rates}} Link
 * @typedef {{name: string, destination: string, state: string, backlog: number, lag_seconds: number,
 *   last_error: ?string}} Target
 * @typedef {{cluster_name: string, node_name: string, version: string, store: string,
 *   uptime_seconds: number, healthy: boolean, store_healthy: boolean, problems: string[],
 *   parked: number, peers: Link[], targets: Target[]}} Status
 * @typedef {{count: number, p50_us: number, p99_us: number,
 *   buckets: {up_to_us: number, count: number}[]}} Distribution
 * @typedef {Record<"commit_to_receipt" | "queue_latency" | "put_latency", Distribution>} Latencies
 * @typedef {{conflicts: number, conflicts_held: number, peers: Record<string, Latencies>}} Stats
 * @typedef {Rates & {backlog: number}} Point
 * @typedef {{origin: string, deleted: boolean, bytes: number, preview: string}} Loser
 * @typedef {ObjectName & {id: number, loser: Loser}} Conflict
 * @typedef {{number: number, peer: string, object: ?ObjectName, bytes: number, reason: string}} Parked
 */

const READ_TIMEOUT_MS = 8000;

/**
 * Reads `path`, or posts `body` to it. The browser adds the token that it asked for.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(path, body) {
  const reading = new AbortController();
  setTimeout(() => reading.abort(), READ_TIMEOUT_MS);
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const options = body ? { ...post, body: JSON.stringify(body) } : { signal: reading.signal };
  // Built from the origin, because `fetch` refuses a URL that inherits a password from the page's.
  const response = await fetch(`${location.origin}/api/${path}`, options);
  if (response.ok) {
    return response.json();
  }
  const refusal = await response.json().catch(() => ({ error: `the daemon answered ${response.status}` }));
  throw new Error(refusal.error);
}

/**
 * Posts an order, and shows in `alert` why it was refused. Says whether it was carried out.
 * @param {string} path
 * @param {object} body
 * @param {Element} alert
 * @returns {Promise<boolean>}
 */
export async function order(path, body, alert) {
  alert.textContent = "";
  try {
    await call(path, body);
    return true;
  } catch (error) {
    alert.textContent = /** @type {Error} */ (error).message;
    return false;
  }
}
