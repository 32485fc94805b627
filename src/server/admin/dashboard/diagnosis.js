// Says why one executor's requests are slow, from its figures and its threads' stacks.
//
// A crowd at a pool or a lock is only a symptom. The cause is in what the few who got past it do:
// if they are quick the pool is small, if they are slow the call is, and if there are none it is a
// deadlock. So each rule looks at those first. Where no stack shows a wait, because the app is async
// or the viewer may not have stacks, the app's gauges and the CPU time stand in.

import { addressOf, appsOn, isAsync, mean, nameOf, sum } from "./figures.js";
import { placesOf, threadsIn } from "./profile.js";
import { code, count, duration, words } from "./text.js";

/**
 * @typedef {import("./figures.js").Status} Status
 * @typedef {import("./figures.js").Point} Point
 * @typedef {import("./profile.js").Place} Place
 * @typedef {import("./text.js").Words} Words
 * @typedef {{colour: string, title: string, detail: Words}} Finding
 * @typedef {ReturnType<typeof evidenceOf>} Evidence
 */

/** One request's wait for a reply is slow from this many seconds. */
const SLOW_CALL = 0.05;
/** One request's CPU time is heavy from this many seconds. */
const HEAVY_CPU = 0.005;
/** A request is stuck from this many seconds. */
const STUCK = 4;
/** On average, fewer threads than this are nobody. */
const NOBODY = 0.5;

/**
 * Whether there is enough going on for stacks to tell something.
 * @param {Point[]} recent
 */
export function isBusy(recent) {
  const last = recent.slice(-2);
  return last.length === 2 && last.every(({ values }) =>
    values.submitted_count > 0 || values.rejected > 0 || values.requests * values.latency_mean > NOBODY);
}

/**
 * A pool among an app's gauges, known by the words in their names.
 * @param {import("./figures.js").App} app
 */
function poolOf({ metrics }) {
  const gauges = metrics.filter(({ kind, name }) => kind === "gauge" && /pool|conn/i.test(name));
  /** @param {RegExp} pattern */
  const gauge = (pattern) => gauges.find((metric) => pattern.test(nameOf(metric)))?.value;
  const size = gauge(/max|limit/i) ?? gauge(/size/i) ?? NaN;
  const used = gauge(/in_use|used|busy|active/i) ?? size - (gauge(/idle|free|available/i) ?? NaN);
  return Number.isNaN(size + used) ? null : { size, used, waiting: gauge(/wait|pending/i) };
}

/**
 * @param {Status} status
 * @param {string} name
 * @param {Point[]} recent
 * @param {?import("./profile.js").Stack[]} stacks
 */
function evidenceOf(status, name, recent, stacks) {
  const busy = recent.slice(Math.max(recent.findIndex(({ values }) => values.in_flight > 0), 0) + 1);
  const places = placesOf((stacks ?? []).filter(({ executor }) => executor === name));
  /** @param {string[]} activities */
  const doing = (...activities) => places.filter(({ activity }) => activities.includes(activity));
  const running = status.running.filter(({ executor }) => executor === name);
  const [executor, apps] = [status.executors[name], appsOn(status, name)];
  const threads = stacks ? threadsIn(places) - threadsIn(doing("suspended")) : mean(busy, "active");
  // Failures are left out, as they are mostly requests that gave up waiting.
  const rate = mean(busy, "served") + mean(busy, "client_errors");
  const medianAge = running[running.length >> 1]?.age_seconds ?? 0;
  const cores = status.process?.cores ?? 1;
  // An app's own process is not in the server's CPU time.
  const cpu = apps.some((app) => app.process) ? NaN : mean(busy, "cpu");
  return {
    name, executor, apps, doing, threads, rate, cores,
    hasStacks: stacks !== null,
    isAsync: isAsync(status, name),
    /** Whether stacks show where requests wait. An async request that waits has none. */
    seesWaits: stacks !== null && !isAsync(status, name),
    /** Streams that have been answered are in flight too, but are no sign of trouble. */
    unanswered: sum(executor.queue_wait.counts, (started) => started) - executor.completed,
    pool: apps.map(poolOf).find((pool) => pool !== null),
    oldest: running.at(0),
    stuck: running.filter(({ age_seconds }) => age_seconds >= STUCK).length,
    queued: mean(busy, "queued"),
    heldBack: mean(busy, "held_back"),
    queueWait: mean(busy, "queue_wait_mean"),
    refused: mean(busy, "rejected") + mean(busy, "expired"),
    latency: mean(busy, "latency_mean"),
    inFlight: mean(busy, "in_flight"),
    hasStalled: recent.length > STUCK &&
      recent.every(({ values }) => values.in_flight > 0 && values.served + values.client_errors === 0),
    /** A pool's timeout breaks a deadlock now and then, so a few requests do succeed. */
    mostlyFails: mean(busy, "server_errors") > rate,
    cpu,
    /** The cores that are kept busy. More threads than cores only take turns. */
    coresUsed: Math.min(stacks ? threadsIn(doing("running")) : cpu, cores),
    /**
     * How long a request spends where this many are, by Little's law. Quick requests to other
     * routes make that too short, so the age of those that are running sets a floor.
     * @param {number} present
     */
    secondsEach: (present) => Math.max(rate > 0 ? present / rate : 0, (medianAge * present) / (threads || 1)),
  };
}

/**
 * @param {Place} place
 * @returns {Words}
 */
function where({ call, caller, otherCallers = [] }) {
  if (call && otherCallers.length > 0) {
    const others = otherCallers.length === 1 ? code(otherCallers[0]) : `${count(otherCallers.length)} other functions`;
    return words`${code(call)}, called from ${code(caller)} and ${others}`;
  }
  if (call && caller) return words`${code(call)}, called from ${code(caller)}`;
  return call || caller ? [code(call || caller)] : ["code that has no symbols"];
}

/**
 * Such as "61 of 63 threads are waiting in `r2d2::Pool::get`, called from `shop::list`."
 * @param {Place | undefined} place
 * @param {number} threads
 */
export function sentenceOn(place, threads) {
  if (!place) return [];
  const [these, all] = [Math.round(place.threads), Math.round(threads)];
  const is = these === 1 ? "is" : "are";
  if (place.activity === "suspended") {
    return words`${count(these || place.threads)} ${these === 1 ? "request" : "requests"} for ${code(place.call)} ${is} awaiting something.`;
  }
  const state = place.activity === "running" ? "running" : "waiting";
  if (place.threads < 0.95) return words`Threads spend ${count((100 * place.threads) / threads)}% of their busy time ${state} in ${where(place)}.`;
  return words`${count(these)} of ${count(all)} ${all === 1 ? "thread" : "threads"} ${is} ${state} in ${where(place)}.`;
}

/** @type {(colour: string, title: string, ...sentences: Words[]) => Finding} */
const finding = (colour, title, ...sentences) => ({ colour, title, detail: sentences.flatMap((it) => [...it, " "]) });

/** @param {Evidence} evidence */
function oldestRequest({ oldest }) {
  return oldest ? words`The oldest request, ${code(oldest.request)}, has run for ${duration(oldest.age_seconds)}.` : [];
}

/** @param {Evidence} evidence */
function deadlock(evidence) {
  const { doing, threads, oldest, stuck, latency, hasStalled, mostlyFails } = evidence;
  const [[lock], [pool]] = [doing("lock"), doing("pool")];
  const isAnyAtWork = threadsIn(doing("running", "reply", "sleep")) >= NOBODY;
  // Other requests may be going well. If those that wait account for all that are stuck, none of
  // those at work has been so for long enough to be holding the lock.
  const areOnlyWaitersStuck = stuck <= Math.round(threadsIn(doing("lock"))) && latency < STUCK / 4;
  if (lock && lock.threads > NOBODY && (oldest?.age_seconds ?? 0) >= STUCK && (!isAnyAtWork || areOnlyWaitersStuck)) {
    return finding("red", "A deadlock: threads wait for locks that nobody is going to release", sentenceOn(lock, threads),
      words`No thread is at work that could release one.`, oldestRequest(evidence),
      words`Look for two locks that are taken in different orders, or one that is taken twice.`);
  }
  if (isAnyAtWork || !pool || !(hasStalled || mostlyFails)) return null;
  return finding("red", "A deadlock on the pool: all wait for a connection, and nobody is using one", sentenceOn(pool, threads),
    words`Look for a handler that asks for a second connection while it holds one. A database that is down looks the same.`);
}

/** @param {Evidence} evidence */
function hungCall(evidence) {
  const [call] = evidence.doing("reply", "thread");
  if (!call || !evidence.hasStalled || (evidence.oldest?.age_seconds ?? 0) < STUCK || evidence.isAsync) return null;
  return finding("red", "Requests are stuck in a call that does not return", sentenceOn(call, evidence.threads),
    oldestRequest(evidence), words`Look for a deadlock or a held lock in what it calls, such as the database.`);
}

/** @param {Evidence} evidence */
function computing(evidence) {
  const { doing, threads, coresUsed, cores, cpu, executor, rate, secondsEach } = evidence;
  // On a crowded machine, a running thread has a core for only some of the time.
  const each = rate > 0 ? Math.min(coresUsed, cpu || Infinity) / rate : secondsEach(coresUsed);
  const isMostlyRunning = evidence.hasStacks ? threadsIn(doing("running")) >= 0.7 * threadsIn(doing("running", "reply", "sleep"))
    : coresUsed >= 0.5 * Math.min(threads, cores) || (evidence.pool?.used ?? Infinity) < threads / 4;
  if (!(coresUsed >= NOBODY) || !isMostlyRunning || each < HEAVY_CPU) return null;
  const setting = code(evidence.isAsync ? "worker_threads" : "max_threads");
  const advice = executor.max_threads < cores ? words`There are ${count(cores)} cores, so raise ${setting} to that.`
    : words`More threads would only take turns on the ${count(cores)} cores: make that code cheaper.`;
  const others = words`Until then, move it into ${code("run_blocking")}, as it holds up the app's other requests.`;
  return finding("amber", "A handler is computing, and the CPU is the limit", sentenceOn(doing("running")[0], threads),
    words`A request takes about ${duration(each)} of CPU.`, advice, evidence.isAsync ? others : []);
}

/** @param {Evidence} evidence */
function blockedWorkers({ doing, threads, isAsync, hasStacks, executor, rate }) {
  if (isAsync && !hasStacks && threads >= 0.7 * executor.threads && rate > 0 && threads / rate >= HEAVY_CPU) {
    return finding("amber", "A handler is computing or blocking on the async app's workers",
      words`A request keeps a worker for about ${duration(threads / rate)}. Move that work into ${code("run_blocking")}.`);
  }
  const waiting = doing("pool", "lock", "thread", "sleep", "reply");
  if (!isAsync || threadsIn(waiting) < NOBODY) return null;
  return finding("amber", "A blocking call holds up the async app's workers", sentenceOn(waiting[0], threads),
    words`Its other requests wait meanwhile. Move the call into ${code("run_blocking")}, or use an async one.`);
}

/**
 * @param {number} each Seconds in the call.
 * @param {Words} evidence
 * @param {Words} crowd Who waits behind it, if anyone.
 */
function slowCall(each, evidence, crowd) {
  const advice = words`That is only because the call is slow: speed it up before you enlarge anything.`;
  return finding("amber", `A slow query or call: it takes about ${duration(each)}`, evidence,
    ...(crowd.length > 0 ? [crowd, advice] : [words`The time goes in what it calls, so more threads would not help.`]));
}

/**
 * @param {Words} crowd
 * @param {number} each Seconds for which a connection is held.
 */
function smallPool(crowd, each) {
  return finding("amber", "The connection pool is too small for this load", crowd,
    words`The query is not slow: a request keeps its connection for about ${duration(each)}.`,
    words`Enlarge the pool, if the database has room. More threads would not help.`);
}

/** @param {Evidence} evidence */
function crowding({ doing, threads, secondsEach, isAsync }) {
  const [gate] = doing("pool", "lock");
  if (isAsync || !gate || gate.threads < Math.max(1, threads / 4)) return null;
  const [[call], crowd] = [doing("reply", "sleep"), sentenceOn(gate, threads)];
  if (call && secondsEach(call.threads) >= SLOW_CALL) {
    return slowCall(secondsEach(call.threads), sentenceOn(call, threads), words`Behind them, ${crowd}`);
  }
  const holders = threadsIn(doing("reply", "sleep")) + Math.min(threadsIn(doing("running")), 1);
  if (gate.activity === "pool") return smallPool(crowd, secondsEach(holders));
  return finding("amber", "Threads are taking turns at one lock", crowd,
    words`Hold it for less time. More threads would not help, and if the same requests stay there it is a deadlock.`);
}

/** @param {Evidence} evidence */
function fewThreads(evidence) {
  const { name, executor, queued, heldBack, queueWait, refused, doing, threads, coresUsed, cores } = evidence;
  if (!(queued >= 1 || refused > 0)) return null;
  const queue = queued >= 1
    ? words`${count(Math.round(queued))} requests are queued${queueWait > 0 ? `, for ${duration(queueWait)} each` : ""}.`
    : words`${count(refused)} requests a second are refused.`;
  if (evidence.isAsync) {
    if (!(heldBack >= 1 || (refused > 0 && threads < 0.7 * executor.threads))) return null;
    return finding("amber", "Too few requests are let in at once", queue,
      words`The app is at its limit: raise ${code("max_in_flight")}.`);
  }
  if (heldBack > queued / 2) {
    return finding("amber", "Requests are held back, to leave threads for others", queue,
      words`One app, client or session has its whole share of the threads. Raise ${code("max_threads")}, or give the app an executor of its own.`);
  }
  if (executor.threads < executor.max_threads && executor.kind === "jdk") {
    return finding("amber", "Too few threads: this kind adds them only when its queue is full", queue,
      words`It has ${count(executor.threads)} of ${count(executor.max_threads)}. Raise ${code("min_threads")}, or set ${code('kind = "tomcat"')}.`);
  }
  if (threads < 0.7 * executor.max_threads || !(coresUsed < 0.85 * cores)) return null;
  const [place] = doing("reply", "sleep", "thread", "running");
  return finding("amber", "Too few threads: requests queue while the CPU has room", queue,
    words`All ${count(executor.max_threads)} threads are taken.`, sentenceOn(place, threads),
    words`Raise ${code("max_threads")} under ${code(`[executor.${name.split("/")[0]}]`)}.`);
}

/** @param {Evidence} evidence */
function slowReply({ doing, threads, secondsEach, isAsync }) {
  const [call] = doing("reply", "sleep", "thread");
  if (isAsync || !call || call.threads < threads / 2 || secondsEach(call.threads) < SLOW_CALL) return null;
  return slowCall(secondsEach(call.threads), sentenceOn(call, threads), []);
}

/** @param {Evidence} evidence */
function waitingRequests({ unanswered, doing, pool }) {
  const [route] = doing("suspended");
  const inUse = pool ? `, and ${count(pool.used)} of the pool's ${count(pool.size)} connections are in use` : "";
  const are = unanswered === 1 ? "request is" : "requests are";
  return words`${count(unanswered)} ${are} in the app${route ? words`, mostly ${code(route.call)}` : ""}${inUse}.`;
}

/** @param {Evidence} evidence */
function stalled(evidence) {
  const { seesWaits, hasStalled, mostlyFails, unanswered, coresUsed, pool, rate } = evidence;
  if (seesWaits || unanswered < 1 || coresUsed >= NOBODY) return null;
  if (pool && pool.used >= pool.size && (hasStalled || (mostlyFails && pool.size / rate > STUCK))) {
    return finding("red", "A deadlock, or a query that hangs: no connection is being given back", waitingRequests(evidence),
      words`Look for a handler that asks for a second connection while it holds one, or for a lock in the database.`);
  }
  if (!hasStalled) return null;
  return finding("red", "Requests are stuck: a deadlock, or a call that does not return",
    words`None has succeeded in ${count(STUCK + 1)} s.`, waitingRequests(evidence),
    words`Look for a handler that waits for a lock, or for a reply that has no timeout.`);
}

/** @param {Evidence} evidence */
function crowdingByGauges(evidence) {
  const { seesWaits, pool, unanswered, rate } = evidence;
  if (seesWaits || !pool || !(rate > 0)) return null;
  const waiting = pool.waiting ?? (pool.used >= 0.75 * pool.size ? unanswered - pool.size : 0);
  if (unanswered <= pool.size || waiting < Math.max(2, unanswered / 4)) return null;
  const [each, [route]] = [pool.size / rate, evidence.doing("suspended")];
  const crowd = words`${count(waiting)} requests are waiting for one of the pool's ${count(pool.size)} connections.`;
  if (each < SLOW_CALL) return smallPool(crowd, each);
  return slowCall(each, words`That is how long a request${route ? words`, mostly ${code(route.call)},` : ""} keeps its connection.`, words`Meanwhile ${crowd}`);
}

/** @param {Evidence} evidence */
function slowByLatency(evidence) {
  const { seesWaits, unanswered, latency, queueWait, coresUsed, pool } = evidence;
  const each = latency - (queueWait || 0);
  if (seesWaits || unanswered < 1 || !(each >= SLOW_CALL) || Number.isNaN(coresUsed)) return null;
  if (pool && pool.used >= unanswered / 2) return slowCall(each, waitingRequests(evidence), []);
  const cause = pool ? words`So it is not the pool. They wait for something else, or for a core that other processes have.`
    : words`To tell a slow call from a small pool, have the app publish its pool's size and connections in use as gauges.`;
  return finding("amber", `Requests spend about ${duration(each)} in the app`, waitingRequests(evidence), cause,
    evidence.hasStacks ? [] : words`Stacks would name the function: see “Where the time goes”, below.`);
}

/** @param {Evidence} evidence */
function fullCpu({ queued, refused, coresUsed, cores, cpu, executor, rate, isAsync }) {
  if (!(queued >= 1 || refused > 0) || !(coresUsed >= 0.7 * Math.min(cores, executor.max_threads)) || !(rate > 0)) return null;
  if (cpu < coresUsed / 2) {
    return finding("amber", "Other processes are taking the CPU",
      words`Requests queue, and threads are ready to run, but the server gets only ${count(cpu)} of the ${count(cores)} cores.`);
  }
  const each = words`No handler is slow: a request takes about ${duration(coresUsed / rate)} of CPU.`;
  if (executor.max_threads >= cores) {
    return finding("amber", "There are more requests than the CPU can serve", each, words`More threads would only take turns.`);
  }
  return finding("amber", "Too few threads: each is busy, and there are cores to spare", each,
    words`Raise ${code(isAsync ? "worker_threads" : "max_threads")} from ${count(executor.max_threads)} to ${count(cores)}.`);
}

/**
 * Handlers under `direct` are on no executor's thread, so there are no stacks and no ages.
 * @param {Evidence} evidence
 */
function blockedIoThread({ executor, apps, hasStalled, latency, inFlight }) {
  if (executor.dispatcher !== "direct" || executor.submitted_count > 0 || !(hasStalled || latency >= SLOW_CALL)) return null;
  const names = apps.filter(({ requests }) => requests.in_flight > 0).slice(0, 3).map(addressOf).join(", ");
  const sign = hasStalled ? words`${count(inFlight)} in flight, and no request has been answered in ${count(STUCK + 1)} s.`
    : words`A request takes ${duration(latency)}.`;
  return finding(hasStalled ? "red" : "amber", "A handler seems to block an I/O thread", names ? words`In ${code(names)}:` : [], sign,
    words`Under ${code('dispatcher = "direct"')} that holds up every connection of the thread. Remove that setting.`);
}

/** @param {Evidence} evidence */
function unexplained(evidence) {
  const { queued, queueWait, oldest } = evidence;
  if ((oldest?.age_seconds ?? 0) >= STUCK) return finding("amber", "A request is taking long", oldestRequest(evidence));
  if (!(queued >= 1) || queueWait < HEAVY_CPU) return null;
  return finding("amber", "Requests are queueing", words`${count(Math.round(queued))} wait for a thread.`);
}

/** The first that holds is the cause. */
const RULES = [
  blockedIoThread, deadlock, hungCall, computing, blockedWorkers, stalled, crowding, crowdingByGauges, fewThreads,
  slowReply, fullCpu, slowByLatency, unexplained,
];

/**
 * @param {Status} status
 * @param {string} name An executor's.
 * @param {Point[]} recent Its last few seconds.
 * @param {?import("./profile.js").Stack[]} stacks Only if they are of those seconds.
 * @returns {?Finding}
 */
export function diagnose(status, name, recent, stacks) {
  const isDirect = status.executors[name].dispatcher === "direct";
  if (!isDirect && !isBusy(recent)) return null;
  const evidence = evidenceOf(status, name, recent, stacks);
  return RULES.reduce((/** @type {?Finding} */ found, rule) => found ?? rule(evidence), null);
}
