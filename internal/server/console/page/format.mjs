// Figures, as a person reads them.

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
  const value = n / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

const money = new Intl.NumberFormat('en-US', { style: 'currency', currency: 'USD', maximumFractionDigits: 9 });

/** @param {number} usd */
export const dollars = (usd) => money.format(usd).replace(/\.00$/, '');

/** @param {number} ms */
export function span(ms) {
  const s = Math.max(ms, 0) / 1000;
  if (s < 60) return `${Math.floor(s)} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  return s < 172800 ? `${Number((s / 3600).toFixed(1))} h` : `${Math.floor(s / 86400)} days`;
}

/** @param {string} time */
export const since = (time) => span(Date.now() - Date.parse(time));

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23' });

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${n.toLocaleString('en-US')} ${noun}${n === 1 ? '' : 's'}`;

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
