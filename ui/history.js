// The tab History: a page of steps, which follows the latest while it is scrolled to its end.

import { send, url } from './api.js';
import { attempt } from './dialog.js';
import { h } from './dom.js';
import { nameOf, sentence } from './format.js';
import { get, keep } from './state.js';
import { stepList } from './steps.js';
import { blank, button, loaded, notice, save, select } from './widgets.js';

const PAGE = 200;

/** @type {[string, string][]} */
const KINDS = [
  ['', 'All steps'],
  ['command,code', 'Commands'],
  ['file', 'File calls'],
  ['egress', 'Egress'],
  ['start,fork,snapshot,rollback,state,end', 'Lifecycle'],
];

/**
 * @param {TreeNode} node
 * @param {string} query
 * @returns {import('./state.js').Resource<HistoryPage>}
 */
export function historyOf(node, query) {
  const path = url`/ramet/v1/sandboxes/${node.id}/history?limit=${PAGE}` + query;

  return get(path, node.state === 'removed' ? 60_000 : 2000);
}

/** @param {TreeNode} node */
async function exportAll(node) {
  const response = await send('GET', url`/ramet/v1/sandboxes/${node.id}/history/export`);

  save(`${nameOf(node)}.jsonl`, [await response.blob()]);
}

/** @param {TreeNode} node */
export function historyTab(node) {
  /** @type {{kind: string, ends: number[], follows: boolean}} `ends` has a step for each page back. */
  const view = keep(`history ${node.id}`, () => ({ kind: '', ends: [], follows: true }));
  const before = view.ends.at(-1);
  const query = (view.kind && url`&kind=${view.kind}`) + (before ? `&before=${before}` : '');
  const scroller = {
    after(/** @type {HTMLElement} */ element) {
      if (view.follows) element.scrollTop = element.scrollHeight;
    },
    onscroll(/** @type {{target: HTMLElement}} */ { target }) {
      view.follows = target.scrollHeight - target.scrollTop - target.clientHeight < 8;
    },
    // A step that is opened stays where it is.
    onclick: (/** @type {{target: HTMLElement}} */ { target }) =>
      void (view.follows = !target.closest('.step')),
  };

  return [
    h('div.toolbar', {}, [
      select('Show', view.kind, KINDS, (kind) => Object.assign(view, { kind, ends: [] })),
      button('Export', () => attempt(() => exportAll(node)), { icon: 'download', class: 'end' }),
    ]),
    h('div.scroll', scroller, [
      loaded(historyOf(node, query), ({ steps, more, incomplete }) => [
        incomplete && notice('warn', sentence(incomplete)),
        more && button('Earlier steps', () => view.ends.push(steps[0].step), { class: 'pager' }),
        steps.length > 0
          ? stepList(node, steps)
          : blank('No such steps', 'Commands, file calls and egress appear here as they happen.'),
        before && button('Later steps', () => view.ends.pop(), { class: 'pager' }),
      ]),
    ]),
  ];
}
