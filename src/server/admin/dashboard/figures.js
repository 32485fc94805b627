// The shape of /status, and what happened between two readings of it. NaN stands for "no figure".

/**
 * @typedef {{bounds_seconds: number[], counts: number[], sum_seconds: number}} Histogram
 * @typedef {{total: number, by_status: Record<string, number>, latency: Histogram}} Requests
 * @typedef {{
 *   kind: string, dispatcher: string, threads: number, active: number, idle: number,
 *   largest: number, min_threads: number, max_threads: number, queued: number, held_back: number,
 *   submitted_count: number, completed: number, rejected: number, expired: number,
 *   queue_wait: Histogram,
 * }} Executor
 * @typedef {{
 *   path: string, host: ?string, state: string, kind: ?string, executor: ?string, error: ?string,
 *   sessions: ?number, requests: Requests,
 *   process: ?{state: string, pid: ?number, restarts: number, last_exit: ?string},
 * }} App
 * @typedef {{
 *   version: string, uptime_seconds: number, stopping: boolean, requests: Requests,
 *   executors: Record<string, Executor>, apps: Record<string, App>,
 *   last_reload: ?{time: string, outcome: "applied" | "partial" | "refused", problems: string[]},
 *   draining: {app: string, kind: string, version: number, age_seconds: number}[],
 *   connectors: Record<string, {connections: number}>, unsaved_sessions: number,
 *   running: {executor: string, thread: string, request: string, age_seconds: number}[],
 *   process: ?{cpu_seconds: number, resident_bytes: number, descriptors: number},
 * }} Status
 * @typedef {{time: number, change: string, values: Record<string, number>}} Point
 */

/** Stands for the whole server where an executor's name is expected. */
export const ALL = "";

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} part
 */
export function sum(items, part) {
  return items.reduce((total, item) => total + part(item), 0);
}

/**
 * An isolated app has an executor of its own, sized like the one that it names.
 * @param {Status} status
 * @param {string} app
 */
export function executorOf({ apps, executors }, app) {
  const own = `${apps[app].executor}/${app}`;
  return Object.hasOwn(executors, own) ? own : apps[app].executor;
}

/**
 * Pairs each thing with its earlier reading. One that is new, or has started over, is paired with
 * itself, so that nothing seems to have happened to it.
 * @template T
 * @param {[string, T][]} now
 * @param {Record<string, T>} before
 * @param {(now: T, before: T) => boolean} continues
 * @returns {[T, T][]}
 */
function paired(now, before, continues) {
  return now.map(([name, item]) => {
    const isKnown = Object.hasOwn(before, name) && continues(item, before[name]);
    return [item, isKnown ? before[name] : item];
  });
}

/**
 * The mean and two percentiles of what was added to some histograms.
 * @param {Histogram[][]} pairs
 */
function spread(pairs) {
  const bounds = pairs[0]?.[0].bounds_seconds ?? [];
  const counts = [...bounds, Infinity].map((_, i) => sum(pairs, ([a, b]) => a.counts[i] - b.counts[i]));
  const total = sum(counts, (count) => count);
  /** @param {number} share */
  const percentile = (share) => {
    let rank = share * total;
    for (const [i, count] of counts.entries()) {
      if (count > 0 && rank <= count) {
        const low = bounds[i - 1] ?? 0;
        return low + ((bounds[i] ?? low) - low) * (rank / count);
      }
      rank -= count;
    }
    return NaN;
  };
  const seconds = sum(pairs, ([a, b]) => a.sum_seconds - b.sum_seconds);
  return { mean: total > 0 ? seconds / total : NaN, p50: percentile(0.5), p99: percentile(0.99) };
}

/**
 * @param {Status} now
 * @param {Status} before
 * @param {string} scope An executor's name, or ALL.
 * @returns {Point}
 */
export function measure(now, before, scope) {
  const seconds = now.uptime_seconds - before.uptime_seconds;
  const chosen = Object.entries(now.executors).filter(([name]) => scope === ALL || name === scope);
  /** @param {Executor} executor */
  const setupOf = (executor) => `${executor.kind}, max ${executor.max_threads}`;
  const changed = chosen.filter(([name, executor]) =>
    Object.hasOwn(before.executors, name) && setupOf(executor) !== setupOf(before.executors[name]));
  const executors = paired(
    chosen,
    before.executors,
    (a, b) => a.kind === b.kind && a.completed >= b.completed && a.rejected >= b.rejected,
  );
  const apps = paired(
    Object.entries(now.apps).filter(([name]) => executorOf(now, name) === scope),
    before.apps,
    (a, b) => a.requests.total >= b.requests.total,
  );
  // The server's totals lose an app's share when it is undeployed.
  const hasLostApp = Object.keys(before.apps).some((name) => !Object.hasOwn(now.apps, name));
  const traffic = (scope === ALL ? [[now, hasLostApp ? now : before]] : apps)
    .map(([a, b]) => [a.requests, b.requests]);
  /** @param {(executor: Executor) => number} part */
  const level = (part) => sum(executors, ([executor]) => part(executor));
  /** @param {(executor: Executor) => number} part */
  const rate = (part) => sum(executors, ([a, b]) => part(a) - part(b)) / seconds;
  /** @param {(requests: Requests) => number} part */
  const flow = (part) => sum(traffic, ([a, b]) => part(a) - part(b)) / seconds;
  const latency = spread(traffic.map((pair) => pair.map((requests) => requests.latency)));
  const wait = spread(executors.map((pair) => pair.map((executor) => executor.queue_wait)));
  return {
    time: now.uptime_seconds,
    change: changed.map(([name, executor]) => `${name}: ${setupOf(executor)}`).join("; "),
    values: {
      threads: level((executor) => executor.threads),
      maxThreads: level((executor) => executor.max_threads),
      active: level((executor) => executor.active),
      queued: level((executor) => executor.queued),
      submitted: level((executor) => executor.submitted_count),
      heldBack: level((executor) => executor.held_back),
      rejected: rate((executor) => executor.rejected),
      expired: rate((executor) => executor.expired),
      requests: flow((requests) => requests.total),
      served: flow(({ by_status: ended }) => ended["1xx"] + ended["2xx"] + ended["3xx"]),
      clientErrors: flow((requests) => requests.by_status["4xx"]),
      serverErrors: flow((requests) => requests.by_status["5xx"]),
      latencyMean: latency.mean,
      latencyP50: latency.p50,
      latencyP99: latency.p99,
      waitMean: wait.mean,
      waitP50: wait.p50,
      waitP99: wait.p99,
      cpu: ((now.process?.cpu_seconds ?? NaN) - (before.process?.cpu_seconds ?? NaN)) / seconds,
    },
  };
}
