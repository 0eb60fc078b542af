// The page Capacity: the nodes and the store for the administrator, and each key's quotas.

import { h } from './dom.js';
import { bytes, count } from './format.js';
import { stats } from './live.js';
import { isAdministrator } from './session.js';
import { get } from './state.js';
import { badge, figureList, loaded, meter, notice, table } from './widgets.js';

/**
 * @param {number} used
 * @param {number} limit 0 for none
 * @param {(value: number) => string} format
 */
function gauge(used, limit, format = String) {
  return h('div.gauge', { class: limit > 0 && used > 0.9 * limit && 'full' }, [
    h('span', {}, h('b', {}, format(used)), limit ? ` of ${format(limit)}` : ', no limit'),
    limit > 0 && meter(used / limit),
  ]);
}

/** @param {Room} room */
function roomGauge({ total_bytes: total, available_bytes: available }) {
  return gauge(total - available, total, bytes);
}

/** @param {AllStats} all */
function nodes({ hosts, unreachable }) {
  /** @type {{name: string, address: string, version: string, draining: boolean}[]} */
  const members = (hosts.some((host) => host.node) && get('/ramet/v1/nodes', 5000).value) || [];
  /** @param {Host} host */
  const name = ({ node, cpus }) => {
    const { address, version, draining } = members.find((one) => one.name === node) ?? {};

    return [
      h('b', {}, node ?? 'This host'),
      draining && [' ', badge('draining', 'warn')],
      h('small', {}, [count(cpus, 'CPU'), address, version].filter(Boolean).join(' · ')),
    ];
  };

  return [
    unreachable.length > 0 && notice('bad', `No answer from ${unreachable.join(', ')}.`),
    table(hosts, [
      ['Node', name],
      ['Sandboxes', (host) => gauge(host.sandboxes, host.max_sandboxes)],
      ['Memory', (host) => roomGauge(host.memory)],
      ['Disk', (host) => roomGauge(host.disk)],
    ]),
  ];
}

/** @param {Record<string, number>} use */
function store(use) {
  return figureList([
    ['Sandboxes', bytes(use.sandboxes_bytes)],
    ['Snapshots', bytes(use.snapshot_memory_bytes + use.snapshot_disk_bytes)],
    ['Images', bytes(use.images_bytes)],
    ['Kernels', bytes(use.kernels_bytes)],
    ['Downloads', bytes(use.downloads_bytes)],
    ['History', bytes(use.history_bytes)],
    ['In all', bytes(use.total_bytes)],
  ]);
}

/** @param {{from: string, cpus: number, memory_bytes: number, ready: number, target: number, problem: string | null}[]} groups */
function pool(groups) {
  if (groups.length === 0) return h('p.hint', {}, 'No VM is waiting.');
  return table(groups, [
    ['From', (one) => [h('b', {}, one.from), h('small', {}, one.problem)]],
    ['Size', (one) => `${count(one.cpus, 'CPU')}, ${bytes(one.memory_bytes)}`],
    ['Ready', (one) => `${one.ready} of ${one.target}`, 'number'],
  ]);
}

/** @param {any[]} keys */
function quotas(keys) {
  if (keys.length === 0) return h('p.hint', {}, 'There are no keys but the administrator’s.');
  return table(keys, [
    ['Key', (key) => h('b', {}, key.name)],
    ['Sandboxes', (key) => gauge(key.used.sandboxes, key.max_sandboxes)],
    ['Memory', (key) => gauge(key.used.memory_bytes, key.max_memory_bytes, bytes)],
    ['Storage', (key) => gauge(key.used.storage_bytes, key.max_storage_bytes, bytes)],
  ]);
}

export function capacityPage() {
  return h('section.page', { key: 'capacity' }, [
    h('header', {}, h('h1', {}, 'Capacity')),
    isAdministrator() && [
      h('h3', {}, 'Nodes'),
      loaded(stats(), nodes),
      h('h3', {}, 'Stored on this node'),
      loaded(get('/ramet/v1/df', 30_000), store),
      h('h3', {}, 'Warm pool'),
      loaded(get('/ramet/v1/pool', 5000), pool),
    ],
    h('h3', {}, 'Quotas'),
    loaded(get('/ramet/v1/keys', 10_000), quotas),
  ]);
}
