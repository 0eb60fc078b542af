// The tab Changes: the paths that differ, each of which opens to its patch. A diff may have to boot
// a VM, so nothing here is polled.

import { decodeBase64, url } from './api.js';
import { h } from './dom.js';
import { bytes, count, nameOf } from './format.js';
import { tree } from './live.js';
import { get, keep } from './state.js';
import { blank, button, disclosure, loaded, select } from './widgets.js';

const PAGE = 300;
const PATCH_BYTES = 256 << 10;
const MOST_LINES = 3000;
const WORDS = { A: 'added', C: 'changed', D: 'deleted' };

/** @param {string} patch */
function patchView(patch) {
  const all = patch.replace(/\n$/, '').split('\n');
  const lines = all.slice(all.findIndex((line) => line.startsWith('@@')));
  /** @type {Record<string, string>} */
  const classes = { '+': 'added', '-': 'deleted', '@': 'hunk' };

  return [
    h('div.patch', {}, [
      lines.slice(0, MOST_LINES).map((line) => h('pre', { class: classes[line[0]] }, line)),
    ]),
    lines.length > MOST_LINES &&
      h('p.hint', {}, `Left out: ${count(lines.length - MOST_LINES, 'line')}.`),
  ];
}

/** @param {Side | null} side */
function describe(side) {
  return side ? [`${side.type}, mode ${side.mode}, owner ${side.uid}:${side.gid}`] : [];
}

/** @param {Change | undefined} change */
function contentView(change) {
  if (change?.patch?.includes('\n@@')) return patchView(change.patch);
  if (!change) return h('p.hint', {}, 'It no longer differs.');
  if (change.patch_base64) return h('p.hint', {}, 'It is not text.');
  if (change.omitted === 'too_large')
    return h('p.hint', {}, `It is over ${bytes(PATCH_BYTES)}. See ramet diff --patch.`);
  return h('p.hint', {}, change.omitted ? 'It is one of git’s own files.' : 'No text differs.');
}

/**
 * @param {string} base the diff's URL
 * @param {Change} change
 */
function changeView(base, change) {
  const { path, path_base64: raw, before, after } = change;
  const { type, size } = after ?? before ?? {};
  const encoded = raw
    ? [...decodeBase64(raw)].map((byte) => `%${byte.toString(16).padStart(2, '0')}`).join('')
    : encodeURIComponent(path);
  const patch = `${base}&patch=true&limit=1&max_file_bytes=${PATCH_BYTES}&path=${encoded}`;
  const summary = [
    h('abbr', { class: WORDS[change.change], title: WORDS[change.change] }, change.change),
    h('code', {}, path, type === 'directory' && '/'),
    h('span.took', {}, type === 'file' && bytes(size)),
  ];

  return h('li', { key: encoded }, [
    disclosure(patch, summary, () => [
      h('p.hint', {}, [...new Set([before, after].flatMap(describe))].join(' → ')),
      type !== 'directory' && loaded(get(patch), (page) => contentView(page.changes[0])),
    ]),
  ]);
}

/**
 * @param {TreeNode} node
 * @param {string} since a sandbox, a snapshot, or empty for what the sandbox was created from
 * @param {View} heading what stands first in the toolbar
 */
export function diffView(node, since, heading) {
  /** @type {{path: string, tokens: string[], round: number}} `tokens` has one for each page on. */
  const view = keep(`diff ${node.id} ${since}`, () => ({ path: '', tokens: [], round: 0 }));
  // The daemon ignores `round`, which makes all patches load again too.
  const base =
    url`/ramet/v1/sandboxes/${node.id}/diff?round=${view.round}` + (since && url`&since=${since}`);
  const token = view.tokens.at(-1);
  /** @type {import('./state.js').Resource<DiffPage>} */
  const page = get(
    `${base}&limit=${PAGE}${view.path && url`&path=${view.path}`}${token ? url`&next_token=${token}` : ''}`,
  );
  const below = h('input', {
    placeholder: '/',
    spellcheck: 'false',
    onchange: (/** @type {{target: HTMLInputElement}} */ { target }) =>
      Object.assign(view, { path: target.value.trim(), tokens: [] }),
  });
  /** @param {DiffPage} page */
  const list = ({ changes, next_token: next }) => [
    token && button('Previous paths', () => view.tokens.pop(), { class: 'pager' }),
    changes.length > 0
      ? h(
          'ul.changes',
          {},
          changes.map((change) => changeView(base, change)),
        )
      : blank('No changes', 'The files are the same.'),
    next && button('More paths', () => view.tokens.push(next), { class: 'pager' }),
  ];

  return [
    h('div.toolbar', {}, [
      heading,
      h('label.inline', {}, 'Below', below),
      button('Refresh', () => view.round++, { icon: 'refresh', class: 'end' }),
    ]),
    h('div.scroll', { key: token }, loaded(page, list, 'Comparing the disks…')),
  ];
}

/**
 * @param {TreeNode} node
 * @param {Info} info
 */
export function changesTab(node, info) {
  const view = keep(`since ${node.id}`, () => ({ since: '' }));
  const forest = tree().value;
  const parent = forest?.parentOf(node);
  /** @type {[string, string][]} */
  const choices = [['', `its source, ${node.from}`]];

  if (info.ramet.image !== node.from)
    choices.push([info.ramet.image, `the image ${info.ramet.image}`]);
  if (parent?.type === 'sandbox' && parent.state !== 'removed')
    choices.push([parent.id, `its parent ${nameOf(parent)}, as it is now`]);
  for (const one of forest?.checkpointsOf(node) ?? [])
    choices.push([nameOf(one), `the checkpoint ${nameOf(one)}`]);
  return diffView(
    node,
    view.since,
    select('Against', view.since, choices, (since) => (view.since = since)),
  );
}
