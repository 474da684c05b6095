// The records, a page at a time.

import { call } from './api.mjs';
import { el } from './dom.mjs';
import { dollars, moment, span } from './format.mjs';
import { badge, empty, heading, pager, table, taskLink } from './parts.mjs';

/** @import { Digest } from './api.mjs' */
/** @import { Drawn, Visit } from './parts.mjs' */

/** @param {Digest} t */
function row(t) {
  const figure = (/** @type {number} */ n, text = String(n), tone = '') => el(`td.${n > 0 ? tone : 'faint'}`, {}, n > 0 ? text : '–');
  return el('tr', { 'data-key': t.id },
    el('td.wide', {}, taskLink(t.id), el('div.clip.faint', {}, t.headline ? el('code', {}, t.headline) : 'nothing was run')),
    el('td', {}, badge(t.status)),
    el('td', {}, t.tenant, el('div.faint', {}, t.tier)),
    el('td', {}, moment(t.began), t.status !== 'running' && el('div.faint', {}, `for ${span(Date.parse(t.last) - Date.parse(t.began))}`)),
    el('td', {}, t.runs, t.failed > 0 && el('div.warn', {}, `${t.failed} failed`)),
    figure(t.requests), figure(t.denied, String(t.denied), 'bad'), figure(t.spent, dollars(t.spent)));
}

/** @param {Event} event */
function open(event) {
  event.preventDefault();
  const id = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get('id')).trim().toLowerCase();
  if (id) location.hash = `#/tasks/${encodeURIComponent(id)}`;
}

/** @param {Visit} visit @returns {Promise<Drawn>} */
export async function tasksView({ query }) {
  /** @type {{tasks: Digest[], next?: string}} */
  const { tasks, next } = await call('GET', `tasks?${query}`);
  const body = [
    heading('Tasks', el('form.last', { onsubmit: open }, el('input', { type: 'search', name: 'id', placeholder: 'Open by id', 'aria-label': 'Open a task by its id', autocomplete: 'off' }))),
    tasks.length > 0
      ? table(['Task', 'Record', 'Tenant', 'Started', 'Runs', 'Requests', 'Denied', 'Spent'], tasks.map(row))
      : empty('No record is here', 'Each sandbox of this server leaves one, until it is pruned.'),
    pager(query, 'before', next, ['Newest', 'Older']),
  ];
  return { title: 'Tasks', body, settled: query.has('before') };
}
