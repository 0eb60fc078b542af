// The steps of a history, each as a line that opens.

import { rollBack, startAt } from './actions.js';
import { h } from './dom.js';
import { destinationOf, destinationTable } from './egress.js';
import { bytes, clock, commandLine, count, duration, nameOf, sentence } from './format.js';
import { tree } from './live.js';
import { badge, button, disclosure, icon } from './widgets.js';

/** @typedef {{title: View, status?: View, preview?: string, detail?: () => View}} Wording */

/** @type {Record<string, string>} */
const FILE_VERBS = {
  read: 'Read',
  write: 'Wrote',
  pack: 'Copied out',
  unpack: 'Copied in',
  stat: 'Looked at',
  list: 'Listed',
  mkdir: 'Made the folder',
  move: 'Moved',
  remove: 'Removed',
};

/** @param {string} id */
function nameById(id) {
  const node = tree().value?.byId.get(id);

  return node ? nameOf(node) : id.slice(0, 8);
}

/** @param {Step} step */
function outcome(step) {
  if (step.timed_out) return badge('timed out', 'bad');
  if (step.oom_killed) return badge('out of memory', 'bad');
  if (step.state === 'exited')
    return badge(`exit ${step.exit_code}`, step.exit_code ? 'bad' : 'good');
  if (step.state === 'killed') return badge(`signal ${step.signal}`, 'bad');
  if (step.state === 'failed') return badge('did not start', 'bad');
  return badge(step.state, step.state === 'running' ? 'active' : '');
}

/**
 * @param {Step} step
 * @param {'stdout' | 'stderr'} name
 */
function output(step, name) {
  const text = step[name];
  const total = step[`${name}_bytes`];

  return (
    text && [
      h('h4', {}, total > new Blob([text]).size ? `${name}, the end of ${bytes(total)}` : name),
      h('pre', { class: name }, step.terminal ? text.replaceAll('\r\n', '\n') : text),
    ]
  );
}

/**
 * @param {Step} step
 * @returns {Wording}
 */
function command(step) {
  const line = commandLine(step.argv ?? []) + (step.shortened ? '…' : '');
  const facts = [
    step.user && `as ${step.user}`,
    step.cwd && `in ${step.cwd}`,
    step.pid && `pid ${step.pid}`,
    step.terminal && 'with a terminal',
    step.variables?.length && `with ${step.variables.join(', ')} set`,
  ];
  const failed = step.exit_code !== 0;

  return {
    title: h('code', {}, line),
    status: [
      typeof step.duration_ms === 'number' && h('span.took', {}, duration(step.duration_ms)),
      outcome(step),
    ],
    preview: ((failed && step.stderr) || step.stdout || step.stderr)?.trimEnd().split('\n').at(-1),
    detail: () => [
      h('pre', {}, line),
      h('p.hint', {}, facts.filter(Boolean).join(' · ')),
      [step.error, step.reason, step.withheld].map((text) => text && h('p', {}, sentence(text))),
      output(step, 'stdout'),
      output(step, 'stderr'),
    ],
  };
}

/** @type {Record<string, (step: Step) => Wording>} */
const KINDS = {
  command,
  code: (step) => ({
    title: h('code', {}, step.code?.trim().split('\n')[0]),
    status: badge(step.language),
    detail: () => h('pre', {}, step.code),
  }),
  file: (step) => ({
    title: [
      `${FILE_VERBS[step.operation] ?? step.operation} `,
      step.files > 1 ? count(step.files, 'file') : h('code', {}, step.path),
      step.destination && [' to ', h('code', {}, step.destination)],
    ],
    status: step.error
      ? badge('failed', 'bad')
      : step.bytes > 0 && h('span.took', {}, bytes(step.bytes)),
    preview: step.error,
    detail: () =>
      (step.paths ?? [step.path]).map((/** @type {string} */ path) =>
        h('p', {}, h('code', {}, path)),
      ),
  }),
  egress(step) {
    /** @type {Destination[]} */
    const entries = step.entries;
    const denied = entries.filter((entry) => entry.outcome === 'denied').length;

    return {
      title: ['Network: ', h('code', {}, [...new Set(entries.map(destinationOf))].join(', '))],
      status: denied > 0 && badge(`${denied} denied`, 'warn'),
      detail: () => destinationTable(entries),
    };
  },
  start: (step) => ({
    title:
      step.event === 'sandbox.forked'
        ? ['Began as a fork of ', h('b', {}, nameById(step.parent))]
        : ['Started from ', h('b', {}, step.snapshot ?? step.from)],
  }),
  fork: (step) => ({ title: `Forked into ${count(step.children, 'child', 'children')}` }),
  snapshot: (step) => ({
    title: ['Checkpoint ', h('b', {}, step.snapshot), step.memory === false && ' of the disk'],
    status: step.state === 'failed' && badge('failed', 'bad'),
    preview: step.error,
  }),
  rollback: (step) => ({ title: ['Rolled back to ', h('b', {}, step.snapshot)] }),
  state: (step) => ({
    title: sentence(step.event.replace('sandbox.', '').replace('_', ' ')).slice(0, -1),
    preview: step.reason,
  }),
  gap: (step) => ({ title: 'Steps may be missing here', preview: step.reason }),
  end: (step) => ({ title: `Ended: ${step.reason}` }),
};

/**
 * @param {TreeNode} node
 * @param {Step} step
 */
function stepActions(node, step) {
  const canGoBack =
    step.kind === 'snapshot' &&
    node.state !== 'removed' &&
    tree()
      .value?.checkpointsOf(node)
      .some((one) => one.name === step.snapshot && one.parent_step === step.step);

  return h('div.buttons', {}, [
    button('Start a sandbox from here', () => startAt(node, step.step), { icon: 'start' }),
    canGoBack &&
      button('Roll back to here', () => rollBack(node, step.snapshot), { icon: 'rollback' }),
  ]);
}

/**
 * @param {TreeNode} node
 * @param {Step} step
 */
function stepView(node, step) {
  const isKnown = Object.hasOwn(KINDS, step.kind);
  /** @type {Wording} */
  const { title, status, preview, detail } = isKnown
    ? KINDS[step.kind](step)
    : { title: step.kind };
  const summary = [
    h('span.number', {}, step.step),
    h(
      'span.kind',
      {},
      icon(/** @type {import('./widgets.js').Icon} */ (isKnown ? step.kind : 'state')),
    ),
    h('span.what', {}, h('span', {}, title), preview && h('small', {}, preview)),
    h('span.status', {}, status),
    h('time', { datetime: step.time }, clock(step.time)),
  ];

  return h('li.step', { key: step.step, class: `of-${step.kind}` }, [
    disclosure(`step ${node.id} ${step.step}`, summary, () => [
      step.kind !== 'command' && preview && h('p', {}, sentence(preview)),
      detail?.(),
      stepActions(node, step),
    ]),
  ]);
}

/**
 * @param {TreeNode} node
 * @param {Step[]} steps
 */
export function stepList(node, steps) {
  const items = steps.map((step, i) => {
    const isNewOwner = step.sandbox !== (steps[i - 1]?.sandbox ?? node.id);
    const owner =
      step.sandbox === node.id ? nameOf(node) : `Inherited from ${nameById(step.sandbox)}`;

    return [
      isNewOwner && h('li.owner', { key: `owner ${step.step}` }, owner),
      stepView(node, step),
    ];
  });

  return h('ol.steps', {}, items);
}
