// For the audit: started before the fork, it draws once from each generator for each input line.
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

process.stdin.on('data', () => {
  const lines = Object.entries(sources).map(([key, draw]) => `${key}\t${draw()}\n`);
  process.stdout.write(`${lines.join('')}end\n`);
});
