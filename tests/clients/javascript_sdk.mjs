// Run by test_javascript_sdk.py.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { after, before, test } from 'node:test';

import * as e2b from 'e2b';

const { Sandbox } = e2b;
const closed = { allowInternetAccess: false };
let box;

before(async () => {
  assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
  box = await Sandbox.create({ ...closed, metadata: { 'k 1': 'a&b=c' } });
});
after(() => box.kill());

test('a fork is resealed', async () => {
  const draw = 'import random; print(flush=True); input(); print(random.random())';
  const started = Promise.withResolvers();
  const drawer = await box.commands.run(`exec python3 -c '${draw}'`, {
    background: true,
    stdin: true,
    onStdout: started.resolve,
  });
  await started.promise;
  const values = new Set();
  for (const child of await box.fork({ count: 3, timeoutMs: 120_000 })) {
    const handle = await child.commands.connect(drawer.pid);
    await child.commands.sendStdin(drawer.pid, '\n');
    values.add(Number((await handle.wait()).stdout));
    await child.kill();
  }
  assert.equal(values.size, 3);
  assert.equal(await drawer.kill(), true);
});

test('the control plane', async () => {
  const found = await Sandbox.list({ query: { metadata: { 'k 1': 'a&b=c' } } }).nextItems();
  assert.deepEqual(found.map((one) => one.sandboxId), [box.sandboxId]);
  const [first, again] = await Promise.all(
    [1, 2].map(() => Sandbox.create({ ...closed, idempotencyKey: 'js-once' })),
  );
  assert.equal(first.sandboxId, again.sandboxId);
  assert.ok((await first.getMetrics()).at(-1).diskTotal > 0);

  const { snapshotId } = await first.createSnapshot();
  assert.equal((await first.listSnapshots().nextItems())[0].snapshotId, snapshotId);
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
  assert.deepEqual([await first.pause(), await first.pause(), await first.isRunning()], [true, false, false]);
  await first.connect();
  const sleeper = await first.commands.run('sleep 1000', { background: true });
  await first.kill();
  await assert.rejects(sleeper.wait(), e2b.SandboxNotRunningError);
  await assert.rejects(first.fork(), e2b.SandboxNotFoundError);
});

test('commands and terminals', async () => {
  await assert.rejects(box.commands.run('echo no >&2; exit 3'), { exitCode: 3, stderr: 'no\n' });
  await assert.rejects(box.commands.run('sleep 100', { timeoutMs: 1000 }), e2b.TimeoutError);

  let screen = '';
  const onData = (bytes) => (screen += Buffer.from(bytes));
  const terminal = await box.pty.create({ cols: 80, rows: 24, onData });
  await terminal.disconnect();
  const again = await box.pty.connect(terminal.pid, { onData });
  await box.pty.resize(terminal.pid, { cols: 120, rows: 40 });
  await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
  await again.wait();
  assert.match(screen, /40 120/);
});

test('files', async () => {
  const data = randomBytes(2_000_000);
  const files = [{ path: 'w/é "a"', data: 'one' }, { path: 'w/empty', data: '' }];
  assert.deepEqual((await box.files.writeFiles(files)).map((one) => one.name), ['é "a"', 'empty']);

  const seen = Promise.withResolvers();
  const watcher = await box.files.watchDir('w', seen.resolve);
  await box.files.write('w/large', new Blob([data]).stream(), { gzip: true });
  assert.equal((await seen.promise).name, 'large');
  await watcher.stop();
  assert.ok(data.equals(await box.files.read('w/large', { format: 'bytes' })));
  assert.equal(await (await fetch(await box.downloadUrl('w/é "a"'))).text(), 'one');

  await box.commands.run('ln -s large w/link');
  assert.equal((await box.files.getInfo('w/link')).symlinkTarget, '/home/user/w/large');
  await assert.rejects(box.files.read('absent'), e2b.FileNotFoundError);
  await assert.rejects(box.files.write('/dev/full', 'x'), e2b.NotEnoughSpaceError);
});

test('volumes', async () => {
  const volume = await e2b.Volume.create('from-js');
  await volume.writeFile('/given', 'from outside');
  const user = await Sandbox.create({ ...closed, volumeMounts: { '/data': volume } });
  await user.commands.run('mv /data/given /data/taken');
  await user.kill();
  assert.deepEqual((await volume.list('/')).map((one) => one.name), ['taken']);
  assert.equal(await volume.readFile('/taken'), 'from outside');
  assert.equal(await e2b.Volume.destroy(volume.volumeId), true);
});
