// Figures and names, as people read them.

/** @param {number | null | undefined} count */
export function bytes(count) {
  if (count === null || count === undefined) return '–';

  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  const value = count / 1024 ** power;
  const digits = power && value < 10 ? 1 : 0;
  return `${Number(value.toFixed(digits))} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  const minutes = Math.floor(seconds / 60);

  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Number((minutes / 60).toFixed(1))} h`;
  return `${Math.floor(minutes / (24 * 60))} days`;
}

/** @param {string} time */
export function ago(time) {
  const ms = Date.now() - Date.parse(time);

  return ms < 60_000 ? 'just now' : `${duration(ms)} ago`;
}

const TIME = new Intl.DateTimeFormat([], { timeStyle: 'medium', hourCycle: 'h23' });
const DATE = new Intl.DateTimeFormat([], {
  dateStyle: 'medium',
  timeStyle: 'short',
  hourCycle: 'h23',
});

/**
 * The time of day, or also the date if that is not today.
 * @param {string | number | null} time
 */
export function clock(time) {
  const date = new Date(time ?? NaN);

  if (Number.isNaN(date.getTime())) return '';
  return (date.toDateString() === new Date().toDateString() ? TIME : DATE).format(date);
}

/** @param {number | null | undefined} value */
export function percent(value) {
  return value === null || value === undefined ? '–' : `${Math.round(value)}%`;
}

/**
 * @param {number} number
 * @param {string} one
 * @param {string} many
 */
export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString('en')} ${number === 1 ? one : many}`;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? '' : '.');
}

/** @param {TreeNode} node */
export function nameOf(node) {
  return node.name ?? node.id.slice(0, 8);
}

/** @param {TreeNode} node */
export function stateOf(node) {
  return node.type === 'sandbox' && node.state === 'removed' ? 'ended' : node.state;
}

/**
 * A command as it would be typed. Of a shell's `-c`, only the script is of interest.
 * @param {string[]} argv
 */
export function commandLine(argv) {
  if (/^(\/\S*\/)?(ba)?sh( -l)? -[el]?c$/.test(argv.slice(0, -1).join(' ')))
    return argv.at(-1) ?? '';
  return argv
    .map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(' ');
}
