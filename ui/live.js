// What every page follows: the tree, the sandboxes' use of the host, and the events that say when
// to look again.

import { call, pieces, send } from './api.js';
import { Forest } from './forest.js';
import { invalidate, keep, load } from './state.js';

const MOST_ENDED = 2000;
const PATIENCE_MS = 15_000;
const MOST_SAMPLES = 300;

/** @typedef {{time: number, cpu: number, memory: number, totals: Totals}} Sample */

/** @type {Map<string, Sample[]>} The daemon keeps no series of what it measures. */
let samples = new Map();
/** @type {AbortController | undefined} */
let following;

/**
 * A daemon that hangs, or is behind a dead tunnel, is away too.
 * @param {AbortSignal} dropped
 */
async function fetchTree(dropped) {
  const signal = AbortSignal.any([dropped, AbortSignal.timeout(PATIENCE_MS)]);

  return new Forest(await call('GET', `/ramet/v1/tree?ended=${MOST_ENDED}`, { signal }));
}

export function tree() {
  return load('tree', fetchTree, 3000);
}

/** @param {AbortSignal} signal */
async function fetchStats(signal) {
  /** @type {AllStats} */
  const all = await call('GET', '/ramet/v1/stats?state=any', { signal });

  samples = new Map(
    all.sandboxes.map(({ id, cpu_percent: cpu, host_memory: memory, totals }) => {
      const series = samples.get(id) ?? [];

      if (cpu !== null && memory)
        series.push({ time: Date.parse(all.time), cpu, memory: memory.share_bytes, totals });
      return [id, series.slice(-MOST_SAMPLES)];
    }),
  );
  return { ...all, byId: new Map(all.sandboxes.map((one) => [one.id, one])) };
}

export function stats() {
  return load('stats', fetchStats, 2000);
}

/** @param {string} id */
export function samplesOf(id) {
  return samples.get(id) ?? [];
}

export function isAway() {
  return tree().error?.code === 'away';
}

/** @param {AbortSignal} signal */
async function readEvents(signal) {
  const events = pieces(await send('GET', '/ramet/v1/events', { signal }));

  do invalidate();
  while (!(await events.next()).done);
}

/** Events only hasten the polls, since a node of a cluster tells of none but its own. */
export function followEvents() {
  keep(
    'events',
    () => null,
    () => following?.abort(),
  );
  if (following || tree().error || !tree().value) return;
  following = new AbortController();
  readEvents(following.signal)
    .catch(invalidate)
    .finally(() => setTimeout(() => (following = undefined), 1000));
}

// All tabs share a browser's six connections to the daemon, so a hidden tab holds none.
document.addEventListener('visibilitychange', () => document.hidden && following?.abort());
