// One interface to xterm.js 3, which Debian 12 has, and xterm.js 5. Both draw on a canvas, since
// their other renderer needs inline styles, which the content policy forbids.

import modules from './xterm.js';

const OPTIONS = {
  cursorBlink: false,
  fontFamily: 'ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 14,
  scrollback: 5000,
  theme: { background: '#0e1214', foreground: '#dde3e1', cursor: '#4cc99a', blue: '#6ea8fe' },
};

/**
 * @typedef {object} Emulator
 * @property {(text: string) => void} write
 * @property {() => Promise<void>} drain resolves once all text has been taken in
 * @property {() => {cols: number, rows: number}} fit
 * @property {() => string} text
 * @property {() => void} focus
 * @property {() => void} dispose
 */

/** @param {(input: string) => void} onInput */
function version3(onInput) {
  const terminal = new modules.core(OPTIONS);

  terminal.on('data', onInput);
  return {
    terminal,
    fit: () => modules.fit.fit(terminal),
    dispose: () => terminal.dispose(),
    async drain() {
      while (terminal._core.writeBuffer.length > 0) await new Promise((done) => setTimeout(done));
    },
  };
}

/** @param {(input: string) => void} onInput */
function version5(onInput) {
  // A guest's hyperlinks lead nowhere.
  const terminal = new modules.core.Terminal({ ...OPTIONS, linkHandler: { activate() {} } });
  const fitter = new modules.fit.FitAddon();

  terminal.loadAddon(fitter);
  terminal.loadAddon(new modules.canvas.CanvasAddon());
  terminal.onData(onInput);
  return {
    terminal,
    fit: () => fitter.fit(),
    // Disposing of the addon would bring the other renderer back.
    dispose: () => terminal._core.dispose(),
    /** @returns {Promise<void>} */
    drain: () => new Promise((done) => terminal.write('', done)),
  };
}

/**
 * @param {HTMLElement} parent must be in the document
 * @param {(input: string) => void} onInput
 * @returns {Emulator}
 */
export function openEmulator(parent, onInput) {
  const { terminal, fit, drain, dispose } = (modules.canvas ? version5 : version3)(onInput);

  terminal.open(parent);
  // These keys are left to the page and the browser: leaving, copying and pasting.
  terminal.attachCustomKeyEventHandler(
    (/** @type {KeyboardEvent} */ { key, ctrlKey, shiftKey }) =>
      key !== 'F6' && !(ctrlKey && shiftKey && /^[cv]$/i.test(key)),
  );
  return {
    write: (text) => terminal.write(text),
    drain,
    fit() {
      fit();
      return { cols: terminal.cols, rows: terminal.rows };
    },
    text() {
      terminal.selectAll();

      const text = terminal.getSelection();
      terminal.clearSelection();
      return text.replaceAll('\u00a0', ' ').trimEnd();
    },
    focus: () => terminal.focus(),
    dispose,
  };
}
