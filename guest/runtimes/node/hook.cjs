// Node keeps random values in store for Math.random, randomUUID and randomInt. These wrappers
// discard them when the generation has changed. All else comes from OpenSSL, and so our provider.
// NODE_OPTIONS loads this in each worker thread too.
'use strict';

/** @typedef {{generation?: ArrayBuffer, fill(buffer: ArrayBufferLike): void, mark(): void}} Addon */

const BATCH = 1024;
// After this many calls, Node has refilled each store at least once.
const UUIDS_IN_STORE = 128;
const INTEGERS_IN_STORE = 1024;

/**
 * @param {Addon} addon
 * @param {Int32Array} generation
 */
function hookMathRandom(addon, generation) {
  const values = new Float64Array(BATCH);
  const state = new Int32Array(2); // how many are left, and of which generation

  // A method, so that it is no constructor, like the original.
  Math.random = {
    random() {
      if (state[0] === 0 || state[1] !== generation[0]) {
        state[1] = generation[0];
        addon.fill(values.buffer);
        state[0] = BATCH;
      }
      return values[--state[0]];
    },
  }.random;
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {() => void} refresh
 */
function refreshBefore(owner, name, refresh) {
  const original = owner && owner[name];
  if (!original) return;

  /**
   * @this {unknown}
   */
  function wrapper() {
    refresh();
    return original.apply(this, arguments);
  }
  Object.defineProperties(wrapper, { name: { value: name }, length: { value: original.length } });
  owner[name] = wrapper;
}

/**
 * @param {Int32Array} generation
 * @param {number} calls
 * @param {() => unknown} draw
 * @returns {() => void}
 */
function drainer(generation, calls, draw) {
  const seen = generation.slice();

  return () => {
    if (seen[0] === generation[0]) return;
    seen[0] = generation[0];
    for (let i = 0; i < calls; i++) draw();
  };
}

/** @param {Int32Array} generation */
function hookCrypto(generation) {
  const crypto = require('crypto');
  const { randomInt, randomUUID, webcrypto } = crypto;
  const drainUuids = drainer(generation, UUIDS_IN_STORE, () => randomUUID());

  refreshBefore(crypto, 'randomInt', drainer(generation, INTEGERS_IN_STORE, () => randomInt(2)));
  refreshBefore(crypto, 'randomUUID', drainUuids);
  refreshBefore(webcrypto && Object.getPrototypeOf(webcrypto), 'randomUUID', drainUuids);
  require('module').syncBuiltinESMExports();
}

try {
  const loaded = { exports: {} };
  process.dlopen(loaded, `${__dirname}/addon.node`);
  const addon = /** @type {Addon} */ (loaded.exports);

  if (addon.generation) {
    const generation = new Int32Array(addon.generation, 0, 1);

    if (!process.execArgv.some((flag) => /^--(random[-_]seed|predictable$)/.test(flag))) {
      hookMathRandom(addon, generation);
    }
    hookCrypto(generation);
    addon.mark();
  }
} catch (ignored) {
  // The program runs as it would have, and the report names it.
}
