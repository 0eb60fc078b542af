'use strict';

module.exports = [
  { ignores: ['build/'] },
  require('@eslint/js').configs.recommended,
  { languageOptions: { globals: require('globals').node } },
];
