// Signs in, and draws the frame around the page that the address names.

import { call } from './api.js';
import { capacityPage } from './capacity.js';
import { comparePage } from './compare.js';
import { attempt, overlays } from './dialog.js';
import { h } from './dom.js';
import { clock } from './format.js';
import { followEvents, isAway, stats, tree } from './live.js';
import { overviewPage } from './overview.js';
import { link, parts } from './router.js';
import { session, setSession } from './session.js';
import { redraw, start } from './state.js';
import { imagesPage, snapshotsPage, volumesPage } from './stored.js';
import { closeShells } from './terminal.js';
import { button, prose, tabs } from './widgets.js';

const SESSION_PATH = '/ramet/v1/ui/session';
const THEME = 'ramet.theme';

/** @type {[path: string, title: string, view: () => View][]} */
const PAGES = [
  ['sandboxes', 'Sandboxes', overviewPage],
  ['snapshots', 'Snapshots', snapshotsPage],
  ['images', 'Images', imagesPage],
  ['volumes', 'Volumes', volumesPage],
  ['capacity', 'Capacity', capacityPage],
];

let signingIn = false;
/** @type {string | undefined} The token of the session whose things are on the screen. */
let shownToken;
let hadSession = false;

/** Trades the secret in the address for a session, and takes it out of the browser's history. */
async function signIn() {
  const key = location.hash.slice(1);
  const old = session();

  if (!key.startsWith('invitation_')) return;
  history.replaceState(null, '', '#/');
  signingIn = true;
  await attempt(async () => {
    setSession(await call('POST', SESSION_PATH, { key }));
    if (old) call('DELETE', SESSION_PATH, { key: old.token }).catch(() => {});
  });
  signingIn = false;
}

async function signOut() {
  await call('DELETE', SESSION_PATH);
  setSession(null);
}

/** The system's choice holds unless the other has been chosen here. */
function switchTheme() {
  const other = matchMedia('(prefers-color-scheme: dark)').matches ? 'light' : 'dark';

  if (localStorage.getItem(THEME) === other) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, other);
}

function brand() {
  return h(
    'a.brand',
    { href: '#/' },
    h('img', { src: 'icon.svg', alt: '' }),
    h('span', {}, 'ramet'),
  );
}

function signedOut() {
  return h('main.gate', {}, [
    brand(),
    h('h1', {}, hadSession ? 'Your session has ended' : 'Sign in with a link'),
    h('p', {}, 'Run this command, and open the link that it prints. A link works once.'),
    h('pre', {}, 'ramet ui'),
    h('p.hint', {}, prose('For a remote daemon, set `RAMET_URL` and `RAMET_API_KEY` first.')),
  ]);
}

function awayBanner() {
  const { answeredAt } = tree();

  return h('div.away', { role: 'alert' }, [
    h('b', {}, 'The daemon does not answer. '),
    answeredAt > 0 && `This is how things stood at ${clock(answeredAt)}. `,
    prose(
      'Sandboxes run on without it. On its host, `ramet ls` starts it, and this page then goes on.',
    ),
  ]);
}

/** @param {import('./session.js').Session} current */
function frame({ key, expires_at: expires }) {
  const [path, title, view] = PAGES.find(([one]) => one === parts()[0]) ?? PAGES[0];

  followEvents();
  stats();
  document.title = `${isAway() ? 'No answer' : title} · ramet`;
  return [
    h('header.bar', {}, [
      brand(),
      tabs(
        'Pages',
        PAGES.map(([one, name]) => [name, link([one]), one === path]),
      ),
      h('span.who', { title: `Signed in until ${clock(expires)}` }, [
        h('span.dot', { class: isAway() ? 'is-failed' : 'is-running' }),
        key ?? 'administrator',
      ]),
      button('', switchTheme, { icon: 'theme', class: 'quiet', 'aria-label': 'Light or dark' }),
      button('Sign out', () => attempt(signOut), { class: 'quiet' }),
    ]),
    isAway() && awayBanner(),
    h(
      'main.content',
      { class: isAway() && 'stale' },
      parts()[0] === 'compare' ? comparePage() : view(),
    ),
  ];
}

function app() {
  const current = session();

  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? '';
  // One empty frame drops all that was loaded under another session.
  if (signingIn || shownToken !== current?.token) {
    hadSession ||= Boolean(shownToken);
    shownToken = current?.token;
    closeShells();
    redraw();
    return null;
  }
  return [current ? frame(current) : signedOut(), overlays()];
}

addEventListener('keydown', (event) => {
  const isTyping = /** @type {Element} */ (event.target).matches('input, textarea, select');

  if (event.key !== '/' || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  document.getElementById('filter')?.focus();
});
addEventListener('hashchange', signIn);
signIn();
start(app);
