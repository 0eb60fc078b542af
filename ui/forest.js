// The tree of sandboxes and snapshots, and the questions that views ask of it.

import { stateOf } from './format.js';

export class Forest {
  /** @param {{nodes: TreeNode[], omitted: number, incomplete: string | null}} answer */
  constructor({ nodes, omitted, incomplete }) {
    this.nodes = nodes;
    this.omitted = omitted;
    this.incomplete = incomplete;
    this.sandboxes = nodes.filter((node) => node.type === 'sandbox');
    this.byId = new Map(nodes.map((node) => [node.id, node]));
    /** @type {Map<TreeNode | undefined, TreeNode[]>} The roots are under `undefined`. */
    this.children = new Map();
    for (const node of nodes) {
      const parent = this.parentOf(node);

      this.children.set(parent, this.childrenOf(parent));
      this.childrenOf(parent).push(node);
    }
  }

  /** @param {TreeNode} node */
  parentOf(node) {
    return this.byId.get(node.parent ?? '');
  }

  /** @param {TreeNode | undefined} node */
  childrenOf(node) {
    return this.children.get(node) ?? [];
  }

  /**
   * The node, its parent, and so on.
   * @param {TreeNode} node
   */
  lineage(node) {
    const line = new Set([node]);

    for (const one of line) line.add(this.parentOf(one) ?? one);
    return [...line];
  }

  /**
   * The nodes with all their ancestors.
   * @param {Iterable<TreeNode>} nodes
   */
  withAncestors(nodes) {
    const all = new Set(nodes);

    for (const one of all) all.add(this.parentOf(one) ?? one);
    return all;
  }

  /**
   * The last step that two sandboxes' histories have in common, or 0.
   * @param {TreeNode} a
   * @param {TreeNode} b
   */
  lastCommonStep(a, b) {
    const [first, second] = [this.lineage(a), this.lineage(b)];
    const inSecond = new Set(second);
    const common = first.find((node) => inSecond.has(node));

    /** @param {TreeNode[]} line */
    const leftAt = (line) => {
      const child = line.find((node) => this.parentOf(node) === common);
      return child ? (child.parent_step ?? 0) : Infinity;
    };
    return common && a !== b ? Math.min(leftAt(first), leftAt(second)) : 0;
  }

  /**
   * The stored snapshots of a sandbox and of its ancestors, the newest first.
   * @param {TreeNode} node
   */
  checkpointsOf(node) {
    return this.lineage(node)
      .flatMap((one) => this.childrenOf(one))
      .filter((one) => one.type === 'snapshot' && one.state === 'stored')
      .sort((a, b) => b.created_at.localeCompare(a.created_at));
  }
}

/**
 * The word of a filter that selects one label.
 * @param {string} name
 * @param {string} value
 */
export function labelFilter(name, value) {
  /** @param {string} text */
  const quoted = (text) =>
    /^[\w./:@+-]+$/.test(text) ? text : `"${text.replace(/["\\]/g, '\\$&')}"`;

  return `${quoted(name)}=${quoted(value)}`;
}

/**
 * Reads a filter. A node must match each word: KEY=VALUE is a label, KEY= any value of that label,
 * and any other word a part of a name, an id or a label. Double quotes keep spaces.
 * @param {string} filter
 * @param {string} state if not empty, the only state that matches
 * @returns {(node: TreeNode) => boolean}
 */
export function matcher(filter, state) {
  const WORD = /((?:"(?:\\.|[^"])*"?|[^\s"=])+)(?:=((?:"(?:\\.|[^"])*"?|[^\s"])*))?/gs;
  /** @param {string} text */
  const unquoted = (text) => text.replace(/\\(.)|"/gs, '$1');
  const tests = [...filter.matchAll(WORD)].map(([, first, value]) => {
    const word = unquoted(first);

    return (/** @type {TreeNode} */ { name, id, labels = {} }) =>
      value === undefined
        ? [name ?? '', id, ...Object.entries(labels).flat()].some((text) =>
            text.toLowerCase().includes(word.toLowerCase()),
          )
        : Object.hasOwn(labels, word) && (!value || labels[word] === unquoted(value));
  });

  return (node) => (!state || stateOf(node) === state) && tests.every((test) => test(node));
}
