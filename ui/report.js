// The tab Fork report: what the last reseal renewed, and what may still repeat, in plain words.

import { call, url } from './api.js';
import { h } from './dom.js';
import { count, duration, sentence } from './format.js';
import { keep, load } from './state.js';
import { badge, button, loaded, notice, table } from './widgets.js';

/** @type {[risk: string, label: string, tone: string, verdict: string][]} The worst first. */
const RISKS = [
  [
    'cryptographic',
    'repeats keys',
    'bad',
    'can make the same keys or use the same credential as a sibling',
  ],
  [
    'suspected',
    'may repeat keys',
    'warn',
    'may have a generator of keys that ramet could not examine',
  ],
  [
    'repeats',
    'repeats numbers',
    'warn',
    'will draw the same random numbers as a sibling, though no keys',
  ],
  ['unknown', 'not known', '', 'may hold random state that ramet does not recognize'],
  ['covered', 'renewed', 'good', ''],
];

/** @type {Record<string, string>} What the steps of a reseal mean to the workload. */
const STEPS = {
  entropy: 'The kernel’s random generator was seeded anew.',
  clock: 'The clock was set.',
  hostname: 'It has a hostname of its own.',
  'machine-id': 'It has a machine id and a boot id of its own.',
  'ssh-host-keys': 'Any SSH host keys were replaced.',
  connections: 'Connections that were open to the outside were closed.',
  credentials: 'Its credentials were issued anew.',
  hooks: 'Its guest hooks ran.',
};

/** @type {Record<string, string>} */
const OUTCOMES = {
  renewed: 'is renewed',
  kept: 'keeps the seed that the program chose',
  shared: 'repeats',
  suspected: 'may repeat',
};

/** @param {Process[]} processes */
function verdicts(processes) {
  const found = RISKS.filter(([, , , verdict]) => verdict).flatMap(([risk, , tone, verdict]) => {
    const number = processes.filter((process) => process.risk === risk).length;

    return number ? notice(tone, `${count(number, 'process', 'processes')} ${verdict}.`) : [];
  });

  if (found.length > 0) return found;
  return notice(
    'good',
    processes.length > 0
      ? 'Every random generator that ramet found is renewed, or keeps a deliberate seed.'
      : 'ramet found no process that could repeat a sibling’s random numbers.',
  );
}

/** @param {Process} process */
function findings({ what, generators = [] }) {
  if (generators.length === 0) return sentence(what ?? '');
  return generators.map(({ generator, outcome, reason }) =>
    h('p', {}, `${generator} ${OUTCOMES[outcome] ?? outcome}${reason ? `: ${reason}` : ''}.`),
  );
}

/** @param {Process[]} processes */
function processReport(processes) {
  /** @param {Process} process */
  const label = ({ risk }) => {
    const [, text, tone] = RISKS.find(([one]) => one === risk) ?? [risk, risk, ''];
    return badge(text, tone);
  };

  return [
    verdicts(processes),
    processes.length > 0 &&
      table(processes, [
        [
          'Process',
          ({ pid, command }) => [h('code', {}, command), pid > 0 && h('small', {}, `pid ${pid}`)],
        ],
        ['In a copy', label],
        ['Why', findings, 'main'],
      ]),
  ];
}

/**
 * It freezes the workload for a moment, so it runs only when asked.
 * @param {TreeNode} node
 */
function nextFork(node) {
  const view = keep(`audit ${node.id}`, () => ({ round: 0 }));
  /** @param {AbortSignal} signal */
  const audit = (signal) => call('POST', url`/ramet/v1/sandboxes/${node.id}/audit`, { signal });

  return [
    h('h3', {}, 'If it were forked now'),
    view.round > 0 &&
      loaded(load(`audit ${node.id} ${view.round}`, audit), ({ ok, refusal, processes }) => [
        h('p', {}, ok ? 'The fork would go ahead.' : sentence(`The fork would be ${refusal}`)),
        processReport(processes),
      ]),
    h('div.buttons', {}, [
      button('Examine its processes', () => view.round++, { icon: 'search' }),
      h('span.hint', {}, 'This freezes the workload for a moment.'),
    ]),
  ];
}

/**
 * @param {TreeNode} node
 * @param {Info} info
 */
export function reportTab(node, info) {
  const { steps = [], shared = [], warnings = [] } = info.ramet.reseal ?? {};
  const took = steps.reduce((sum, step) => sum + step.ms, 0);
  const done = steps.filter(({ name }) => Object.hasOwn(STEPS, name));

  return h('div.scroll.padded', {}, [
    h('h3', {}, 'Its last reseal', h('small', {}, `took ${duration(took)}`)),
    warnings.map((warning) => notice('warn', sentence(warning))),
    processReport(shared),
    h(
      'ul.done',
      {},
      done.map(({ name }) => h('li', {}, STEPS[name])),
    ),
    info.ramet.parent &&
      h(
        'p',
        {},
        'It still shares with its parent and its siblings all that was read or made before the fork, such as keys in memory and secrets in files.',
      ),
    node.state === 'running' && nextFork(node),
  ]);
}
