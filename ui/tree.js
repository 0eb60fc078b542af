// The picture of the fork tree. A node with children has a row. Many childless siblings are packed
// into tiles, so that hundreds of sandboxes fit on a screen.

import { h } from './dom.js';
import { ago, bytes, count, nameOf, percent, stateOf } from './format.js';
import { stats } from './live.js';
import { link, parts, sandboxLink } from './router.js';
import { icon, meter } from './widgets.js';

const MOST_LEAF_ROWS = 12;
const CROWD = 60; // In a larger family, even a few leaves are packed.
const DENSE = 200; // Among more nodes, the tiles are smaller.
const MOST_INDENTS = 12;
const NEW_MS = 3000;

/** @type {Set<string>} The nodes whose children are hidden. */
const collapsed = new Set();
/** @type {Set<string>} The packs that are shown as rows. */
const unpacked = new Set();

/**
 * @typedef {object} Scene
 * @property {import('./forest.js').Forest} forest
 * @property {Set<TreeNode>} matches
 * @property {Set<TreeNode>} shown the matches and their ancestors
 * @property {string | undefined} selected
 * @property {Map<string, Stats> | undefined} stats
 * @property {boolean} [isCrowded] whether the family that is being drawn is large
 */

/**
 * @param {Set<string>} set
 * @param {string} key
 */
function toggle(set, key) {
  if (!set.delete(key)) set.add(key);
}

/** @param {TreeNode[]} nodes */
function tally(nodes) {
  const states = nodes.map((node) => (node.type === 'snapshot' ? 'checkpoints' : stateOf(node)));

  return [...new Set(states)]
    .sort()
    .reverse()
    .map((state) => `${states.filter((one) => one === state).length} ${state}`)
    .join(' · ');
}

/**
 * What a row and a tile have in common.
 * @param {Scene} scene
 * @param {TreeNode} node
 * @param {number} level
 */
function itemProps({ matches, selected }, node, level) {
  const isSandbox = node.type === 'sandbox';

  return {
    key: node.id,
    role: 'treeitem',
    tabindex: -1,
    href: isSandbox ? sandboxLink(node.id) : link(['snapshots'], { name: node.name ?? '' }),
    'aria-level': level,
    'aria-label': `${nameOf(node)}, ${isSandbox ? stateOf(node) : `checkpoint, ${node.state}`}`,
    'aria-selected': String(node.id === selected),
    'data-id': node.id,
    class: [
      `is-${stateOf(node)}`,
      !matches.has(node) && 'context',
      Date.now() - Date.parse(node.created_at) < NEW_MS && 'new',
    ],
    onclick(/** @type {MouseEvent} */ event) {
      if (!event.shiftKey || !isSandbox || !selected || selected === node.id) return;
      event.preventDefault();
      location.hash = link(['compare', selected, node.id]);
    },
  };
}

/** @param {Stats} [use] */
function loadOf(use) {
  return use ? (use.cpu_percent ?? 0) / 100 / use.cpus : 0;
}

/**
 * @param {Scene} scene
 * @param {TreeNode} node
 */
function figures(scene, node) {
  const use = scene.stats?.get(node.id);

  if (node.type === 'snapshot')
    return h('span.note', {}, node.state === 'stored' ? 'checkpoint' : 'removed checkpoint');
  if (node.state !== 'running') return h('span.note', {}, stateOf(node));
  return [
    h('span.cpu', { title: 'CPU' }, meter(loadOf(use)), h('span', {}, percent(use?.cpu_percent))),
    h('span.memory', { title: 'Its share of the host’s memory' }, [
      bytes(use?.host_memory?.share_bytes),
    ]),
  ];
}

/**
 * @param {Scene} scene
 * @param {TreeNode} node
 * @param {number} level
 * @param {TreeNode[]} children
 */
function row(scene, node, level, children) {
  const parent = scene.forest.parentOf(node);
  const inherited = parent?.labels ?? {};
  const labels = Object.entries(node.labels ?? {}).filter(([key, text]) => inherited[key] !== text);
  const isOpen = !collapsed.has(node.id);
  /** @param {Event} event */
  const onclick = (event) => {
    event.preventDefault();
    toggle(collapsed, node.id);
  };

  return h(
    'a.row',
    { ...itemProps(scene, node, level), 'aria-expanded': children.length > 0 && String(isOpen) },
    h('span.mark', {}, node.type === 'snapshot' ? icon('snapshot') : h('span.dot')),
    h('span.name', { class: !node.name && 'mono' }, nameOf(node)),
    children.length > 0 && h('span.twisty', { onclick }, icon('chevron'), children.length),
    h('span.labels', {}, [
      labels.slice(0, 4).map(([key, text]) => h('span.label', {}, `${key}=${text}`)),
    ]),
    h('span.wide.source', {}, !parent && node.from, node.node && ` on ${node.node}`),
    h('span.wide.count', {}, node.last_step ? count(node.last_step, 'step') : null),
    figures(scene, node),
    h('span.wide.age', {}, ago(node.created_at)),
  );
}

/**
 * @param {Scene} scene
 * @param {TreeNode} node
 * @param {number} level
 * @param {number} place
 */
function tile(scene, node, level, place) {
  const props = itemProps(scene, node, level);
  const style = { '--fill': `${Math.min(loadOf(scene.stats?.get(node.id)), 1) * 100}%` };
  const number =
    node.name?.match(/-(\d{1,3})$/)?.[1] ?? (level > 1 ? place : nameOf(node).slice(0, 2));

  return h('a.tile', { ...props, title: props['aria-label'], style }, [
    node.type === 'snapshot' ? icon('snapshot') : number,
  ]);
}

/**
 * Whether childless siblings become tiles.
 * @param {Scene} scene
 * @param {TreeNode[]} nodes
 */
function isPacked(scene, nodes) {
  return nodes.length > (scene.isCrowded ? 1 : MOST_LEAF_ROWS);
}

/**
 * Childless siblings, as rows if they are few and otherwise as tiles.
 * @param {Scene} scene
 * @param {string} key
 * @param {TreeNode[]} nodes
 * @param {number} level
 * @returns {VNode[]}
 */
function leaves(scene, key, nodes, level) {
  const rows = () => nodes.map((node) => branchOf(node, row(scene, node, level, [])));

  if (!isPacked(scene, nodes)) return rows();

  const isMany = nodes.length > MOST_LEAF_ROWS;
  const asRows = unpacked.has(key);
  const props = { role: 'treeitem', tabindex: -1, onclick: () => toggle(unpacked, key) };
  const caption = h('button.caption', { ...props, 'aria-level': level }, [
    h('span', {}, tally(nodes)),
    h('span.switch', {}, asRows ? 'Show as tiles' : 'Show as rows'),
  ]);
  const tiles = !asRows && nodes.map((node, i) => tile(scene, node, level, i));

  return [
    h('div.branch.pack', { key: `pack ${key}` }, isMany && caption, h('div.tiles', {}, tiles)),
    ...(asRows ? rows() : []),
  ];
}

/**
 * @param {TreeNode} node
 * @param {...View} content
 */
function branchOf(node, ...content) {
  return h('div.branch', { key: node.id }, content);
}

/**
 * @param {Scene} scene
 * @param {TreeNode | undefined} node
 */
function childrenOf(scene, node) {
  return scene.forest.childrenOf(node).filter((child) => scene.shown.has(child));
}

/**
 * A node and its descendants. The last child that has children of its own continues the line
 * without an indent once the tree is deep, and so does an only child, so depth takes no width.
 * @param {Scene} scene
 * @param {TreeNode} first
 * @param {number} level
 * @param {number} indents
 * @returns {VNode}
 */
function family(scene, first, level, indents) {
  /** @type {View[]} */
  const content = [];

  for (let node = /** @type {TreeNode | undefined} */ (first); node; level++) {
    const children = childrenOf(scene, node);
    const shown = collapsed.has(node.id) ? [] : children;
    const parents = shown.filter((child) => childrenOf(scene, child).length > 0);
    /** @type {TreeNode | undefined} */
    const next =
      (shown.length === 1 && level > 2) || indents >= MOST_INDENTS ? parents.pop() : undefined;
    const packs = ['snapshot', 'sandbox']
      .map((type) => shown.filter((one) => one.type === type && !childrenOf(scene, one).length))
      .filter((pack) => isPacked(scene, pack));
    const placed = new Set([next, ...packs.flat()]);
    const key = node.id;
    const below = [
      ...packs.flatMap((pack) => leaves(scene, `${key} ${pack[0].type}`, pack, level + 1)),
      ...shown
        .filter((child) => !placed.has(child))
        .map((child) => family(scene, child, level + 1, indents + 1)),
    ];

    content.push(
      h('div.stem', { key, class: next && 'continues' }, [
        row(scene, node, level, children),
        below.length > 0 && h('div.children', { role: 'group' }, below),
      ]),
    );
    node = next;
  }
  return branchOf(first, content);
}

/**
 * @param {Scene} scene
 * @param {TreeNode} root
 */
function card(scene, root) {
  const members = [root];

  for (const node of members) members.push(...childrenOf(scene, node));
  return h('div.family', { key: root.id }, [
    family({ ...scene, isCrowded: members.length > CROWD }, root, 1, 0),
  ]);
}

/** @param {HTMLElement} tree */
function itemsOf(tree) {
  return /** @type {HTMLElement[]} */ ([...tree.querySelectorAll('[role=treeitem]')]);
}

/**
 * The item in the nearest line above or below, in the same column if that line has tiles.
 * @param {HTMLElement[]} ahead the items in that direction, the nearest first
 * @param {HTMLElement} item
 */
function inNextLine(ahead, item) {
  const from = item.getBoundingClientRect();
  const start = ahead.findIndex((one) => one.getBoundingClientRect().top !== from.top);
  const top = ahead[start]?.getBoundingClientRect().top;
  /** @param {HTMLElement} one */
  const distance = (one) => Math.abs(one.getBoundingClientRect().left - from.left);

  return ahead
    .filter((one) => one.getBoundingClientRect().top === top)
    .sort((a, b) => distance(a) - distance(b))[0];
}

/** @param {KeyboardEvent} event */
function onkeydown(event) {
  const item = /** @type {HTMLElement} */ (event.target);
  const items = itemsOf(/** @type {HTMLElement} */ (event.currentTarget));
  const at = items.indexOf(item);
  const [before, after] = [items.slice(0, at).reverse(), items.slice(at + 1)];
  const parent = () => before.find((one) => Number(one.ariaLevel) < Number(item.ariaLevel));
  const flip = () => void toggle(collapsed, item.dataset.id ?? '');
  /** @type {Record<string, () => HTMLElement | undefined>} */
  const moves = {
    ArrowDown: () => inNextLine(after, item),
    ArrowUp: () => inNextLine(before, item),
    ArrowRight: () => (item.ariaExpanded === 'false' ? flip() : after[0]),
    ArrowLeft: () =>
      item.ariaExpanded === 'true' ? flip() : item.matches('.tile') ? before[0] : parent(),
    Home: () => items[0],
    End: () => items.at(-1),
  };

  if (!Object.hasOwn(moves, event.key) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  moves[event.key]()?.focus();
}

/** @type {string | undefined} */
let revealed;

/**
 * Makes the tree one stop of the Tab key, and scrolls to a sandbox that has just been selected.
 * @param {HTMLElement} tree
 */
function settle(tree) {
  const items = itemsOf(tree);
  const selected = items.find((item) => item.ariaSelected === 'true');
  const stop = items.find((item) => item === document.activeElement) ?? selected ?? items[0];

  for (const item of items) if (item.tabIndex === 0) item.tabIndex = -1;
  if (stop) stop.tabIndex = 0;
  if (selected?.dataset.id !== revealed) selected?.scrollIntoView({ block: 'nearest' });
  revealed = selected?.dataset.id;
}

/**
 * Families that are still at work come first, the newest at the top.
 * @param {import('./forest.js').Forest} forest
 * @param {Set<TreeNode>} matches
 */
export function treeView(forest, matches) {
  const shown = forest.withAncestors(matches);
  const scene = { forest, matches, shown, selected: parts()[1], stats: stats().value?.byId };
  const alive = forest.withAncestors(forest.sandboxes.filter((node) => node.state !== 'removed'));
  const roots = childrenOf(scene, undefined).reverse();
  const cards = [true, false].map((isAlive) => {
    const group = roots.filter((node) => alive.has(node) === isAlive);
    const parents = group.filter((node) => childrenOf(scene, node).length > 0);
    const alone = group.filter((node) => childrenOf(scene, node).length === 0);
    const key = `roots ${isAlive}`;

    return [
      parents.map((node) => card(scene, node)),
      alone.length > 0 && h('div.family', { key }, leaves(scene, key, alone, 1)),
    ];
  });

  return h(
    'div.tree',
    {
      class: shown.size > DENSE && 'dense',
      role: 'tree',
      'aria-label': 'Forks',
      onkeydown,
      after: settle,
    },
    cards,
  );
}
