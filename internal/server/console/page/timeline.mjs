// A record's rows, and the search that picks them.

import { call } from './api.mjs';
import { el, marked } from './dom.mjs';
import { capital, count } from './format.mjs';
import { here, pager } from './parts.mjs';

/** @import { Excerpt, Row, Task } from './api.mjs' */
/** @import { Visit } from './parts.mjs' */

const topics = ['', 'code', 'output', 'files', 'network', 'denied', 'spend'];

/** @param {string} id @param {Row} row @param {string} sought */
async function showWhole(id, row, sought) {
  /** @type {{text: string}} */
  const { text } = await call('GET', `tasks/${id}/lines/${row.line}`);
  const dialog = /** @type {HTMLDialogElement} */ (el('dialog.whole', { 'aria-labelledby': 'whole', onclose: () => dialog.remove() },
    el('div.heading', {}, el('h2.clip', { id: 'whole' }, `${row.label} ${row.title}`), el('button.last', { onclick: () => dialog.close() }, 'Close')),
    el('pre', { tabindex: '0', autofocus: true }, marked(text.replaceAll('\r\n', '\n'), sought))));
  document.body.append(dialog);
  dialog.showModal();
  dialog.querySelector('mark')?.scrollIntoView({ block: 'center' });
}

/** @param {Excerpt} text @param {string} sought */
function lines(text, sought) {
  return el('div.lines', {}, text.lines.map(({ n, text: line }, i) =>
    el(n === (text.lines[i - 1]?.n ?? 0) + 1 ? 'div' : 'div.gap', { 'data-n': String(n) }, el('span', {}, marked(line, sought)))));
}

/** @param {Task} task @param {Row} row @param {Visit} visit */
function entry(task, row, { query, act }) {
  const { text } = row;
  const sought = query.get('q') ?? '';
  const offset = row.time && `+${((Date.parse(row.time) - Date.parse(task.began)) / 1000).toFixed(2)}s`;
  return el(`li.${row.tone ?? ''}`, { 'data-key': row.line > 0 ? `line ${row.line}` : undefined },
    el('time', { datetime: row.time, title: row.time }, offset),
    el('span.label', {}, row.label),
    el('div.what', {},
      el('bdi.title', {}, marked(row.title, sought)), ' ', row.detail && el('bdi.detail', {}, marked(row.detail, sought)),
      text && text.lines.length > 0 && lines(text, sought),
      text?.cut && row.line > 0 && el('button.more', { onclick: () => act(() => showWhole(task.id, row, sought)) },
        text.lines.length > 0 ? `Show all${text.total > 1 ? ` of ${count(text.total, 'line')}` : ''}` : 'Not text: show it anyway')));
}

let typing = 0;

/** @param {Event} event */
function search(event) {
  const q = /** @type {HTMLInputElement} */ (event.target).value;
  const [path] = location.hash.split('?');
  clearTimeout(typing);
  typing = setTimeout(() => location.hash.split('?')[0] === path && location.replace(here({ q, from: '' })), 200);
}

/** @param {Task} task @param {Visit} visit */
export function timeline(task, visit) {
  const { query } = visit;
  const only = query.get('only') ?? '';
  return el('section.card.timeline', { 'aria-label': 'Timeline' },
    el('div.tools', {},
      el('nav.topics', { 'aria-label': 'Topics' }, topics.map((topic) =>
        el('a', { href: here({ only: topic, from: '' }), 'aria-current': topic === only && 'true' }, capital(topic || 'all')))),
      el('input', { type: 'search', value: query.get('q') ?? '', maxlength: '200', placeholder: 'Search  /', 'aria-label': 'Search the timeline', oninput: search })),
    task.rows.length > 0 ? el('ol', {}, task.rows.map((row) => entry(task, row, visit))) : el('p.empty.faint', {}, 'Nothing in the record matches.'),
    pager(query, 'from', task.next, ['From the start', 'Later']));
}
