// The dialog that asks before an action, and the toast that tells how it went.

import { ApiError } from './api.js';
import { h } from './dom.js';
import { sentence } from './format.js';
import { invalidate, redraw } from './state.js';
import { button, notice, prose } from './widgets.js';

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {(error?: ApiError) => View} body gets the failure of the last try
 * @property {string} confirm the button's text
 * @property {boolean} [destroys] whether work is lost, so that Enter does not confirm
 * @property {(fields: Record<string, string>) => Promise<string | void>} run may return a toast
 */

/** @type {(Question & {key: number, busy?: boolean, error?: ApiError}) | undefined} */
let open;
/** @type {{text: string, tone: string, until: number} | undefined} */
let latest;
let asked = 0;

/** @param {string} text */
export function toast(text, tone = '') {
  latest = { text: sentence(text), tone, until: Date.now() + (tone ? 12_000 : 5000) };
  redraw();
}

/**
 * Runs an action that needs no question.
 * @param {() => Promise<string | void>} action
 */
export async function attempt(action) {
  try {
    const done = await action();
    if (done) toast(done);
  } catch (error) {
    toast(error instanceof Error ? error.message : String(error), 'bad');
  }
  invalidate();
}

/** @param {Question} question */
export function ask(question) {
  open = { ...question, key: asked++ };
  redraw();
}

/** @param {SubmitEvent} event */
function submit(event) {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = /** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form)));
  const question = open;

  event.preventDefault();
  if (!question || question.busy) return;
  question.busy = true;
  redraw();
  attempt(async () => {
    try {
      const done = await question.run(fields);
      form.closest('dialog')?.close();
      return done;
    } catch (error) {
      // A dialog that was closed meanwhile leaves the failure to a toast.
      if (open !== question || !(error instanceof ApiError)) throw error;
      question.error = error;
    } finally {
      question.busy = false;
    }
  });
}

/**
 * @param {string} label
 * @param {VNode} input
 * @param {string} [hint]
 */
export function field(label, input, hint) {
  return h('label.field', {}, h('span', {}, label), input, hint && h('small', {}, hint));
}

/**
 * @param {string} name
 * @param {string} label
 */
export function checkbox(name, label) {
  return h('label.check', {}, h('input', { type: 'checkbox', name }), label);
}

/** @type {WeakSet<HTMLDialogElement>} */
const shown = new WeakSet();

/** @param {NonNullable<typeof open>} question */
function dialogView(question) {
  const { key, title, body, confirm, destroys, busy, error } = question;
  const props = {
    key,
    'aria-labelledby': 'question',
    after(/** @type {HTMLDialogElement} */ dialog) {
      if (!shown.has(dialog)) dialog.showModal();
      shown.add(dialog);
    },
    onclose() {
      if (open === question) open = undefined;
      redraw();
    },
  };
  const close = () => document.querySelector('dialog')?.close();
  const classes = [destroys ? 'danger' : 'primary', busy && 'busy'];

  return h('dialog', props, [
    h('form', { onsubmit: submit }, [
      h('h2', { id: 'question' }, title),
      body(error),
      error && !busy && h('div', { role: 'alert' }, notice('bad', sentence(error.message))),
      h('div.buttons', {}, [
        button(busy ? 'Close' : 'Cancel', close, { autofocus: destroys }),
        h('button.button', { class: classes, 'aria-disabled': busy && 'true' }, confirm),
      ]),
    ]),
  ]);
}

export function overlays() {
  const message = latest && latest.until > Date.now() && latest;

  return [
    open && dialogView(open),
    h('div.toasts', { role: 'status' }, [
      message && h('p.toast', { class: message.tone }, prose(message.text)),
    ]),
  ];
}
