// The tab Usage: what a sandbox has cost, as the host measures it and as its guest reports it.

import { url } from './api.js';
import { lineChart } from './chart.js';
import { h } from './dom.js';
import { bytes, duration, percent } from './format.js';
import { samplesOf, stats } from './live.js';
import { get } from './state.js';
import { figureList, loaded } from './widgets.js';

const MIB = 1 << 20;

/** @param {TreeNode} node */
export function costFigures(node) {
  const totals = stats().value?.byId.get(node.id)?.totals ?? node.cost;
  const end = node.ended_at ? Date.parse(node.ended_at) : Date.now();

  return figureList([
    [node.ended_at ? 'Lasted' : 'Age', duration(end - Date.parse(node.created_at))],
    ['CPU time', totals ? duration(totals.cpu_seconds * 1000) : '–'],
    ['Peak memory', bytes(totals?.peak_memory_bytes)],
    ['Sent', bytes(totals?.sent_bytes)],
    ['Received', bytes(totals?.received_bytes)],
  ]);
}

/**
 * @param {string} name
 * @param {Share | null | undefined} share
 * @returns {[string, string, string] | undefined}
 */
function shareFigure(name, share) {
  if (!share) return undefined;
  return [
    name,
    bytes(share.share_bytes),
    `${bytes(share.private_bytes)} of its own, and a part of ${bytes(share.shared_bytes)} shared`,
  ];
}

/** @param {TreeNode} node */
function measured(node) {
  const use = stats().value?.byId.get(node.id);
  const samples = samplesOf(node.id);
  const times = samples.map((sample) => sample.time);
  /** @param {'sent_bytes' | 'received_bytes'} name */
  const rates = (name) =>
    samples.map(({ time, totals }, i) => {
      const earlier = samples[Math.max(i - 1, 0)];
      return (Math.max(totals[name] - earlier.totals[name], 0) * 1000) / (time - earlier.time || 1);
    });

  return [
    h('h3', {}, 'Measured by the host', h('small', {}, 'while this page is open')),
    h('div.charts', {}, [
      lineChart('cpu', {
        title: 'CPU',
        times,
        series: [['', samples.map((sample) => sample.cpu)]],
        format: percent,
        least: 100,
      }),
      lineChart('memory', {
        title: 'Memory',
        times,
        series: [['', samples.map((sample) => sample.memory)]],
        format: bytes,
        least: 16 * MIB,
      }),
      lineChart('network', {
        title: 'Network',
        times,
        series: [
          ['in', rates('received_bytes')],
          ['out', rates('sent_bytes')],
        ],
        format: (value) => `${bytes(value)}/s`,
        least: 1024,
      }),
    ]),
    figureList([
      shareFigure('Share of the host’s memory', use?.host_memory),
      shareFigure('Share of the host’s disk', use?.host_disk),
    ]),
  ];
}

/** @param {Record<string, number>[]} samples */
function reported(samples) {
  const times = samples.map((sample) => sample.timestampUnix * 1000);
  /** @type {[title: string, member: string, format: typeof bytes, least: number][]} */
  const charts = [
    ['CPU', 'cpuUsedPct', percent, 100],
    ['Memory in use', 'memUsed', bytes, 16 * MIB],
    ['Disk in use', 'diskUsed', bytes, MIB],
  ];

  return h('div.charts', {}, [
    charts.map(([title, member, format, least]) => {
      const values = samples.map((sample) => sample[member]);
      return lineChart(member, { title, times, series: [['', values]], format, least });
    }),
  ]);
}

/** @param {TreeNode} node */
export function usageTab(node) {
  return h('div.scroll.padded', {}, [
    costFigures(node),
    node.state !== 'removed' && measured(node),
    node.state === 'running' && [
      h('h3', {}, 'Reported by the guest', h('small', {}, 'up to an hour; a guest can lie')),
      loaded(get(url`/sandboxes/${node.id}/metrics`, 5000), reported),
    ],
  ]);
}
