// For all the repository's JavaScript. make lint says where these two are, in NODE_PATH.
const js = require('@eslint/js');
const globals = require('globals');

module.exports = [js.configs.recommended, { languageOptions: { globals: globals.node }, rules: { eqeqeq: 'error', 'prefer-const': 'error' } }];
