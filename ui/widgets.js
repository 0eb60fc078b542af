// The small parts that many views share.

import { h } from './dom.js';
import { labelFilter } from './forest.js';
import { sentence, stateOf } from './format.js';
import { link, parts } from './router.js';
import { keep } from './state.js';

const ICONS = {
  chevron: 'M6 4l4 4-4 4',
  close: 'M4 4l8 8M12 4l-8 8',
  code: 'M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5',
  command: 'M3 4.5L6.5 8 3 11.5M8.5 11.5H13',
  compare: 'M2.5 3h11v10h-11zM8 3v10',
  download: 'M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10',
  egress: 'M8 2a6 6 0 100 12A6 6 0 008 2zM2 8h12M8 2c-3 3-3 9 0 12M8 2c3 3 3 9 0 12',
  end: 'M4 4h8v8H4z',
  file: 'M4 2h5l3 3v9H4zM9 2v3h3',
  folder: 'M2 4h4l1.5 1.5H14V13H2z',
  fork: 'M8 14V9M8 9C8 6.5 4 7.5 4 3M8 9c0-2.5 4-1.5 4-6M2.5 4L4 2.5 5.5 4M10.5 4L12 2.5 13.5 4',
  gap: 'M8 2.5l6 11H2zM8 7v3M8 11.7v.1',
  pause: 'M5.5 3.5v9M10.5 3.5v9',
  refresh: 'M13 8a5 5 0 11-1.7-3.7M12 1.8v3H9',
  remove: 'M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9',
  rollback: 'M3 8a5 5 0 101.7-3.7M4 1.8v3h3',
  search: 'M7 2.5a4.5 4.5 0 100 9 4.5 4.5 0 000-9zM10.5 10.5L14 14',
  snapshot: 'M4 14V2.5h8.5l-2 3 2 3H4',
  start: 'M5 3l8 5-8 5z',
  state: 'M8 5.5a2.5 2.5 0 100 5 2.5 2.5 0 000-5z',
  theme: 'M13.5 9.5A6 6 0 016.5 2.5a5.8 5.8 0 107 7z',
};

/** @typedef {keyof typeof ICONS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': 'true' }, [
    h('path', { d: ICONS[name] }),
  ]);
}

/**
 * @param {View} label
 * @param {() => unknown} onclick
 * @param {{icon?: Icon} & Record<string, unknown>} options
 */
export function button(label, onclick, { icon: name, ...props } = {}) {
  return h('button.button', { type: 'button', onclick, ...props }, name && icon(name), label);
}

/**
 * @param {View} text
 * @param {string} tone good, warn, bad, or empty
 */
export function badge(text, tone = '') {
  return h('span.badge', { class: tone }, text);
}

/** @param {TreeNode} node */
export function stateBadge(node) {
  return h('span.badge', { class: `is-${stateOf(node)}` }, h('span.dot'), stateOf(node));
}

/**
 * Each label is a link that filters the tree by it.
 * @param {Labels} labels
 */
export function labelLinks(labels = {}) {
  const path = parts()[0] === 'sandboxes' ? parts() : ['sandboxes'];

  return Object.entries(labels).map(([name, value]) =>
    h('a.label', { href: link(path, { filter: labelFilter(name, value) }) }, `${name}=${value}`),
  );
}

/**
 * A message whose `commands` are shown as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h('code', {}, part) : part));
}

/**
 * @param {string} tone
 * @param {...View} content
 */
export function notice(tone, ...content) {
  return h('div.notice', { class: tone }, content);
}

/**
 * What stands in the place of a list or a panel that has nothing to show.
 * @param {string} title
 * @param {string} text
 * @param {...View} more
 */
export function blank(title, text, ...more) {
  return h('div.blank', {}, h('h3', {}, title), h('p', {}, prose(text)), more);
}

/**
 * Shows a resource's value, or why there is none.
 * @template T
 * @param {import('./state.js').Resource<T>} resource
 * @param {(value: T) => View} view
 * @returns {View}
 */
export function loaded(resource, view, waiting = 'Loading…') {
  const { value, error } = resource;

  if (error && error.code !== 'away' && !(resource.pending && value === undefined))
    return notice(
      'bad',
      h('p', {}, sentence(error.message)),
      button('Try again', () => resource.reload()),
    );
  return value === undefined ? h('p.loading', { role: 'status' }, waiting) : view(value);
}

/**
 * @template T
 * @param {T[]} rows
 * @param {[heading: string, cell: (row: T) => View, classes?: string][]} columns
 */
export function table(rows, columns) {
  const head = columns.map(([heading, , classes]) => h('th', { class: classes }, heading));
  const body = rows.map((row) =>
    h(
      'tr',
      {},
      columns.map(([heading, cell, classes]) =>
        h('td', { class: classes, 'data-heading': heading }, cell(row)),
      ),
    ),
  );

  return h(
    'div.table',
    {},
    h('table', {}, h('thead', {}, h('tr', {}, head)), h('tbody', {}, body)),
  );
}

/** @param {([name: string, value: View, note?: View] | false | undefined)[]} figures */
export function figureList(figures) {
  const items = figures.map(
    (one) => one && h('div', {}, h('dt', {}, one[0]), h('dd', {}, one[1], h('small', {}, one[2]))),
  );

  return h('dl.figures', {}, items);
}

/** @param {number} fraction */
export function meter(fraction) {
  return h('span.meter', { style: { '--fill': `${Math.min(fraction, 1) * 100}%` } });
}

/**
 * Links to the pages of one thing.
 * @param {string} label
 * @param {[title: string, href: string, isCurrent: boolean][]} items
 */
export function tabs(label, items) {
  const links = items.map(([title, href, isCurrent]) =>
    h('a', { href, 'aria-current': isCurrent && 'page' }, title),
  );

  return h('nav.tabs', { 'aria-label': label }, links);
}

/**
 * Has the browser save bytes. Their type keeps it from ever showing them as a page.
 * @param {string} name
 * @param {BlobPart[]} content
 */
export function save(name, content) {
  const href = URL.createObjectURL(new Blob(content, { type: 'application/octet-stream' }));

  Object.assign(document.createElement('a'), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A line that opens. Its content is made, and so loaded, only while it is open.
 * @param {string} key
 * @param {View} summary
 * @param {() => View} content
 */
export function disclosure(key, summary, content, startsOpen = false) {
  const state = keep(`open ${key}`, () => ({ open: startsOpen }));
  /** @param {Event} event */
  const onclick = (event) => {
    event.preventDefault();
    state.open = !state.open;
  };

  return h('details', { key, open: state.open }, [
    h('summary', { onclick }, summary),
    state.open && h('div.detail', {}, content()),
  ]);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {[value: string, text: string][]} choices
 * @param {(value: string) => void} choose
 */
export function select(label, value, choices, choose) {
  const onchange = (/** @type {{target: HTMLSelectElement}} */ { target }) => choose(target.value);
  const options = choices.map(([one, text]) => h('option', { value: one }, text));

  return h('label.inline', {}, label, h('select', { value, onchange }, options));
}
