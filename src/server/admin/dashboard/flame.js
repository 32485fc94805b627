// Draws stacks as a flame graph, callers above callees, and says its widest parts in sentences.

import { sentenceOn } from "./diagnosis.js";
import { groupBy } from "./figures.js";
import { isPlumbing, placesOf, threadsIn } from "./profile.js";
import { byId, count, element, paragraph, refill, words } from "./text.js";

/**
 * @typedef {import("./profile.js").Stack} Stack
 * @typedef {{state: string, names: string[], threads: number}} Path
 */

/** A frame with less than this share of the width is left out, which bounds how many are drawn. */
const LEAST_SHARE = 0.003;
const MOST_DEPTH = 100;
const MOST_SENTENCES = 3;
/** @type {Record<string, string>} */
const STATE_COLOURS = { running: "amber", waiting: "blue", suspended: "violet" };

/**
 * Of each run of plumbing, only the frame that the app or a library called is kept.
 * @param {Stack} stack
 * @returns {Path}
 */
function pathOf({ executor, state, frames, threads }) {
  const telling = frames.filter((frame, i) => !isPlumbing(frame) || (i > 0 && !isPlumbing(frames[i - 1])));
  const kept = (telling.length > 0 ? telling : frames.slice(-8)).filter((frame, i, all) => frame !== all[i - 1]);
  return { state, names: [executor, state, ...kept.slice(-MOST_DEPTH)], threads };
}

/**
 * @param {Path[]} all
 * @param {string[]} chosen The names down to the frame that fills the width.
 */
function draw(all, chosen) {
  const paths = all.filter(({ names }) => chosen.every((name, i) => names[i] === name));
  const least = threadsIn(paths) * LEAST_SHARE;
  /** @type {(callers: Path[], depth: number) => HTMLElement} */
  const row = (callers, depth) => {
    const groups = groupBy(callers.filter(({ names }) => names.length > depth), ({ names }) => names[depth]);
    const wide = [...groups].filter(([, group]) => threadsIn(group) >= least);
    wide.sort(([, a], [, b]) => threadsIn(b) - threadsIn(a));
    return element("div", "callees", ...wide.map(([name, group]) => {
      const { state, names } = group[0];
      const bar = element("button", depth === 0 ? "muted" : STATE_COLOURS[state] ?? "muted", name);
      bar.title = `${name}: ${count(threadsIn(group))} ${state === "suspended" && depth > 0 ? "requests" : "threads"}`;
      bar.addEventListener("click", () => draw(all, depth === 0 && chosen.length > 0 ? [] : names.slice(0, depth + 1)));
      const frame = element("div", "frame", bar, row(group, depth + 1));
      frame.style.width = `${(100 * threadsIn(group)) / threadsIn(callers)}%`;
      return frame;
    }));
  };
  byId("flame").replaceChildren(row(paths, 0));
}

/** @param {Stack[]} stacks */
export function showProfile(stacks) {
  const sentences = [...groupBy(stacks, ({ executor }) => executor)].flatMap(([executor, own]) => {
    const threads = threadsIn(own.filter(({ state }) => state !== "suspended"));
    return placesOf(own).map((place) => ({ executor, place, threads }));
  });
  const widest = sentences.filter(({ place }) => place.threads >= 0.05).sort((a, b) => b.place.threads - a.place.threads);
  const lines = widest.slice(0, MOST_SENTENCES).map(({ executor, place, threads }) => words`${executor}: ${sentenceOn(place, threads)}`);
  refill("places", (lines.length > 0 ? lines : [["The threads were idle."]]).map(paragraph));
  draw(stacks.map(pathOf), []);
}
