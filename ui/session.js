// The session's token. It is no cookie, since a browser would send that to every port of this
// host, and so to guests' forwarded ports. All tabs of the console share it.

const ITEM = 'ramet.session';

/** @typedef {{token: string, key: string | null, expires_at: string}} Session */

/** @returns {Session | null} */
export function session() {
  return JSON.parse(localStorage.getItem(ITEM) ?? 'null');
}

/** @param {Session | null} value */
export function setSession(value) {
  if (value) localStorage.setItem(ITEM, JSON.stringify(value));
  else localStorage.removeItem(ITEM);
}

export function isAdministrator() {
  return session()?.key === null;
}
