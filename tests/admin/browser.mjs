// Usage: node browser.mjs URL WIDTH PICTURE EXPRESSION...
// Opens a page in Chromium, waits for each expression in turn to be true in it, and prints its HTML.

import { spawn } from "node:child_process";
import { writeFileSync } from "node:fs";
import { setTimeout as pause } from "node:timers/promises";

const PATIENCE_MS = 120_000;
const [url, width, picture, ...expressions] = process.argv.slice(2);

const flags = `--headless --disable-gpu --disable-quic --no-first-run --disable-sync --no-proxy-server --hide-scrollbars
  --disable-background-networking --disable-component-update --remote-debugging-pipe --user-data-dir=chromium`;
const chromium = spawn("chromium", [...flags.split(/\s+/), ...(process.geteuid() === 0 ? ["--no-sandbox"] : [])],
  { stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"], detached: true });
process.on("exit", () => process.kill(-chromium.pid, "SIGKILL"));

let [unread, onAnswer, sessionId, html] = ["", null, undefined, ""];
setTimeout(() => {
  console.error(`never true: ${expressions[0]}\n${html}`);
  process.exit(1);
}, PATIENCE_MS);

chromium.stdio[4].setEncoding("utf8").on("data", (text) => {
  const messages = (unread + text).split("\0");
  unread = messages.pop();
  for (const { id, method, params, result } of messages.map((message) => JSON.parse(message))) {
    if (method === "Runtime.exceptionThrown") throw new Error(JSON.stringify(params));
    if (id) onAnswer(result);
  }
});

function call(method, params) {
  chromium.stdio[3].write(`${JSON.stringify({ id: 1, method, params, sessionId })}\0`);
  return new Promise((resolve) => (onAnswer = resolve));
}

const evaluate = async (expression) => (await call("Runtime.evaluate", { expression }))?.result.value;

const { targetId } = await call("Target.createTarget", { url: "about:blank" });
({ sessionId } = await call("Target.attachToTarget", { targetId, flatten: true }));
await call("Runtime.enable");
await call("Emulation.setDeviceMetricsOverride", { width: Number(width), height: 900, deviceScaleFactor: 1, mobile: false });
await call("Page.navigate", { url });
while (expressions.length > 0) {
  if (await evaluate(`!!(${expressions[0]})`)) expressions.shift();
  else await pause(50);
  html = await evaluate("document.body.outerHTML");
}
const { data } = await call("Page.captureScreenshot", { captureBeyondViewport: true });
writeFileSync(picture, data, "base64");
process.stdout.write(html, () => process.exit());
