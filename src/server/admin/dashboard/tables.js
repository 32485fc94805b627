// The tiles and tables, which show the latest reading.

import { ALL, executorOf, sum } from "./figures.js";
import { byId, bytes, count, duration, element } from "./text.js";

/**
 * @typedef {import("./figures.js").Status} Status
 * @typedef {{cells: (Node | string)[], remarks?: HTMLElement[]}} Row
 */

const MOST_ROWS = 200;
/** @type {Record<string, string>} */
const STATE_COLOURS = { running: "teal", starting: "blue", stopped: "amber", waiting: "amber", unbuilt: "muted" };

/**
 * @param {string} id
 * @param {Record<string, string>} columns Each heading, with the class of its cells.
 * @param {Row[]} rows
 * @param {string} whenEmpty
 */
function fill(id, columns, rows, whenEmpty) {
  const classes = Object.values(columns);
  /** @type {(className: string, content: Node | string) => HTMLElement} */
  const wideRow = (className, content) => {
    const cell = element("td", className, content);
    cell.setAttribute("colspan", String(classes.length));
    return element("tr", "", cell);
  };
  const headings = Object.keys(columns).map((name, i) => element("th", classes[i].replace("code", ""), name));
  const body = rows.flatMap(({ cells, remarks = [] }) => [
    element("tr", "", ...cells.map((cell, i) => element("td", classes[i], cell))),
    ...remarks.map((remark) => wideRow("remark", remark)),
  ]);
  const table = byId(id);
  // Replacing the rows would undo a selection that is about to be copied.
  const selection = getSelection();
  if (selection?.type === "Range" && table.contains(selection.anchorNode)) return;
  table.replaceChildren(
    element("thead", "", element("tr", "", ...headings)),
    element("tbody", "", ...(body.length > 0 ? body : [wideRow("empty", whenEmpty)])),
  );
}

/** @param {number} value */
function alarming(value) {
  return element("span", value > 0 ? "red" : "", count(value));
}

/**
 * @param {Status} status
 * @param {Record<string, number>} values
 */
export function showTiles({ process, connectors, unsaved_sessions }, values) {
  const served = Object.entries(connectors).filter(([name]) => name !== "admin");
  const connections = sum(served, ([, connector]) => connector.connections);
  /** @type {[string, Node | string, string][]} */
  const tiles = [
    ["Requests a second", count(values.requests), `${count(connections)} connections`],
    ["Mean latency", duration(values.latencyMean), `p99 ${duration(values.latencyP99)}`],
    ["Active threads", count(values.active), `of ${count(values.threads)}, up to ${count(values.maxThreads)}`],
    ["Queued", count(values.queued), `mean wait ${duration(values.waitMean)}`],
    ["Refused a second", alarming(values.rejected + values.expired), `${count(values.serverErrors)} answered 5xx`],
    ["Memory", bytes(process?.resident_bytes ?? NaN),
      `CPU ${count(values.cpu * 100)}%, ${count(process?.descriptors ?? NaN)} fds`],
  ];
  if (unsaved_sessions > 0) tiles.unshift(["Unsaved sessions", alarming(unsaved_sessions), "lost at a stop; see the log"]);
  byId("tiles").replaceChildren(...tiles.map(([title, value, detail]) =>
    element("div", "card", element("dt", "", title), element("dd", "value", value), element("dd", "muted", detail))));
}

/** @param {Status} status */
export function showExecutors(status) {
  const numbers = ["Min", "Max", "Threads", "Largest", "Active", "Queued", "Completed", "Rejected", "Expired"];
  const columns = { Name: "", Kind: "", Dispatcher: "", ...Object.fromEntries(numbers.map((name) => [name, "number"])) };
  const rows = Object.entries(status.executors).map(([name, e]) => ({
    cells: [
      element("b", "", name),
      element("span", "badge blue", e.kind),
      e.dispatcher,
      ...[e.min_threads, e.max_threads, e.threads, e.largest, e.active, e.queued, e.completed].map(count),
      ...[e.rejected, e.expired].map(alarming),
    ],
  }));
  fill("executors", columns, rows, "");
}

/** @param {import("./figures.js").App} app */
function remarksOn({ error, state, process }) {
  const remarks = [];
  if (error) {
    const preface = state === "running" ? "An earlier version is serving: " : "";
    remarks.push(element("span", state === "unbuilt" ? "muted" : "red", preface, error));
  }
  if (process) {
    const exit = process.last_exit ? `; last exit: ${process.last_exit}` : "";
    const text = `process ${process.pid ?? "–"} ${process.state}, ${process.restarts} restarts${exit}`;
    remarks.push(element("span", process.state === "running" ? "muted" : "red", text));
  }
  return remarks;
}

/** @param {Status} status */
export function showApps(status) {
  const columns = { App: "", State: "", Kind: "", Executor: "", Requests: "number", "5xx": "number", Sessions: "number" };
  const rows = Object.entries(status.apps).map(([name, app]) => ({
    cells: [
      element("b", "", app.host ?? "", app.path),
      element("span", `badge ${STATE_COLOURS[app.state] ?? "red"}`, app.state),
      app.kind ?? "–",
      executorOf(status, name) ?? "–",
      count(app.requests.total),
      alarming(app.requests.by_status["5xx"]),
      count(app.sessions ?? NaN),
    ],
    remarks: remarksOn(app),
  }));
  fill("apps", columns, rows, "No app is deployed.");
}

/** @param {Status} status */
export function showDraining({ draining }) {
  const rows = draining.map(({ app, kind, version, age_seconds: age }) => ({
    cells: [element("b", "", app), kind, count(version), duration(age)],
  }));
  byId("draining-card").hidden = rows.length === 0;
  fill("draining", { App: "", Kind: "", Version: "number", "Draining for": "number" }, rows, "");
}

/**
 * @param {Status} status
 * @param {string} scope
 */
export function showRunning(status, scope) {
  const running = status.running.filter(({ executor }) => scope === ALL || executor === scope);
  const rows = running.slice(0, MOST_ROWS).map(({ age_seconds: age, thread, request }) => ({
    cells: [element("span", age >= 10 ? "red" : age >= 1 ? "amber" : "", duration(age)), thread, request],
  }));
  const amount = running.length > MOST_ROWS ? `the oldest ${MOST_ROWS}` : `${running.length}, oldest first`;
  byId("running-count").textContent = running.length > 0 ? amount : "";
  fill("running", { Age: "number", Thread: "", Request: "code" }, rows, "No handler is running.");
}
