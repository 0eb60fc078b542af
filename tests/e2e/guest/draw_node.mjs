// Draws as drawing.py describes, in the main thread and in a worker. With the argument `seeded`,
// Math.random is expected to follow a seed.
import crypto, { randomInt, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { openSync, readSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { promisify } from 'node:util';
import vm from 'node:vm';
import { Worker, isMainThread, parentPort, receiveMessageOnPort, workerData } from 'node:worker_threads';

const math = process.argv.includes('seeded') ? 'seeded Math.random' : 'Math.random';
const web = crypto.webcrypto;
const [used, untouched] = [vm.createContext(), vm.createContext()];
let asked = 0;

// A version 7 UUID begins with the time, which would hide a repeat.
function randomPart(uuid) {
  const time = parseInt(uuid.slice(0, 8) + uuid.slice(9, 13), 16);
  if (Math.abs(time - Date.now()) > 86_400_000) throw new Error(`${uuid} has a wrong time`);
  return uuid.slice(14);
}

// The last of many draws comes after a refill.
function last(count, draw) {
  for (let i = 1; i < count; i++) draw();
  return draw();
}

const cached = {
  [math]: () => Math.random(),
  randomUUID: () => randomUUID(),
  randomInt: () => randomInt(2 ** 47),
  ...(crypto.randomUUIDv7 && { randomUUIDv7: () => randomPart(crypto.randomUUIDv7()) }),
};
const sources = {
  ...cached,
  [`${math} after a refill`]: () => last(100, Math.random),
  [`${math} in a context`]: () => vm.runInContext('Math.random()', used),
  [`${math} in an untouched context`]: () => asked > 1 && vm.runInContext('Math.random()', untouched),
  [`${math} in a new context`]: () => vm.runInNewContext('Math.random()'),
  'randomUUID after a refill': () => last(200, randomUUID),
  'randomInt with a callback': () => promisify(randomInt)(2 ** 47),
  randomBytes: () => crypto.randomBytes(16).toString('hex'),
  getRandomValues: () => web.getRandomValues(new Uint32Array(4)).join(),
  'Web Crypto randomUUID': () => web.randomUUID(),
};

async function drawAll(suffix) {
  let lines = '';
  asked++;
  await sources['randomInt with a callback']();
  for (const [name, draw] of Object.entries(sources)) lines += `${name}${suffix}\t${await draw()}\n`;
  return lines;
}

// Looking at the generation is a system call, so it is done once for many draws.
function drawWithoutPause(name) {
  const file = openSync('/run/ramet/generation', 'r');
  const buffer = Buffer.alloc(8);
  const generation = () => readSync(file, buffer, 0, 8, 0) && buffer.toString('hex');
  const draw = cached[name];
  for (let seen, lines = ''; ; last(2000, draw)) {
    const now = generation();
    if (now !== seen) lines = [1, 70, 1100].map((count) => `${name} ${count}\t${last(count, draw)}\n`).join('');
    seen = now;
    if (receiveMessageOnPort(parentPort)) parentPort.postMessage(lines);
  }
}

async function ask(worker) {
  worker.postMessage(null);
  return (await once(worker, 'message'))[0];
}

if (isMainThread) {
  const busy = process.argv.includes('busy');
  const workers = (busy ? Object.keys(cached) : [null]).map(
    (name) => new Worker(new URL(import.meta.url), { argv: process.argv.slice(2), workerData: name }),
  );
  for await (const line of createInterface(process.stdin)) {
    const answers = await Promise.all([busy ? line : drawAll(''), ...workers.map(ask)]);
    console.log(`${answers.join('')}end`);
  }
} else if (workerData) {
  drawWithoutPause(workerData);
} else {
  parentPort.on('message', async () => parentPort.postMessage(await drawAll(' in a worker')));
}
