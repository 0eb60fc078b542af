'use strict';

module.exports = [
  { ignores: ['build/'] },
  require('@eslint/js').configs.recommended,
  {
    languageOptions: { globals: require('globals').node },
    // Old versions of Node load the hook too, and need a name in each catch.
    rules: { 'no-unused-vars': ['error', { caughtErrorsIgnorePattern: '^ignored$' }] },
  },
];
