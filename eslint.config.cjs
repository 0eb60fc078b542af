'use strict';

const globals = require('globals');

// These turn text into markup or code. The console's content policy refuses them too.
const sinks = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'srcdoc'];

module.exports = [
  { ignores: ['build/'] },
  require('@eslint/js').configs.recommended,
  { ignores: ['ui/**'], languageOptions: { globals: globals.node } },
  {
    files: ['ui/*.js'],
    languageOptions: { globals: globals.browser },
    rules: {
      'no-eval': 'error',
      'no-restricted-properties': ['error', ...sinks.map((property) => ({ property }))],
    },
  },
];
