// The place in the console, kept in the address as #/PART/PART?QUERY.

function current() {
  const [path, ...query] = location.hash.slice(2).split('?');

  return { parts: path.split('/').filter(Boolean), query: new URLSearchParams(query.join('?')) };
}

/** The parts are ids and fixed words, which need no encoding. */
export function parts() {
  return current().parts;
}

/** @param {string} name */
export function parameter(name) {
  return current().query.get(name) ?? '';
}

/**
 * An address that keeps the tree's filter, and no other parameter.
 * @param {string[]} path
 * @param {Record<string, string>} parameters
 */
export function link(path, parameters = {}) {
  const all = { filter: parameter('filter'), state: parameter('state'), ...parameters };
  const query = String(new URLSearchParams(Object.entries(all).filter(([, value]) => value)));

  return `#/${path.join('/')}${query && '?'}${query}`;
}

/**
 * Changes parameters, without a new entry in the browser's history.
 * @param {Record<string, string>} parameters
 */
export function adjust(parameters) {
  location.replace(link(parts(), { ...Object.fromEntries(current().query), ...parameters }));
}

/**
 * The address of a sandbox. It keeps the open tab, so that siblings are quick to go through.
 * @param {string} id
 */
export function sandboxLink(id) {
  const [page, , tab] = parts();

  return link(['sandboxes', id, ...(page === 'sandboxes' && tab ? [tab] : [])]);
}
