// A beam search over sandboxes, with E2B's JavaScript SDK. It needs Node 22.
//
//     npm install e2b
//     eval "$(ramet env)"
//     node examples/tree_search.mjs
//
// Each node of the tree is a sandbox, and each edge a fork and a command. An agent would choose the
// commands, and a test suite would give the score. Here the goal is to turn 1 into 25.
import { Sandbox } from 'e2b';

const GOAL = 25;
const MOVES = ['+ 4', '* 5'];
const BEAM = 2;
const MAX_DEPTH = 4;

/** @typedef {{ sandbox: Sandbox, path: string[], distance: number }} Node */

/**
 * @param {Node} node
 * @returns {Promise<Node[]>}
 */
async function expand(node) {
  const forks = await node.sandbox.fork({ count: MOVES.length, timeoutMs: 300_000 });
  return Promise.all(
    forks.map(async (sandbox, index) => {
      if (sandbox instanceof Error) throw sandbox;
      const move = MOVES[index];
      const { stdout } = await sandbox.commands.run('n=$(<value); echo $((n $MOVE)) | tee value', {
        envs: { MOVE: move },
      });
      return { sandbox, path: [...node.path, move], distance: Math.abs(GOAL - Number(stdout)) };
    }),
  );
}

/** @param {Node[]} nodes */
function prune(nodes) {
  return Promise.all(nodes.map((node) => node.sandbox.kill()));
}

if (!process.env.E2B_API_URL) throw new Error('First run: eval "$(ramet env)"');

const root = await Sandbox.create({ allowInternetAccess: false });
await root.files.write('value', '1');

/** @type {Node[]} */
let beam = [{ sandbox: root, path: [], distance: GOAL - 1 }];
try {
  for (let depth = 1; depth <= MAX_DEPTH && beam[0].distance > 0; depth++) {
    const children = (await Promise.all(beam.map(expand))).flat();
    children.sort((a, b) => a.distance - b.distance);
    await prune([...beam, ...children.splice(BEAM)]);
    beam = children;
    console.log(`depth ${depth}: ${beam[0].distance} away`);
  }
  const value = await beam[0].sandbox.files.read('value');
  console.log(`1, then ${beam[0].path.join(', then ')}, gives ${value.trim()}`);
} finally {
  await prune(beam);
}
