// The page of sandboxes: the filter and the tree, with the selected sandbox beside them.

import { create } from './actions.js';
import { h } from './dom.js';
import { labelFilter, matcher } from './forest.js';
import { bytes, count, percent, sentence, stateOf } from './format.js';
import { isAway, stats, tree } from './live.js';
import { adjust, parameter, parts } from './router.js';
import { sandboxPanel } from './sandbox.js';
import { treeView } from './tree.js';
import { blank, button, icon, loaded, notice } from './widgets.js';

const MOST_SUGGESTIONS = 200;

function welcome() {
  const steps = [
    ['Start a sandbox', 'ramet create --name work --label task=demo'],
    ['Do something in it', "ramet exec work --shell 'echo hello >notes.txt'"],
    ['Fork it, and watch the tree grow here', 'ramet fork work -n 3 --name try'],
    ['Or point E2B’s SDKs at this daemon', 'eval "$(ramet env)"'],
  ];

  return h('section.welcome', {}, [
    h('h1', {}, 'No sandboxes yet'),
    h('p', {}, 'Sandboxes and their forks appear here as they start, with all that they did.'),
    h(
      'ol',
      {},
      steps.map(([title, command]) => h('li', {}, title, h('pre', {}, command))),
    ),
    button('Start a sandbox', () => create('base'), {
      icon: 'start',
      class: 'primary',
      disabled: isAway(),
    }),
  ]);
}

/** @param {TreeNode[]} sandboxes */
function filterBox(sandboxes) {
  const labels = sandboxes.flatMap((node) => Object.entries(node.labels ?? {}));
  const words = [...new Set(labels.map(([name, value]) => labelFilter(name, value)))];
  const options = words.slice(-MOST_SUGGESTIONS).map((value) => h('option', { value }, value));

  return h('div.search', {}, [
    icon('search'),
    h('input', {
      id: 'filter',
      type: 'search',
      list: 'labels',
      placeholder: 'Filter by label=value or name',
      'aria-label': 'Filter',
      autocomplete: 'off',
      spellcheck: 'false',
      value: parameter('filter'),
      oninput: (/** @type {{target: HTMLInputElement}} */ { target }) =>
        adjust({ filter: target.value }),
    }),
    h('kbd', {}, '/'),
    h('datalist', { id: 'labels' }, options),
  ]);
}

/** @param {TreeNode[]} sandboxes */
function stateFilters(sandboxes) {
  const buttons = ['running', 'paused', 'failed', 'ended'].map((state) => {
    const number = sandboxes.filter((node) => stateOf(node) === state).length;
    const isOn = parameter('state') === state;
    const onclick = () => adjust({ state: isOn ? '' : state });

    return (
      (number > 0 || isOn) &&
      h('button.chip', { key: state, class: `is-${state}`, 'aria-pressed': `${isOn}`, onclick }, [
        h('span.dot'),
        `${number} ${state}`,
      ])
    );
  });

  return h('div.chips', {}, buttons);
}

/** @param {TreeNode[]} sandboxes */
function totals(sandboxes) {
  const byId = stats().value?.byId;
  /** @param {(use: Stats) => number | null | undefined} pick */
  const sum = (pick) =>
    sandboxes.reduce((total, { id }) => {
      const use = byId?.get(id);
      return total + ((use && pick(use)) ?? 0);
    }, 0);

  return h('p.totals', {}, [
    h('span', {}, h('b', {}, percent(sum((use) => use.cpu_percent))), ' CPU'),
    h('span', {}, h('b', {}, bytes(sum((use) => use.host_memory?.share_bytes))), ' memory'),
    h('span', {}, h('b', {}, bytes(sum((use) => use.host_disk?.share_bytes))), ' disk'),
  ]);
}

/** @param {import('./forest.js').Forest} forest */
function treePane(forest) {
  const filter = parameter('filter');
  const related = forest.nodes.filter(
    (node) =>
      node.type === 'sandbox' || forest.parentOf(node) || forest.childrenOf(node).length > 0,
  );
  const matches = new Set(related.filter(matcher(filter, parameter('state'))));
  const clear = button('Clear the filter', () => adjust({ filter: '', state: '' }));
  const omitted = count(forest.omitted, 'older sandbox', 'older sandboxes');

  return h('section.forest', { 'aria-label': 'Sandboxes' }, [
    h('div.toolbar', {}, [
      filterBox(forest.sandboxes),
      stateFilters(forest.sandboxes.filter(matcher(filter, ''))),
      totals([...matches]),
    ]),
    h('div.scroll', {}, [
      forest.incomplete && notice('warn', sentence(forest.incomplete)),
      matches.size > 0
        ? treeView(forest, matches)
        : blank('Nothing matches', 'Write `task=7` for a label, or a part of a name.', clear),
      forest.omitted > 0 && h('p.hint', {}, `Left out: ${omitted} that ended. See ramet ls -a.`),
    ]),
  ]);
}

export function overviewPage() {
  const [, id, tab] = parts();

  return loaded(tree(), (forest) =>
    forest.sandboxes.length === 0 && !id
      ? welcome()
      : h('div.overview', { class: id && 'split' }, treePane(forest), id && sandboxPanel(id, tab)),
  );
}
