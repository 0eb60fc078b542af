// The tab Terminal. Each sandbox can have one shell, which lasts until this page is closed.

import { h } from './dom.js';
import { sentence } from './format.js';
import { Shell } from './shell.js';
import { keep } from './state.js';
import { blank, button } from './widgets.js';

/** @type {Map<string, Shell>} By the sandbox's id. */
const shells = new Map();

/** @param {string} id */
function close(id) {
  shells.get(id)?.hangUp('it was closed');
  shells.get(id)?.emulator?.dispose();
  shells.delete(id);
}

export function closeShells() {
  for (const id of shells.keys()) close(id);
}

addEventListener('pagehide', closeShells);
document.addEventListener('visibilitychange', () => {
  if (document.hidden) for (const shell of shells.values()) shell.hide();
});

/**
 * The emulator takes the Tab key, so another has to lead out of it.
 * @param {KeyboardEvent} event
 */
function onkeydown(event) {
  if (event.ctrlKey && event.shiftKey && event.key === 'C') {
    event.preventDefault();
    document.execCommand('copy');
  } else if (event.key === 'F6') {
    event.preventDefault();
    document.getElementById('as-text')?.focus();
  }
}

/**
 * @param {TreeNode} node
 * @param {Info} info
 */
export function terminalTab(node, info) {
  const shell = shells.get(node.id);
  /** @param {string} user */
  const open = (user) => {
    close(node.id);
    shells.set(node.id, new Shell(info, user));
  };

  if (!shell)
    return blank(
      'A shell in this sandbox',
      'It runs beside the agent’s own commands, and can change what they see.',
      h('div.buttons', {}, [
        button('Open a shell', () => open(''), { icon: 'command', class: 'primary' }),
        button('Open as root', () => open('0')),
      ]),
    );
  if (shell.sandbox.ramet.epoch !== info.ramet.epoch) shell.hangUp('the sandbox was rolled back');

  const view = keep(
    `terminal ${node.id}`,
    () => ({ asText: false }),
    () => shell.hide(),
  );
  const reopen = () => {
    view.asText = false;
    open(shell.user);
  };
  /** @param {HTMLElement} parent */
  const after = (parent) => {
    if (parent.firstChild !== shell.element) parent.replaceChildren(shell.element);
    shell.show();
  };

  return [
    h('div.toolbar', {}, [
      h('p.hint', { role: 'status' }, [
        shell.ended ? sentence(shell.ended) : [h('kbd', {}, 'F6'), ' leaves the terminal.'],
      ]),
      button('Show as text', () => (view.asText = !view.asText), {
        id: 'as-text',
        class: 'end',
        'aria-pressed': String(view.asText),
      }),
      shell.ended
        ? button('Open a new shell', reopen, { class: 'primary' })
        : button('Close the shell', () => close(node.id)),
    ]),
    h('div.terminal-frame', {}, [
      h('div.emulator', { foreign: true, after, onkeydown, inert: view.asText }),
      view.asText && h('pre.transcript', { tabindex: 0 }, shell.emulator?.text()),
    ]),
  ];
}
