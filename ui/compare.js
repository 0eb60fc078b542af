// Two sandboxes side by side: what each did after they parted, what it cost, and how their files
// differ.

import { diffView } from './changes.js';
import { h } from './dom.js';
import { nameOf } from './format.js';
import { historyOf } from './history.js';
import { tree } from './live.js';
import { link, parts, sandboxLink } from './router.js';
import { withNode } from './sandbox.js';
import { keep } from './state.js';
import { stepList } from './steps.js';
import { costFigures } from './usage.js';
import { blank, button, icon, labelLinks, loaded, stateBadge, tabs } from './widgets.js';

/** @param {TreeNode} node */
function heading(node) {
  return h('div.side', {}, [
    h('div.title', {}, [
      h('h2', {}, h('a', { href: sandboxLink(node.id) }, nameOf(node))),
      stateBadge(node),
      labelLinks(node.labels),
    ]),
    costFigures(node),
  ]);
}

/**
 * @param {TreeNode} node
 * @param {number} common
 */
function ownSteps(node, common) {
  const starts = keep(`after ${node.id} ${common}`, () => [common]);

  return h('section.side', { 'aria-label': nameOf(node) }, [
    h('h3.narrow', {}, nameOf(node)),
    loaded(historyOf(node, `&after=${starts.at(-1)}`), ({ steps, more }) => [
      starts.length > 1 && button('Earlier steps', () => starts.pop(), { class: 'pager' }),
      steps.length > 0 ? stepList(node, steps) : blank('No steps since', ''),
      more &&
        button('Later steps', () => starts.push(steps[steps.length - 1].step), { class: 'pager' }),
    ]),
  ]);
}

/**
 * @param {TreeNode} a
 * @param {TreeNode} b
 */
function files(a, b) {
  const ended = [a, b].find((node) => node.state === 'removed');
  const legend = h('p', {}, [
    h('span.badge.bad', {}, `− ${nameOf(a)}`),
    ' ',
    h('span.badge.good', {}, `+ ${nameOf(b)}`),
  ]);

  if (ended) return blank(`${nameOf(ended)} has ended`, 'Its files are gone.');
  return diffView(b, a.id, legend);
}

/**
 * @param {TreeNode} a
 * @param {TreeNode} b
 * @param {boolean} showsFiles
 */
function comparison(a, b, showsFiles) {
  const common = tree().value?.lastCommonStep(a, b) ?? 0;
  const path = ['compare', a.id, b.id];

  return [
    h('header', {}, [
      h('h1', {}, 'Side by side'),
      h('p.hint', {}, [
        common ? `Their histories are the same up to step ${common}.` : 'They share no history.',
      ]),
    ]),
    h('div.sides', {}, heading(a), heading(b)),
    tabs('Tabs', [
      ['Steps', link(path), !showsFiles],
      ['Files', link([...path, 'files']), showsFiles],
    ]),
    h('div.tab', { key: showsFiles }, [
      showsFiles
        ? files(a, b)
        : h('div.scroll', {}, h('div.sides', {}, ownSteps(a, common), ownSteps(b, common))),
    ]),
  ];
}

export function comparePage() {
  const [, first = '', second = '', tab] = parts();

  return h('section.panel.compare', {}, [
    h('a.button.quiet.close', { href: sandboxLink(first), 'aria-label': 'Back' }, icon('close')),
    loaded(tree(), () =>
      withNode(first, (a) => withNode(second, (b) => comparison(a, b, tab === 'files'))),
    ),
  ]);
}
