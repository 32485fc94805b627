// Reads the folded stacks of /profile, and finds in each the frames that tell where its time goes.

import { groupBy, sum } from "./figures.js";

/**
 * @typedef {{executor: string, state: string, frames: string[], threads: number}} Stack
 *   `frames` are outermost first, and `threads` is how many had this stack, on average.
 * @typedef {"running" | "suspended" | "pool" | "lock" | "thread" | "sleep" | "reply"} Activity
 *   The last five are what a waiting thread waits for.
 * @typedef {{activity: Activity, call: string, caller: string, otherCallers?: string[], threads: number}} Place
 *   `caller` is the app's own function, and `call` is what that called. Either may be empty.
 */

/** The language, the runtime, the container and web frameworks: what is under or around any handler. */
const PLUMBING = new RegExp("^(std|core|alloc|libc|rustix|nix|socket2|hashbrown|tokio|tokio_util|mio|lock_api|" +
  "quaycat|http|h2|tonic|(parking_lot|futures|crossbeam|tower|axum|hyper|tracing|http_body)(_\\w+)?)$");

const BLOCKING_CALL = /futex|epoll_p?wait|nanosleep|sched_yield/;

/**
 * What the frames under a call show it to be waiting for. The first that matches holds.
 * @type {[RegExp, Activity][]}
 */
const WAITS = [
  [/epoll|^mio::/, "reply"],
  [/condvar|pthread_cond|semaphore|barrier|mpsc|mpmc|channel|JoinHandle/i, "thread"],
  [/mutex|rwlock/i, "lock"],
  [/sleep/, "sleep"],
  [/::park/, "thread"],
];

/**
 * @param {string} text
 * @param {number} rounds
 * @returns {Stack[]}
 */
export function parseProfile(text, rounds) {
  return text.split("\n").filter((line) => line !== "").map((line) => {
    const end = line.lastIndexOf(" ");
    const [executor, state, ...frames] = line.slice(0, end).split(";");
    const threads = Number(line.slice(end)) / rounds;
    return { executor, state, frames: state === "suspended" ? frames : frames.map(plainName), threads };
  });
}

/**
 * A function's path without type arguments and closures: `<a::B<C> as d::E>::f::{{closure}}` is `a::B::f`.
 * @param {string} frame
 */
function plainName(frame) {
  let name = frame.replaceAll("->", "");
  // From the inside out, leaving a `<` that opens the name.
  for (let before = ""; name !== before;) [before, name] = [name, name.replace(/(?<=.)(::)?<[^<>]*>/g, "")];
  return name.replace(/^<(?:&|mut |dyn )*(.*?)(?: as .*)?>/, "$1").replace(/::\{.*?\}+/g, "");
}

/**
 * Empty for a C function, a type parameter or a bare address.
 * @param {string} frame
 */
function crateOf(frame) {
  return /^([a-z][a-z0-9_]*)::/.exec(frame)?.[1] ?? "";
}

/** @param {string} frame */
export function isPlumbing(frame) {
  return crateOf(frame) === "" || PLUMBING.test(crateOf(frame));
}

/**
 * The app is the outermost crate that is not plumbing. A waiting thread's call is its way into the
 * innermost such crate, or else whatever the app called last.
 * @param {Stack} stack
 * @returns {Place}
 */
function placeOf({ state, frames, threads }) {
  if (state === "suspended") return { activity: state, call: frames.at(-1) ?? "", caller: "", threads };
  const telling = frames.filter((frame) => !isPlumbing(frame));
  // A built-in app has only the container's frames.
  const app = crateOf(telling[0] ?? "quaycat::");
  const own = frames.findLastIndex((frame) => crateOf(frame) === app);
  const caller = frames[own] ?? "";
  // A thread that has been woken counts as running while it waits for a core, still inside its wait.
  if (state === "running" && !frames.slice(-3).some((frame) => BLOCKING_CALL.test(frame))) return { activity: state, call: "", caller, threads };
  const [below, library] = [frames.slice(own + 1), crateOf(telling.at(-1) ?? "")];
  const call = (library !== "" && below.find((frame) => crateOf(frame) === library)) || (below[0] ?? "");
  const wait = WAITS.find(([pattern]) => below.some((frame) => pattern.test(frame)))?.[1] ?? "reply";
  const isForPool = ["thread", "lock"].includes(wait) && /pool/i.test(call);
  return { activity: isForPool ? "pool" : wait, call, caller, threads };
}

/**
 * Where the threads are, most first. One call is one place, under the name of its main caller.
 * @param {Stack[]} stacks
 */
export function placesOf(stacks) {
  const byCaller = merge(stacks.map(placeOf), ({ activity, call, caller }) => [activity, call, caller]);
  return merge(byCaller, ({ activity, call, caller }) => [activity, call || caller]);
}

/**
 * @param {Place[]} places
 * @param {(place: Place) => string[]} keyOf
 */
function merge(places, keyOf) {
  const groups = [...groupBy(places, (place) => keyOf(place).join(";")).values()];
  const merged = groups.map((group) => {
    const otherCallers = group.map(({ caller }) => caller).filter((caller) => caller !== "" && caller !== group[0].caller);
    return { ...group[0], otherCallers, threads: threadsIn(group) };
  });
  return merged.sort((a, b) => b.threads - a.threads);
}

/** @param {{threads: number}[]} places */
export function threadsIn(places) {
  return sum(places, ({ threads }) => threads);
}
