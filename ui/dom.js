// Views are plain objects, which `render` brings into the document. Every string becomes a text
// node or an attribute here and nowhere else, so no view can let markup or a hidden character in.

const SVG = 'http://www.w3.org/2000/svg';
const SVG_TAGS = new Set(['svg', 'path']);
const READ_ALOUD = new Set(['title', 'aria-label']);

// Controls, line separators, and the invisible characters that reorder or hide text.
const HIDDEN = /([\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/gu;
const HIDDEN_BUT_LAYOUT = /((?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/gu;

/** @param {string} character */
function escapeOf(character) {
  const code = character.codePointAt(0) ?? 0;
  const named = { 9: '\\t', 10: '\\n', 13: '\\r' }[code];
  const digits = code.toString(16).padStart(2, '0');

  return named ?? (code < 0x100 ? `\\x${digits}` : `\\u{${digits}}`);
}

/** @param {string} text */
export function visible(text) {
  return text.replace(HIDDEN, escapeOf);
}

/**
 * @param {View} view
 * @param {string} tag of the parent. Only a `pre` keeps its lines.
 * @returns {(VNode | string)[]}
 */
function flatten(view, tag) {
  if (Array.isArray(view)) return view.flatMap((child) => flatten(child, tag));
  if (view === null || view === undefined || view === false || view === '') return [];
  if (typeof view === 'object') return [view];
  if (tag === 'option') return [visible(String(view))];
  return String(view)
    .split(tag === 'pre' ? HIDDEN_BUT_LAYOUT : HIDDEN)
    .map((part, i) => (i % 2 ? h('span.escape', {}, escapeOf(part)) : part));
}

/**
 * Describes an element. Of `props`, `key` identifies it among its siblings, `style` has CSS
 * properties, `onNAME` is a handler, and `after` is called with the element after each render. An
 * element with `foreign` has children that other code manages. The rest are attributes.
 *
 * @param {string} selector a tag, with any classes after dots
 * @param {Record<string, any>} props
 * @param {...View} children
 * @returns {VNode}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split('.');
  const names = classes.concat(props.class ?? []).filter(Boolean);

  return {
    tag,
    props: { ...props, class: names.join(' ') || null },
    children: flatten(children, tag),
  };
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {any} value
 */
function setProperty(element, name, value) {
  if (name === 'key' || name === 'after' || name === 'foreign') return;
  if (name === 'style') {
    for (const [property, text] of Object.entries(value ?? {}))
      element.style.setProperty(property, text);
  } else if (name.startsWith('on') || name === 'value') {
    Reflect.set(element, name, value ?? (name === 'value' ? '' : null));
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    const text = value === true ? '' : String(value);
    element.setAttribute(name, READ_ALOUD.has(name) ? visible(text) : text);
  }
}

/** @type {WeakMap<Node, VNode>} */
const described = new WeakMap();

/**
 * @param {VNode | string | undefined} view
 * @param {Map<string, number>} seen counts the siblings, so that those without a key match in order
 */
function identify(view, seen) {
  const kind =
    typeof view === 'object'
      ? `${view.tag} ${view.props.key ?? view.props.class?.split(' ')[0]}`
      : '';
  const count = (seen.get(kind) ?? 0) + 1;

  seen.set(kind, count);
  return `${count} ${kind}`;
}

/**
 * @param {ChildNode | undefined} node
 * @param {VNode | string} view
 * @param {(() => void)[]} afterwards
 */
function update(node, view, afterwards) {
  if (typeof view === 'string') {
    node ??= document.createTextNode(view);
    if (node.nodeValue !== view) node.nodeValue = view;
    return node;
  }

  const { tag, props } = view;
  const element = /** @type {HTMLElement} */ (
    node ?? (SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag))
  );
  const old = described.get(element)?.props ?? {};

  described.set(element, view);
  if (!props.foreign) updateChildren(element, view.children, afterwards);
  for (const name of Object.keys({ ...old, ...props }))
    if (old[name] !== props[name]) setProperty(element, name, props[name]);
  if (props.after) afterwards.push(() => props.after(element));
  return element;
}

/**
 * @param {Element} parent
 * @param {(VNode | string)[]} views
 * @param {(() => void)[]} afterwards
 */
function updateChildren(parent, views, afterwards) {
  const [had, has] = [new Map(), new Map()];
  const old = new Map(
    [...parent.childNodes].map((node) => [identify(described.get(node), had), node]),
  );
  const nodes = views.map((view) => {
    const identity = identify(view, has);
    const node = old.get(identity);

    old.delete(identity);
    return update(node, view, afterwards);
  });

  // A node that moves loses the focus, so those that are in place stay untouched.
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Element} parent
 * @param {View} view
 */
export function render(parent, view) {
  /** @type {(() => void)[]} */
  const afterwards = [];

  updateChildren(parent, flatten(view, 'div'), afterwards);
  for (const call of afterwards) call();
}
