// What the console reads of the API's answers, and what its views return.

type Labels = Record<string, string>;

interface Totals {
  cpu_seconds: number;
  peak_memory_bytes: number;
  sent_bytes: number;
  received_bytes: number;
}

/** A sandbox or a snapshot, from /ramet/v1/tree. */
interface TreeNode {
  type: 'sandbox' | 'snapshot';
  id: string;
  name: string | null;
  state: string;
  parent: string | null;
  parent_step: number | null;
  created_at: string;
  from?: string;
  labels?: Labels;
  key?: string | null;
  node?: string | null;
  cpus?: number;
  memory_bytes?: number;
  ended_at?: string | null;
  reason?: string | null;
  last_step?: number | null;
  cost?: Totals | null;
}

interface Process {
  pid: number;
  command: string;
  risk: string;
  what: string;
  generators?: { generator: string; outcome: string; reason?: string }[];
}

/** A sandbox that has not ended, from /sandboxes/ID. */
interface Info {
  sandboxID: string;
  envdAccessToken: string;
  ramet: {
    state: string;
    reason: string | null;
    waiting?: string;
    parent: string | null;
    epoch: number;
    image: string;
    expires_at: string | null;
    on_ttl: string;
    mounts: { volume?: string; mode: string }[];
    network: { mode: string; allow?: string[]; deny?: string[] };
    reseal: { steps?: { name: string; ms: number }[]; shared?: Process[]; warnings?: string[] };
  };
}

interface Share {
  private_bytes: number;
  shared_bytes: number;
  share_bytes: number;
}

interface Stats {
  id: string;
  state: string;
  cpus: number;
  cpu_percent: number | null;
  host_memory: Share | null;
  host_disk: Share | null;
  totals: Totals;
}

interface Room {
  total_bytes: number;
  available_bytes: number;
}

interface Host {
  node: string | null;
  cpus: number;
  sandboxes: number;
  max_sandboxes: number;
  memory: Room;
  disk: Room;
}

interface AllStats {
  time: string;
  sandboxes: Stats[];
  hosts: Host[];
  unreachable: string[];
}

interface Destination {
  name: string | null;
  address: string | null;
  port: number | null;
  protocol: string;
  outcome: string;
  reason: string | null;
  count: number;
  sent_bytes: number;
  received_bytes: number;
}

/** A step of a history. Its other members depend on `kind`; see docs/openapi.yaml. */
interface Step {
  step: number;
  kind: string;
  time: string | null;
  sandbox: string;
  [member: string]: any;
}

interface HistoryPage {
  sandbox: TreeNode;
  steps: Step[];
  more: boolean;
  incomplete: string | null;
}

interface Side {
  type: string;
  mode: string;
  uid: number;
  gid: number;
  size: number;
}

interface Change {
  change: 'A' | 'C' | 'D';
  path: string;
  path_base64?: string;
  before: Side | null;
  after: Side | null;
  patch?: string;
  patch_base64?: string;
  omitted?: string;
}

interface DiffPage {
  since: { type: string; name: string };
  changes: Change[];
  next_token: string | null;
}

interface FileEntry {
  name: string;
  path: string;
  type: string;
  size: number;
  permissions: string;
  owner: string;
  modifiedTime: string;
  symlinkTarget?: string;
}

interface Snapshot {
  name: string;
  memory: boolean;
  source: string | null;
  image: string;
  created_at: string;
  added_bytes: number;
}

interface VNode {
  tag: string;
  props: Record<string, any>;
  children: (VNode | string)[];
}

type View = VNode | string | number | false | null | undefined | View[];
