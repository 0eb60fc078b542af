// What the console can change, and what it asks first.

import { call, url } from './api.js';
import { ask, attempt, checkbox, field, toast } from './dialog.js';
import { h } from './dom.js';
import { clock, count, nameOf } from './format.js';
import { tree } from './live.js';
import { link, sandboxLink } from './router.js';
import { redraw } from './state.js';

/** @type {Set<string>} The sandboxes that are being paused or resumed. */
export const changing = new Set();

/** @param {import('./api.js').ApiError} [error] */
function overrideOf(error) {
  return (
    error?.code === 'fork_unsafe' &&
    checkbox('allow_shared', 'Go on, although copies may make the same keys')
  );
}

/** @param {Record<string, unknown>} [props] */
function nameInput(props) {
  return h('input', { name: 'name', autocomplete: 'off', spellcheck: 'false', ...props });
}

/** @param {TreeNode} node */
function checkpointName(node) {
  const time = new Date().toISOString().slice(5, 19).replace(/\D/g, '');

  return `${nameOf(node).replace(/.*\//, '').slice(0, 50)}-${time}`;
}

/**
 * @param {TreeNode} node
 * @param {string} name
 * @param {Record<string, string>} fields
 */
function storeCheckpoint(node, name, fields) {
  const ramet = { replace: false, allow_shared: 'allow_shared' in fields };
  const body = { name, memory: !('disk_only' in fields), ramet };

  return call('POST', url`/sandboxes/${node.id}/snapshots`, { body });
}

/** @param {TreeNode} node */
export function fork(node) {
  const number = { name: 'count', type: 'number', min: 1, max: 100, value: 2, required: true };

  ask({
    title: `Fork ${nameOf(node)}`,
    confirm: 'Fork',
    body: (error) => [
      h('p', {}, 'Each child gets this sandbox’s memory, disk and processes, and is resealed.'),
      field('Children', h('input', number)),
      field(
        'Name',
        nameInput({ placeholder: 'optional' }),
        'They become NAME-0, NAME-1 and so on.',
      ),
      overrideOf(error),
    ],
    async run(fields) {
      const name = fields.name.trim() || null;
      const ramet = { ttl_ms: -1, name, allow_shared: 'allow_shared' in fields };
      const body = { count: Number(fields.count), ramet };
      /** @type {{error?: {message: string}}[]} */
      const results = await call('POST', url`/sandboxes/${node.id}/fork`, { body });
      const failed = results.filter((result) => result.error);

      if (!failed.length) return `Forked into ${count(results.length, 'child', 'children')}`;
      toast(
        `${failed.length} of ${results.length} children did not start: ${failed[0].error?.message}`,
        'bad',
      );
    },
  });
}

/** @param {TreeNode} node */
export function checkpoint(node) {
  const value = checkpointName(node);

  ask({
    title: `Checkpoint ${nameOf(node)}`,
    confirm: 'Checkpoint',
    body: (error) => [
      h('p', {}, 'A checkpoint is a snapshot. Roll back to it, or start other sandboxes from it.'),
      field('Name', nameInput({ value, required: true })),
      checkbox('disk_only', 'Store only the disk, without memory and processes'),
      overrideOf(error),
    ],
    async run(fields) {
      await storeCheckpoint(node, fields.name.trim(), fields);
      return `Stored the checkpoint ${fields.name}`;
    },
  });
}

/**
 * @param {TreeNode} node
 * @param {string} [chosen] a snapshot's name
 */
export function rollBack(node, chosen) {
  const options = (tree().value?.checkpointsOf(node) ?? []).map(({ name, created_at: time }) => [
    name,
    `${name}, from ${clock(time)}`,
  ]);

  ask({
    title: `Roll back ${nameOf(node)}?`,
    confirm: 'Roll back',
    destroys: true,
    body: (error) => [
      field(
        'Checkpoint',
        h(
          'select',
          { name: 'snapshot', required: true },
          options.map(([value, text]) => h('option', { value, selected: value === chosen }, text)),
        ),
      ),
      h('p', {}, 'The files and the processes go back to that moment. All work since is lost.'),
      checkbox('save', 'First store the present state as another checkpoint'),
      overrideOf(error),
    ],
    async run({ snapshot, ...fields }) {
      if ('save' in fields) await storeCheckpoint(node, checkpointName(node), fields);
      await call('POST', url`/ramet/v1/sandboxes/${node.id}/rollback`, { body: { snapshot } });
      return `Rolled back to ${snapshot}`;
    },
  });
}

/**
 * Neither loses work, so neither asks.
 * @param {TreeNode} node
 * @param {'pause' | 'resume'} action
 */
export async function pauseOrResume(node, action) {
  const body = action === 'resume' ? { ramet: { keep_ttl: true } } : {};

  if (changing.has(node.id)) return;
  changing.add(node.id);
  await attempt(async () => {
    await call('POST', url`/sandboxes/${node.id}/${action}`, { body });
  });
  changing.delete(node.id);
  redraw();
}

/**
 * @param {string} name
 * @param {string} path what to DELETE
 * @param {string} loss
 */
export function remove(name, path, loss) {
  ask({
    title: `Remove ${name}?`,
    confirm: 'Remove',
    destroys: true,
    body: () => h('p', {}, loss),
    async run() {
      await call('DELETE', path);
      return `Removed ${name}`;
    },
  });
}

/**
 * Starts a sandbox as `ramet create` does: with no time limit, and with ports that need a token.
 * @param {string} source an image or a snapshot
 * @param {{note?: string, manifest?: string, labels?: Labels}} options
 */
export function create(source, { note, manifest, labels } = {}) {
  ask({
    title: `Start a sandbox from ${source}`,
    confirm: 'Start',
    body: () => [
      h('p', {}, note ?? 'It runs until you remove it.'),
      field('Name', nameInput({ placeholder: 'optional' })),
    ],
    async run(fields) {
      const body = {
        templateID: source,
        metadata: labels,
        network: { allowPublicTraffic: false },
        ramet: { name: fields.name.trim() || null, ttl_ms: 0, manifest },
      };

      location.hash = sandboxLink((await call('POST', '/v2/sandboxes', { body })).sandboxID);
    },
  });
}

/**
 * @param {TreeNode} node
 * @param {number} step
 */
export function startAt(node, step) {
  attempt(async () => {
    const found = await call(
      'GET',
      url`/ramet/v1/sandboxes/${node.id}/history/checkpoint?step=${step}`,
    );
    const note =
      found.step === step
        ? `It begins at step ${step}.`
        : `It begins at step ${found.step}, the nearest checkpoint before step ${step}.`;

    create(found.snapshot, { note, manifest: found.manifest, labels: node.labels });
  });
}

/** @param {TreeNode} node */
export function compare(node) {
  const others = tree().value?.sandboxes.filter((one) => one.id !== node.id) ?? [];
  /** @param {string} label @param {boolean} siblings */
  const group = (label, siblings) => {
    const options = others
      .filter((one) => (node.parent !== null && one.parent === node.parent) === siblings)
      .map((one) => h('option', { value: one.id }, nameOf(one)));

    return options.length > 0 && h('optgroup', { label }, options);
  };

  ask({
    title: `Compare ${nameOf(node)}`,
    confirm: 'Compare',
    body: () =>
      field(
        'With',
        h('select', { name: 'other' }, group('Siblings', true), group('Others', false)),
        'Shift and a click in the tree does the same.',
      ),
    async run({ other }) {
      location.hash = link(['compare', node.id, other]);
    },
  });
}
