// The tab Egress: where a sandbox has tried to connect.

import { url } from './api.js';
import { h } from './dom.js';
import { bytes, count } from './format.js';
import { get } from './state.js';
import { badge, blank, loaded, table } from './widgets.js';

/** @param {Destination} entry */
export function destinationOf({ name, address, port, protocol }) {
  return `${name ?? address}${port && protocol !== 'dns' ? `:${port}` : ''}`;
}

/** @param {Destination[]} entries */
export function destinationTable(entries) {
  /** @type {Record<string, string>} */
  const tones = { allowed: 'good', denied: 'warn', failed: 'bad' };

  return h(
    'div.destinations',
    {},
    table(entries, [
      [
        'Destination',
        (one) => [h('code', {}, destinationOf(one)), h('small', {}, one.reason)],
        'main',
      ],
      ['Protocol', (one) => one.protocol],
      ['Outcome', (one) => badge(one.outcome, tones[one.outcome])],
      ['Tries', (one) => one.count, 'number'],
      ['Sent', (one) => bytes(one.sent_bytes), 'number'],
      ['Received', (one) => bytes(one.received_bytes), 'number'],
    ]),
  );
}

/**
 * Adds up the history's steps, which outlast both the sandbox and the daemon.
 * @param {Step[]} steps
 */
function totalsOf(steps) {
  /** @type {Map<string, Destination>} */
  const totals = new Map();

  for (const entry of steps.flatMap((step) => /** @type {Destination[]} */ (step.entries))) {
    const key = `${entry.outcome} ${entry.protocol} ${destinationOf(entry)}`;
    const total = totals.get(key) ?? { ...entry, count: 0, sent_bytes: 0, received_bytes: 0 };

    total.count += entry.count;
    total.sent_bytes += entry.sent_bytes;
    total.received_bytes += entry.received_bytes;
    totals.set(key, total);
  }
  return [...totals.values()];
}

/** @param {Info} info */
function policy({ ramet: { network } }) {
  const { mode, allow = [], deny = [] } = network;

  return h('p', {}, [
    mode === 'public' ? 'Its policy opens all public addresses.' : 'Its policy closes the network.',
    allow.length > 0 && [' Allowed: ', h('code', {}, allow.join(', '))],
    deny.length > 0 && [' Denied: ', h('code', {}, deny.join(', '))],
  ]);
}

/**
 * @param {Destination[]} entries
 * @param {number} unlisted
 * @param {string | false} note
 */
function listing(entries, unlisted, note) {
  return [
    entries.length > 0
      ? destinationTable(entries)
      : blank('No egress', 'Each destination that this sandbox tries appears here.'),
    unlisted > 0 && h('p.hint', {}, `Not listed: ${count(unlisted, 'more try', 'more tries')}.`),
    note && h('p.hint', {}, note),
  ];
}

/**
 * @param {TreeNode} node
 * @param {Info | undefined} info
 */
export function egressTab(node, info) {
  const base = url`/ramet/v1/sandboxes/${node.id}`;
  const history = get(`${base}/history?kind=egress&limit=1000`, 3000);

  return h('div.scroll.padded', {}, [
    info && policy(info),
    history.error?.code === 'unsupported'
      ? loaded(get(`${base}/egress`, 3000), ({ entries, unlisted }) =>
          listing(entries, unlisted, 'Without a history, this begins at the daemon’s start.'),
        )
      : loaded(history, (/** @type {HistoryPage} */ { steps, more }) => {
          const own = steps.filter((step) => step.sandbox === node.id);
          const unlisted = own.reduce((sum, step) => sum + step.unlisted, 0);
          const isCut = more && own.length === steps.length;

          return listing(
            totalsOf(own),
            unlisted,
            isCut && 'These are its last 1,000 steps of egress.',
          );
        }),
  ]);
}
