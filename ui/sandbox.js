// One sandbox: what it is, what can be done to it, and its tabs.

import * as actions from './actions.js';
import { url } from './api.js';
import { changesTab } from './changes.js';
import { h } from './dom.js';
import { egressTab } from './egress.js';
import { filesTab } from './files.js';
import { ago, bytes, count, duration, nameOf, sentence } from './format.js';
import { historyTab } from './history.js';
import { isAway, tree } from './live.js';
import { reportTab } from './report.js';
import { link, sandboxLink } from './router.js';
import { get } from './state.js';
import { terminalTab } from './terminal.js';
import { usageTab } from './usage.js';
import { blank, button, icon, labelLinks, loaded, notice, stateBadge, tabs } from './widgets.js';

/**
 * @param {string} id
 * @returns {import('./state.js').Resource<Info>}
 */
function infoOf(id) {
  return get(url`/sandboxes/${id}?state=any`, 5000);
}

/**
 * Shows a sandbox that the tree has, or else one that is too new or too old for it.
 * @param {string} id
 * @param {(node: TreeNode) => View} view
 */
export function withNode(id, view) {
  const node = tree().value?.byId.get(id);

  if (node?.type === 'sandbox') return view(node);
  return loaded(get(url`/ramet/v1/sandboxes/${id}/history?limit=1`, 3000), (page) =>
    view(page.sandbox),
  );
}

/** @param {TreeNode} node */
function resumeButton(node) {
  return button('Resume', () => actions.pauseOrResume(node, 'resume'), {
    icon: 'start',
    class: actions.changing.has(node.id) && 'busy',
  });
}

/**
 * Makes a tab for a sandbox that has not ended.
 * @param {(node: TreeNode, info: Info) => View} view
 * @param {boolean} needsGuest whether the sandbox must also be running
 * @returns {(node: TreeNode) => View}
 */
function whileAlive(view, needsGuest = false) {
  return (node) => {
    if (node.state === 'removed')
      return blank('This sandbox has ended', 'Its history, its cost and its egress remain.');
    if (!needsGuest || node.state === 'running')
      return loaded(infoOf(node.id), (info) => view(node, info));
    return blank(
      `This sandbox is ${node.state}`,
      'This tab needs a running guest. The tab Changes reads its disk as it is.',
      node.state === 'paused' && resumeButton(node),
    );
  };
}

/** @type {[path: string, title: string, view: (node: TreeNode) => View][]} */
const TABS = [
  ['history', 'History', historyTab],
  ['usage', 'Usage', usageTab],
  ['egress', 'Egress', (node) => egressTab(node, aliveInfo(node))],
  ['files', 'Files', whileAlive(filesTab, true)],
  ['changes', 'Changes', whileAlive(changesTab)],
  ['terminal', 'Terminal', whileAlive(terminalTab, true)],
  ['report', 'Fork report', whileAlive(reportTab)],
];

/** @param {TreeNode} node */
function aliveInfo(node) {
  return node.state === 'removed' ? undefined : infoOf(node.id).value;
}

/** @param {TreeNode} node */
function lossOf(node) {
  const mounts = aliveInfo(node)?.ramet.mounts ?? [];

  return [
    'Its memory and its disk are lost for good.',
    ...mounts.flatMap(({ volume, mode }) =>
      !volume || mode === 'ro'
        ? []
        : `What it wrote to the volume ${volume} is ${mode === 'rw' ? 'committed' : 'lost'}.`,
    ),
    'Its children, its checkpoints and its history stay.',
  ].join(' ');
}

/** @param {TreeNode} node */
function actionBar(node) {
  const forest = tree().value;
  const canCopy = node.state === 'running' || node.state === 'paused';
  const hasCheckpoint = Boolean(forest?.checkpointsOf(node).length);
  const alive = node.state !== 'removed' && [
    button('Fork', () => actions.fork(node), {
      icon: 'fork',
      class: 'primary',
      disabled: !canCopy,
    }),
    button('Checkpoint', () => actions.checkpoint(node), { icon: 'snapshot' }),
    button('Roll back', () => actions.rollBack(node), {
      icon: 'rollback',
      disabled: !hasCheckpoint,
      title: !hasCheckpoint && 'It has no checkpoint yet',
    }),
    node.state === 'paused'
      ? resumeButton(node)
      : button('Pause', () => actions.pauseOrResume(node, 'pause'), {
          icon: 'pause',
          class: actions.changing.has(node.id) && 'busy',
          disabled: !canCopy,
        }),
  ];

  return h('fieldset.actions', { disabled: isAway(), 'aria-label': 'Actions' }, [
    alive,
    button('Compare', () => actions.compare(node), {
      icon: 'compare',
      disabled: (forest?.sandboxes.length ?? 0) < 2,
    }),
    alive &&
      button(
        'Remove',
        () => actions.remove(nameOf(node), url`/sandboxes/${node.id}`, lossOf(node)),
        {
          icon: 'remove',
          class: 'risky',
        },
      ),
  ]);
}

/** @param {TreeNode} node */
function facts(node) {
  const parent = tree().value?.parentOf(node);
  const { expires_at: expires, on_ttl: onTtl, mounts = [] } = aliveInfo(node)?.ramet ?? {};
  const verb = onTtl === 'pause' && node.state === 'running' ? 'pauses' : 'ends';
  const items = [
    h('code', {}, node.id),
    parent?.type === 'sandbox'
      ? ['fork of ', h('a', { href: sandboxLink(parent.id) }, nameOf(parent))]
      : `from ${node.from}`,
    node.cpus && `${count(node.cpus, 'CPU')}, ${bytes(node.memory_bytes)}`,
    node.node && `on ${node.node}`,
    ...mounts.map(
      ({ volume }) =>
        volume && ['mounts ', h('a', { href: link(['volumes'], { name: volume }) }, volume)],
    ),
    `started ${ago(node.created_at)}`,
    expires && `${verb} in ${duration(Date.parse(expires) - Date.now())}`,
  ];

  return h(
    'ul.facts',
    {},
    items.filter(Boolean).map((item) => h('li', {}, item)),
  );
}

/** @param {TreeNode} node */
function explanation(node) {
  const reason = node.reason ?? aliveInfo(node)?.ramet.waiting;

  if (!reason) return null;
  if (node.ended_at) return notice('', sentence(`Ended ${ago(node.ended_at)}: ${reason}`));
  return notice(node.state === 'failed' ? 'bad' : 'warn', sentence(reason));
}

/**
 * @param {string} id
 * @param {string | undefined} tab
 */
export function sandboxPanel(id, tab) {
  const [current, , view] = TABS.find(([path]) => path === tab) ?? TABS[0];
  const close = { href: link(['sandboxes']), 'aria-label': 'Back to all sandboxes' };

  return h('section.panel', { key: id, 'aria-label': 'Sandbox' }, [
    h('a.button.quiet.close', close, icon('close')),
    withNode(id, (node) => [
      h('header', {}, [
        h('div.title', {}, h('h1', {}, nameOf(node)), stateBadge(node), labelLinks(node.labels)),
        facts(node),
        explanation(node),
        actionBar(node),
      ]),
      tabs(
        'Tabs',
        TABS.map(([path, title]) => [title, link(['sandboxes', id, path]), path === current]),
      ),
      h('div.tab', { key: current }, view(node)),
    ]),
  ]);
}
