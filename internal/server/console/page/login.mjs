// The way in, for a browser with no session.

import { signIn } from './api.mjs';
import { el } from './dom.mjs';

/** @import { Visit } from './parts.mjs' */

/** @param {Visit['act']} act */
export function login(act) {
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const form = /** @type {HTMLFormElement} */ (event.target);
    const key = String(new FormData(form).get('key')).trim();
    form.reset();
    act(() => signIn({ key }));
  };
  return el('form.card.login', { onsubmit: submit },
    el('h1.brand', { tabindex: '-1' }, el('img', { src: 'icon.svg', alt: '' }), 'berm'),
    el('p', {}, 'On the server\'s host, ', el('code', {}, 'berm console'), ' prints a link that signs you in.'),
    el('label', { for: 'key' }, 'Or give an operator\'s key'),
    el('input', { id: 'key', name: 'key', type: 'password', required: true, autofocus: true, autocomplete: 'off' }),
    el('button.solid.good', {}, 'Sign in'),
    el('p.faint', {}, el('code', {}, 'berm key create --role operator'), ' makes one.'));
}
