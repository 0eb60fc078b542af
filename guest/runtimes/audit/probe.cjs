// The audit starts this before a fork. It draws once from each generator for each input line.
'use strict';

const crypto = require('crypto');

/** @type {Record<string, () => unknown>} */
const sources = {
  'node-math': () => Math.random(),
  'node-uuid': () => crypto.randomUUID(),
  'node-int': () => crypto.randomInt(2 ** 47),
  'node-bytes': () => crypto.randomBytes(16).toString('hex'),
  'node-web': () => crypto.webcrypto.getRandomValues(new Uint32Array(4)).join(),
};

const { randomUUIDv7 } = /** @type {{ randomUUIDv7?: () => string }} */ (crypto);
if (randomUUIDv7) {
  // The UUID's first half contains the time, which would make the audit's controls differ.
  sources['node-uuid7'] = () => randomUUIDv7().slice(19);
}

process.stdin.on('data', () => {
  const lines = Object.entries(sources).map(([key, draw]) => `${key}\t${draw()}\n`);
  process.stdout.write(`${lines.join('')}end\n`);
});
