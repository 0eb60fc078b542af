// Calls of the daemon's API, as docs/openapi.yaml describes it.

import { session, setSession } from './session.js';

export class ApiError extends Error {
  /**
   * @param {string} code the API's `error_code`, or `away` if the daemon did not answer
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * @typedef {object} Options
 * @property {unknown} [body]
 * @property {AbortSignal} [signal]
 * @property {string} [key] in place of the session's token
 * @property {Info} [sandbox] for a call of the data plane
 * @property {Record<string, string>} [headers]
 * @property {boolean} [keepalive]
 */

/**
 * A tag for template strings, which encodes each value as a part of a URL.
 * @param {TemplateStringsArray} texts
 * @param {...(string | number)} values
 */
export function url(texts, ...values) {
  return String.raw({ raw: texts }, ...values.map(encodeURIComponent));
}

/** @param {any} failure */
function errorOf(failure) {
  return new ApiError(failure.error_code, failure.reason ?? failure.message);
}

function away() {
  return new ApiError('away', 'the daemon does not answer');
}

/**
 * Returns the response if it is a success, and otherwise throws an ApiError.
 * @param {string} method
 * @param {string} path
 * @param {Options} options
 */
export async function send(method, path, { body, key, sandbox, headers, ...rest } = {}) {
  const secret = key ?? session()?.token ?? '';
  /** @type {Record<string, string>} */
  const access = sandbox
    ? {
        'e2b-sandbox-id': sandbox.sandboxID,
        'x-access-token': sandbox.envdAccessToken,
        'ramet-auto-resume': 'false',
      }
    : { 'x-api-key': secret };
  const response = await fetch(path, {
    method,
    headers: { 'content-type': 'application/json', ...access, ...headers },
    body: body instanceof Blob ? body : JSON.stringify(body),
    cache: 'no-store',
    redirect: 'error',
    ...rest,
  }).catch(() => Promise.reject(away()));

  if (response.ok) return response;

  // A proxy's own answer is no JSON of ours.
  const failure = await response.json().catch(() => null);
  if (!failure?.error_code) throw away();
  if (!sandbox && failure.error_code === 'unauthenticated' && session()?.token === secret)
    setSession(null);
  throw errorOf(failure);
}

/**
 * @param {string} method
 * @param {string} path
 * @param {Options} [options]
 * @returns {Promise<any>} the answer's JSON, or null if it has no body
 */
export async function call(method, path, options) {
  const response = await send(method, path, options);

  return response.status === 204 ? null : response.json().catch(() => Promise.reject(away()));
}

/**
 * Yields a body's pieces as they come. A caller that stops early ends the request.
 * @param {Response} response
 */
export async function* pieces(response) {
  const reader = response.body?.getReader();

  try {
    while (reader) {
      const { value } = await reader.read().catch(() => Promise.reject(away()));
      if (!value) return;
      yield value;
    }
  } finally {
    reader?.cancel().catch(() => {});
  }
}

/**
 * Yields the messages of a streaming Connect call.
 * @param {string} path
 * @param {Options} options
 * @returns {AsyncGenerator<any>}
 */
export async function* stream(path, options) {
  const [HEAD_BYTES, END] = [5, 2];
  const message = new TextEncoder().encode(JSON.stringify(options.body));
  const head = new DataView(new ArrayBuffer(HEAD_BYTES));

  head.setUint32(1, message.length);

  const response = await send('POST', path, {
    ...options,
    body: new Blob([head, message]),
    headers: { 'content-type': 'application/connect+json', ...options.headers },
  });
  let pending = new Uint8Array();
  for await (const piece of pieces(response)) {
    const joined = new Uint8Array(pending.length + piece.length);

    joined.set(pending);
    joined.set(piece, pending.length);
    for (pending = joined; pending.length >= HEAD_BYTES; ) {
      const end = HEAD_BYTES + new DataView(pending.buffer, pending.byteOffset).getUint32(1);
      if (pending.length < end) break;

      const value = JSON.parse(new TextDecoder().decode(pending.subarray(HEAD_BYTES, end)));
      if (value.error) throw errorOf(value.error);
      if (pending[0] & END) return;
      pending = pending.subarray(end);
      yield value;
    }
  }
}

/**
 * The header that names the guest's user in a Connect call.
 * @param {string} user
 */
export function asUser(user) {
  return { authorization: `Basic ${btoa(`${user}:`)}` };
}

/** @param {string} base64 */
export function decodeBase64(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}
