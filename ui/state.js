// The loop that draws the page, and what it keeps between two frames. A view asks for what it needs
// each time that it is drawn, and whatever no view has asked for is dropped. A hidden tab draws no
// frames, and so sends no requests.

import { ApiError, call } from './api.js';
import { render } from './dom.js';

const RETRY_MS = 2000;
const LEAST_GAP_MS = 300;

/** @type {Map<string, {value: any, used: boolean, drop?: (value: any) => void}>} */
const kept = new Map();
/** @type {() => View} */
let root = () => null;
let scheduled = false;
let changes = 0;

/**
 * Returns the value that `make` has made for this key, for as long as each frame asks for it.
 * @template T
 * @param {string} key
 * @param {() => T} make
 * @param {(value: T) => void} [drop]
 * @returns {T}
 */
export function keep(key, make, drop) {
  const entry = kept.get(key) ?? { value: make(), used: true, drop };

  entry.used = true;
  kept.set(key, entry);
  return entry.value;
}

function draw() {
  scheduled = false;
  render(/** @type {Element} */ (document.getElementById('app')), root());
  for (const [key, entry] of kept) {
    if (!entry.used) {
      kept.delete(key);
      entry.drop?.(entry.value);
    }
    entry.used = false;
  }
}

export function redraw() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

/** @param {() => View} view */
export function start(view) {
  root = view;
  for (const type of ['click', 'input', 'change', 'keydown', 'toggle', 'hashchange', 'storage'])
    addEventListener(type, redraw, true);
  setInterval(redraw, 1000);
  redraw();
}

/** Says that the daemon's state has changed, so that all that is polled is asked for at once. */
export function invalidate() {
  changes++;
  redraw();
  setTimeout(redraw, LEAST_GAP_MS);
}

/** @template T */
export class Resource {
  /** @type {T | undefined} The latest answer, which outlasts a daemon that is away. */
  value;
  /** @type {ApiError | undefined} */
  error;
  /** @type {AbortController | undefined} */
  pending;
  answeredAt = 0;
  triedAt = 0;
  changes = changes;

  /** @param {(signal: AbortSignal) => Promise<T>} fetcher */
  constructor(fetcher) {
    this.fetcher = fetcher;
  }

  async reload() {
    if (this.pending) return;
    this.pending = new AbortController();
    this.changes = changes;
    try {
      this.value = await this.fetcher(this.pending.signal);
      this.error = undefined;
      this.answeredAt = Date.now();
    } catch (error) {
      this.error = error instanceof ApiError ? error : new ApiError('internal', String(error));
    }
    this.pending = undefined;
    this.triedAt = Date.now();
    redraw();
  }

  /** @param {number} everyMs */
  isDue(everyMs) {
    const age = Date.now() - this.triedAt;

    if (this.error?.code === 'away') return age >= RETRY_MS;
    if (everyMs === Infinity) return this.triedAt === 0;
    return age >= (this.changes === changes ? everyMs : LEAST_GAP_MS);
  }
}

/**
 * @template T
 * @param {string} key
 * @param {(signal: AbortSignal) => Promise<T>} fetcher
 * @param {number} everyMs how often to ask again
 * @returns {Resource<T>}
 */
export function load(key, fetcher, everyMs = Infinity) {
  const resource = keep(
    key,
    () => new Resource(fetcher),
    (old) => old.pending?.abort(),
  );

  if (resource.isDue(everyMs)) resource.reload();
  return resource;
}

/**
 * As `load`, for a GET of the control plane.
 * @param {string} path
 * @param {number} [everyMs]
 * @returns {Resource<any>}
 */
export function get(path, everyMs) {
  return load(path, (signal) => call('GET', path, { signal }), everyMs);
}
