// As draw.py, for Node: the main thread and a worker each draw straight through the first fork.
import crypto, { randomInt, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker, isMainThread, parentPort } from 'node:worker_threads';

const generation = () => readFileSync('/run/ramet/generation', 'hex');
const web = crypto.webcrypto;
const sources = {
  'Math.random': () => Math.random(),
  randomUUID: () => randomUUID(),
  randomInt: () => randomInt(2 ** 47),
  randomBytes: () => crypto.randomBytes(16).toString('hex'),
  getRandomValues: () => web.getRandomValues(new Uint32Array(4)).join(),
  'Web Crypto randomUUID': () => web.randomUUID(),
};

function drawAll(prefix) {
  return Object.fromEntries(Object.entries(sources).map(([name, draw]) => [prefix + name, [draw()]]));
}

function drawThroughFork(prefix, started) {
  const seen = generation();
  drawAll(prefix);
  started();
  while (generation() === seen) if (!process.argv.includes('step')) drawAll(prefix);
  return drawAll(prefix);
}

if (isMainThread) {
  const worker = new Worker(new URL(import.meta.url), { argv: process.argv.slice(2) });
  await once(worker, 'message');
  let draws = drawThroughFork('', () => console.log('ready'));
  Object.assign(draws, (await once(worker, 'message'))[0]);
  for (;;) {
    const seen = generation();
    console.log(JSON.stringify(draws));
    while (generation() === seen) await sleep(200);
    draws = drawAll('');
  }
} else {
  parentPort.postMessage(drawThroughFork('worker ', () => parentPort.postMessage(null)));
}
