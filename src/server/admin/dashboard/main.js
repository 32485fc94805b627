// Reads /status once a second, keeps a history for each executor, and wires the controls.

import { ALL, measure } from "./figures.js";
import { Plot } from "./plot.js";
import { showApps, showDraining, showExecutors, showRunning, showTiles } from "./tables.js";
import { byId, count, duration } from "./text.js";

/**
 * @typedef {import("./figures.js").Status} Status
 * @typedef {import("./figures.js").Point} Point
 */

const INTERVAL_MS = 1000;
const PATIENCE_MS = 5000;
const HISTORY_SECONDS = 900;
const RELOAD_OUTCOMES = {
  applied: ["Reloaded", "teal"],
  partial: ["Reloaded only in part", "amber"],
  refused: ["Not reloaded", "red"],
};

const COUNTS = { format: count, leastStep: 1 };
const TIMES = { format: duration, leastStep: 0.000_05 };
/** @type {import("./plot.js").Design[]} */
const DESIGNS = [
  { title: "Threads", unit: "", ...COUNTS, series: [["threads", "threads", "blue"], ["active", "active", "teal"]] },
  { title: "Backlog", unit: "requests", ...COUNTS,
    series: [["submitted", "submitted_count", "violet"], ["queued", "queued", "amber"], ["heldBack", "held back", "blue"]] },
  { title: "Queue wait", unit: "until a thread starts", ...TIMES,
    series: [["waitP99", "p99", "amber"], ["waitP50", "p50", "blue"], ["waitMean", "mean", "teal"]] },
  { title: "Rate", unit: "requests a second", ...COUNTS,
    series: [["served", "served", "teal"], ["clientErrors", "4xx", "amber"], ["serverErrors", "5xx", "red"]] },
  { title: "Latency", unit: "head to last byte", ...TIMES,
    series: [["latencyP99", "p99", "amber"], ["latencyP50", "p50", "blue"], ["latencyMean", "mean", "teal"]] },
  { title: "Rejections", unit: "a second", ...COUNTS,
    series: [["rejected", "rejected", "red"], ["expired", "expired in the queue", "violet"]] },
];

const [executorChoice, spanChoice, themeChoice] =
  ["executor", "span", "theme"].map((id) => /** @type {HTMLSelectElement} */ (byId(id)));

/** @type {{status: ?Status, histories: Map<string, Point[]>}} */
let live = { status: null, histories: new Map() };
/** @type {?typeof live} */
let paused = null;
/** @type {?number} */
let pointerAgo = null;
/** The time of the last reload that was shown, so that a notice stays dismissed. */
let shownReload = "";

const plots = DESIGNS.map((design) => new Plot(design, (ago) => {
  pointerAgo = ago;
  drawPlots();
}));

/** @param {string} path */
function urlOf(path) {
  // fetch refuses a URL with a login in it, which the page's own may have.
  return new URL(path, location.origin + location.pathname);
}

/** @param {Status} status */
function record(status) {
  const before = live.status && live.status.uptime_seconds < status.uptime_seconds ? live.status : null;
  const histories = new Map([ALL, ...Object.keys(status.executors)].map((scope) => {
    const earlier = (before && live.histories.get(scope)) ?? [];
    const kept = earlier.filter(({ time }) => time >= status.uptime_seconds - HISTORY_SECONDS);
    return [scope, [...kept, measure(status, before ?? status, scope)]];
  }));
  live = { status, histories };
}

/** @param {string[]} scopes */
function offerExecutors(scopes) {
  if ([...executorChoice.options].map(({ value }) => value).join("\n") === scopes.join("\n")) return;
  const chosen = executorChoice.value;
  executorChoice.replaceChildren(...scopes.map((scope) =>
    new Option(scope === ALL ? "Whole server" : `Executor ${scope}`, scope, false, scope === chosen)));
}

function drawPlots() {
  const history = (paused ?? live).histories.get(executorChoice.value);
  if (!history) return;
  const [span, now] = [Number(spanChoice.value), history[history.length - 1].time];
  const points = history.filter(({ time }) => time >= now - span);
  const wanted = now - (pointerAgo ?? 0) * span;
  const nearest = points.reduce((a, b) => (Math.abs(a.time - wanted) < Math.abs(b.time - wanted) ? a : b));
  for (const plot of plots) plot.draw(points, span, pointerAgo === null ? null : nearest);
}

function show() {
  const { status, histories } = paused ?? live;
  if (!status) return;
  offerExecutors([...histories.keys()]);
  byId("about").textContent = `${status.version}, up ${duration(Math.ceil(status.uptime_seconds))}`;
  showTiles(status, histories.get(executorChoice.value)?.at(-1)?.values ?? {});
  showExecutors(status);
  showApps(status);
  showDraining(status);
  showRunning(status, executorChoice.value);
  drawPlots();
}

/**
 * @param {string} text
 * @param {string} colour
 */
function showState(text, colour) {
  const badge = byId("state");
  if (badge.textContent !== text) badge.textContent = text;
  badge.className = `badge ${colour}`;
  document.body.classList.toggle("stale", colour === "red");
}

async function poll() {
  // The request is not aborted, as that would close the sign-in box that it may have raised.
  const late = setTimeout(() => showState("no answer", "red"), PATIENCE_MS);
  const response = await fetch(urlOf("status")).catch(() => null);
  /** @type {?Status} */
  const status = response?.ok ? await response.json().catch(() => null) : null;
  clearTimeout(late);
  setTimeout(poll, INTERVAL_MS);
  if (!status) return showState(response ? `refused: ${response.status}` : "no answer", "red");
  record(status);
  showReload(status.last_reload);
  if (paused) return showState("paused", "muted");
  showState(status.stopping ? "stopping" : "live", status.stopping ? "amber" : "teal");
  show();
}

async function reloadConf() {
  const request = { method: "POST", headers: { "X-Quaycat-Admin": "1" } };
  const response = await fetch(urlOf("reload"), request).catch(() => null);
  // The outcome of a reload that ran comes with the next status.
  if (response && [200, 409, 422].includes(response.status)) return;
  showNotice(response ? await response.text() : "The server did not answer.", "red");
}

/** @param {Status["last_reload"]} reload */
function showReload(reload) {
  if (!reload || reload.time === shownReload) return;
  shownReload = reload.time;
  const [verdict, colour] = RELOAD_OUTCOMES[reload.outcome];
  showNotice([`${verdict} at ${new Date(reload.time).toLocaleString()}`, ...reload.problems].join("\n"), colour);
}

/**
 * @param {string} text
 * @param {string} colour
 */
function showNotice(text, colour) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.className = `card ${colour}`;
  notice.hidden = false;
}

function applyTheme() {
  document.documentElement.dataset.theme = themeChoice.value;
  localStorage.setItem("theme", themeChoice.value);
}

byId("plots").append(...plots.map(({ figure }) => figure));
byId("reload").addEventListener("click", reloadConf);
byId("notice").addEventListener("click", () => (byId("notice").hidden = true));
byId("pause").addEventListener("click", () => {
  paused = paused ? null : live;
  byId("pause").textContent = paused ? "Resume" : "Pause";
  show();
});
executorChoice.addEventListener("change", show);
spanChoice.addEventListener("change", drawPlots);
themeChoice.addEventListener("change", applyTheme);
addEventListener("resize", drawPlots);
poll();
themeChoice.value = localStorage.getItem("theme") ?? "";
applyTheme();
