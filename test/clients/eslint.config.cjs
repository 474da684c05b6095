// For all the repository's JavaScript. make lint says where these two are, in NODE_PATH.
const js = require('@eslint/js');
const globals = require('globals');

const page = ['internal/server/console/page/*'];

module.exports = [
  js.configs.recommended,
  { rules: { eqeqeq: 'error', 'prefer-const': 'error' } },
  { ignores: page, languageOptions: { globals: globals.node } },
  { files: page, languageOptions: { globals: globals.browser } },
];
