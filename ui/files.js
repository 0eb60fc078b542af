// The tab Files: a running guest's folders, and its files as text. Each call is a step in the
// sandbox's history, so nothing here is polled.

import { ApiError, asUser, call, pieces, send, url } from './api.js';
import { attempt } from './dialog.js';
import { h } from './dom.js';
import { bytes, clock, count } from './format.js';
import { link, parameter } from './router.js';
import { keep, load } from './state.js';
import { blank, button, icon, loaded, save, table } from './widgets.js';

const SERVICE = '/filesystem.Filesystem/';
const PREVIEW_BYTES = 128 << 10;
const DOWNLOAD_BYTES = 256 << 20;
const PAGE = 500;

/**
 * Reads the start of a file. The guest decides how much it sends, so the reader has to stop.
 * @param {Info} sandbox
 * @param {string} path
 * @param {number} most
 * @param {AbortSignal} [signal]
 */
async function read(sandbox, path, most, signal) {
  const response = await send('GET', url`/files?path=${path}&username=0`, { sandbox, signal });
  const content = [];
  let size = 0;

  for await (const piece of pieces(response)) {
    content.push(piece);
    if ((size += piece.length) > most) break;
  }
  return { blob: new Blob(content).slice(0, most), isCut: size > most };
}

/**
 * @param {Info} sandbox
 * @param {string} path
 */
async function download(sandbox, path) {
  const { blob, isCut } = await read(sandbox, path, DOWNLOAD_BYTES);

  if (isCut)
    throw new ApiError('limit', `the file is over ${bytes(DOWNLOAD_BYTES)}; use \`ramet cp\``);
  save(path.split('/').at(-1) ?? '', [blob]);
}

/**
 * @param {Info} sandbox
 * @param {string} path
 */
function preview(sandbox, path) {
  return load(`file ${sandbox.sandboxID} ${sandbox.ramet.epoch} ${path}`, async (signal) => {
    const { blob, isCut } = await read(sandbox, path, PREVIEW_BYTES, signal);
    const text = await blob.text();

    return { text, isCut };
  });
}

/** @param {{text: string, isCut: boolean}} file */
function fileView({ text, isCut }) {
  if (!text) return blank('An empty file', '');
  if (text.includes('\0')) return blank('A binary file', 'Download it to look inside.');
  return [
    h('pre.file', {}, text.replaceAll('\r\n', '\n')),
    isCut && h('p.hint', {}, `These are its first ${bytes(PREVIEW_BYTES)}.`),
  ];
}

/**
 * @param {Info} sandbox
 * @param {string} wanted a folder, or empty for the home of the sandbox's user
 * @returns {import('./state.js').Resource<{path: string, entries: FileEntry[]}>}
 */
function listing(sandbox, wanted) {
  return load(`folder ${sandbox.sandboxID} ${sandbox.ramet.epoch} ${wanted}`, async (signal) => {
    const home = () =>
      call('POST', `${SERVICE}Stat`, { sandbox, signal, body: { path: '~' } }).then(
        ({ entry }) => entry.path,
        () => '/',
      );
    const path = wanted || (await home());
    const options = { sandbox, signal, body: { path }, headers: asUser('0') };

    return { path, ...(await call('POST', `${SERVICE}ListDir`, options)) };
  });
}

/**
 * @param {TreeNode} node
 * @param {'folder' | 'file'} kind
 * @param {string} path
 */
function pathLink(node, kind, path) {
  return link(['sandboxes', node.id, 'files'], { [kind]: path });
}

/**
 * @param {TreeNode} node
 * @param {{path: string, entries: FileEntry[]}} folder
 */
function folderView(node, { path, entries }) {
  const view = keep(`shown ${node.id} ${path}`, () => ({ most: PAGE }));
  /** @param {FileEntry} entry */
  const kindOf = (entry) => (entry.type === 'FILE_TYPE_DIRECTORY' ? 'folder' : 'file');
  const sorted = entries.toSorted((a, b) => kindOf(b).localeCompare(kindOf(a)));
  /** @param {FileEntry} entry */
  const name = (entry) => [
    h(
      'a.entry',
      { href: pathLink(node, kindOf(entry), entry.path) },
      icon(kindOf(entry)),
      h('span', {}, entry.name),
    ),
    entry.symlinkTarget && h('span.hint', {}, ` → ${entry.symlinkTarget}`),
  ];

  if (entries.length === 0) return blank('An empty folder', '');
  return [
    table(sorted.slice(0, view.most), [
      ['Name', name, 'main'],
      ['Size', (entry) => kindOf(entry) === 'file' && bytes(Number(entry.size)), 'number'],
      ['Owner', (entry) => entry.owner, 'optional'],
      ['Mode', (entry) => h('code', {}, entry.permissions), 'optional'],
      ['Modified', (entry) => clock(entry.modifiedTime), 'number optional'],
    ]),
    entries.length > view.most &&
      button(`Show more of ${count(entries.length, 'entry', 'entries')}`, () => (view.most *= 2), {
        class: 'pager',
      }),
  ];
}

/**
 * @param {TreeNode} node
 * @param {string} path
 */
function breadcrumbs(node, path) {
  const names = path.split('/').filter(Boolean);
  const links = names.map((name, i) => [
    i > 0 && '/',
    i === names.length - 1
      ? h('b', {}, name)
      : h('a', { href: pathLink(node, 'folder', `/${names.slice(0, i + 1).join('/')}`) }, name),
  ]);
  const root = { href: pathLink(node, 'folder', '/'), 'aria-label': 'The root folder' };

  return h('nav.path', { 'aria-label': 'Path' }, h('a', root, icon('folder'), '/'), links);
}

/**
 * @param {TreeNode} node
 * @param {Info} info
 */
export function filesTab(node, info) {
  const path = parameter('file');
  const file = path ? preview(info, path) : undefined;
  const folder = path ? undefined : listing(info, parameter('folder'));

  return [
    h('div.toolbar', {}, [
      breadcrumbs(node, path || parameter('folder') || (folder?.value?.path ?? '')),
      button('Refresh', () => (file ?? folder)?.reload(), { icon: 'refresh', class: 'end' }),
      file && button('Download', () => attempt(() => download(info, path)), { icon: 'download' }),
    ]),
    h('div.scroll.padded', { key: path || parameter('folder') }, [
      file && loaded(file, fileView),
      folder && loaded(folder, (value) => folderView(node, value)),
    ]),
  ];
}
