// The pages of what is stored: snapshots, images and volumes.

import { create, remove } from './actions.js';
import { url } from './api.js';
import { h } from './dom.js';
import { ago, bytes, count, nameOf } from './format.js';
import { isAway, tree } from './live.js';
import { adjust, parameter, sandboxLink } from './router.js';
import { get, keep } from './state.js';
import { badge, blank, button, icon, loaded, table } from './widgets.js';

const PAGE = 200;

/**
 * @template {{name: string}} T
 * @typedef {object} Listing
 * @property {string} title
 * @property {string} path
 * @property {string} advice how to make the first one
 * @property {Parameters<typeof table<T>>[1]} columns
 * @property {(name: string) => string} removal the path that removes one
 * @property {string} loss
 * @property {boolean} starts whether a sandbox can start from one
 */

/**
 * @template {{name: string}} T
 * @param {Listing<T>} listing
 */
function listingPage({ title, path, advice, columns, removal, loss, starts }) {
  const view = keep(`shown ${path}`, () => ({ most: PAGE }));
  const wanted = parameter('name');
  /** @param {T} thing */
  const buttons = ({ name }) =>
    h('fieldset.buttons', { key: name, disabled: isAway() }, [
      starts &&
        button('Start', () => create(name), { icon: 'start', 'aria-label': `Start from ${name}` }),
      button('', () => remove(name, removal(name), loss), {
        icon: 'remove',
        class: 'risky',
        'aria-label': `Remove ${name}`,
      }),
    ]);
  /** @param {any[]} answer E2B's routes have ramet's own description in a member. */
  const list = (answer) => {
    /** @type {T[]} */
    const all = answer.map((thing) => thing.ramet ?? thing);
    const found = all.filter(({ name }) => name.includes(wanted));

    if (all.length === 0) return blank(`No ${title.toLowerCase()} yet`, advice);
    if (found.length === 0) return blank('Nothing matches', 'It may have been removed.');
    return [
      table(found.slice(0, view.most), [
        ['Name', ({ name }) => h('b', {}, name), 'main'],
        ...columns,
        ['', buttons, 'number'],
      ]),
      found.length > view.most &&
        button(`Show more of ${count(found.length, 'name')}`, () => (view.most *= 2), {
          class: 'pager',
        }),
    ];
  };
  const search = h('input', {
    id: 'filter',
    type: 'search',
    placeholder: 'Filter by name',
    'aria-label': 'Filter',
    value: wanted,
    oninput: (/** @type {{target: HTMLInputElement}} */ { target }) =>
      adjust({ name: target.value }),
  });

  return h('section.page', { key: path }, [
    h('header', {}, h('h1', {}, title), h('div.search', {}, icon('search'), search)),
    loaded(get(path, 5000), list),
  ]);
}

/** @param {string | null} id */
function sandboxOf(id) {
  const node = tree().value?.byId.get(id ?? '');

  return node ? h('a', { href: sandboxLink(node.id) }, nameOf(node)) : (id?.slice(0, 8) ?? '–');
}

export function snapshotsPage() {
  /** @type {Listing<Snapshot>} */
  const listing = {
    title: 'Snapshots',
    path: '/snapshots',
    advice: 'Press Checkpoint on a sandbox, or run `ramet snapshot create ID NAME`.',
    columns: [
      ['Holds', (one) => badge(one.memory ? 'memory and disk' : 'disk')],
      ['Of', (one) => sandboxOf(one.source)],
      ['Image', (one) => one.image, 'optional'],
      ['Added to the store', (one) => bytes(one.added_bytes), 'number optional'],
      ['Made', (one) => ago(one.created_at), 'number optional'],
    ],
    // Without a tag, the route would remove all tags of a template.
    removal: (name) => url`/templates/${name.includes(':') ? name : `${name}:default`}`,
    loss: 'No sandbox can start from it or roll back to it afterwards. Those that run stay.',
    starts: true,
  };

  return listingPage(listing);
}

export function imagesPage() {
  /** @type {Listing<{name: string, source: string | null, size_bytes: number, added_at: string}>} */
  const listing = {
    title: 'Images',
    path: '/ramet/v1/images',
    advice: 'Run `ramet setup` for the base image, or `ramet image import python:3.12`.',
    columns: [
      ['Source', (one) => one.source ?? '–', 'optional'],
      ['Size', (one) => bytes(one.size_bytes), 'number'],
      ['Added', (one) => ago(one.added_at), 'number optional'],
    ],
    removal: (name) => url`/ramet/v1/images/${name}`,
    loss: 'It has to be imported or built again before a sandbox can start from it.',
    starts: true,
  };

  return listingPage(listing);
}

export function volumesPage() {
  /**
   * @type {Listing<{name: string, used_bytes: number, size_bytes: number | null,
   *   created_at: string, sandboxes: {id: string, mode: string}[]}>}
   */
  const listing = {
    title: 'Volumes',
    path: '/volumes',
    advice: 'Run `ramet volume create NAME`, and mount it with `ramet create -v NAME:PATH`.',
    columns: [
      [
        'Mounted by',
        ({ sandboxes: users }) =>
          users.length === 0 || users.length > 3
            ? count(users.length, 'sandbox', 'sandboxes')
            : users.map(({ id, mode }) => h('p', {}, sandboxOf(id), ` (${mode})`)),
      ],
      ['Used', (one) => bytes(one.used_bytes), 'number'],
      ['Limit', (one) => (one.size_bytes ? bytes(one.size_bytes) : 'none'), 'number optional'],
      ['Made', (one) => ago(one.created_at), 'number optional'],
    ],
    removal: (name) => url`/volumes/${name}`,
    loss: 'All of its files are lost for good.',
    starts: false,
  };

  return listingPage(listing);
}
