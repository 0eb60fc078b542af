// A shell in a guest. It runs detached, and its output is read by offset only while it is on the
// screen. So it holds no connection otherwise, and it outlasts a restart of the daemon.

import { ApiError, asUser, call, decodeBase64, stream } from './api.js';
import { redraw } from './state.js';

const SERVICE = '/process.Process/';
const SIGHUP = 1;
const INPUT_BYTES = 16 << 10;
const BACKLOG_BYTES = 64 << 10;

export class Shell {
  element = Object.assign(document.createElement('div'), { className: 'screen' });
  /** @type {import('./emulator.js').Emulator | undefined} */
  emulator;
  /** @type {string | undefined} Why it is over. */
  ended;
  /** @type {AbortController | undefined} */
  #reading;
  // After a rollback or a reboot, a pid might be another command's.
  #process = { tag: `console-${crypto.getRandomValues(new Uint32Array(2)).join('')}` };
  #decoder = new TextDecoder();
  #offset = 0;
  #input = '';
  #size = '';
  #opened = false;
  #started = false;
  #calls = Promise.resolve();

  /**
   * @param {Info} sandbox
   * @param {string} user empty for the sandbox's own
   */
  constructor(sandbox, user) {
    this.sandbox = sandbox;
    this.user = user;
  }

  /** Starts or follows the shell. Call it whenever `element` is in the document. */
  show() {
    if (!this.#opened) this.#start().catch((error) => this.#end(error.message));
    this.#opened = true;
    if (!this.#started || this.ended || this.#reading) return;
    this.#reading = new AbortController();
    this.#read(this.#reading.signal)
      .catch((error) => error.code === 'not_found' && this.#end('the shell is gone'))
      .finally(() => setTimeout(() => (this.#reading = undefined), 500));
  }

  hide() {
    this.#reading?.abort();
  }

  /** @param {string} reason */
  hangUp(reason) {
    const body = { process: this.#process, signal: SIGHUP };

    if (this.ended) return;
    this.#end(reason);
    call('POST', `${SERVICE}SendSignal`, { sandbox: this.sandbox, body, keepalive: true }).catch(
      () => {},
    );
  }

  /** @param {string} reason */
  #end(reason) {
    this.ended ??= reason;
    this.hide();
    redraw();
  }

  async #start() {
    const { openEmulator } = await import('./emulator.js');
    const emulator = (this.emulator = openEmulator(this.element, (text) => this.#type(text)));
    const body = {
      process: { cmd: '/bin/bash', args: ['-l'], envs: { TERM: 'xterm-256color' } },
      pty: { size: emulator.fit() },
      tag: this.#process.tag,
      ramet: { detach: true, shell: true },
    };
    const headers = this.user ? asUser(this.user) : {};

    for await (const { event } of stream(`${SERVICE}Start`, {
      sandbox: this.sandbox,
      body,
      headers,
    }))
      this.#started ||= Boolean(event.start);
    new ResizeObserver(() => this.#resize()).observe(this.element);
    emulator.focus();
    redraw();
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const ramet = { offsets: { stdout: this.#offset }, hold: true, until_exit: true };
    const options = { sandbox: this.sandbox, body: { process: this.#process, ramet }, signal };
    let backlog = 0;

    for await (const { event } of stream(`${SERVICE}Connect`, options)) {
      if (event.end) this.#end(`the shell has ended: ${event.end.status}`);
      if (!event.data?.pty) continue;

      const data = decodeBase64(event.data.pty);
      this.#offset = event.data.offset + data.length;
      this.emulator?.write(this.#decoder.decode(data, { stream: true }));
      // A flood of output must wait in the guest, and not fill the page's memory.
      if ((backlog += data.length) < BACKLOG_BYTES) continue;
      await this.emulator?.drain();
      backlog = 0;
    }
  }

  /**
   * Calls go out one at a time, so that keys arrive in order.
   * @param {string} method
   * @param {object} message
   */
  async #send(method, message) {
    const body = { process: this.#process, ...message };

    try {
      if (this.#started && !this.ended)
        await call('POST', SERVICE + method, { sandbox: this.sandbox, body });
    } catch (error) {
      // The reader notices the same failure, and says so.
      if (!(error instanceof ApiError)) throw error;
    }
  }

  /** @param {string} text */
  #type(text) {
    const isQueued = this.#input !== '';

    this.#input += text;
    if (isQueued) return;
    this.#calls = this.#calls.then(async () => {
      const data = new TextEncoder().encode(this.#input);

      this.#input = '';
      for (let at = 0; at < data.length; at += INPUT_BYTES) {
        const pty = btoa(String.fromCharCode(...data.subarray(at, at + INPUT_BYTES)));
        await this.#send('SendInput', { input: { pty } });
      }
    });
  }

  #resize() {
    const size = this.element.offsetHeight > 0 && this.emulator?.fit();

    if (!size || JSON.stringify(size) === this.#size) return;
    this.#size = JSON.stringify(size);
    this.#calls = this.#calls.then(() => this.#send('Update', { pty: { size } }));
  }
}
