/*
 * The requests that the host makes of the guest agent. In each description, the request's fields
 * come before the arrow. The agent only ever answers: with REPLY_OK and the fields after the arrow,
 * or with REPLY_ERROR (u32 error_kind, text).
 *
 * A request either takes effect and is answered, or waits and can be sent again without harm.
 * Output is pulled by offset. So a stream needs no credits, a slow stream delays no other, and all
 * streams carry on across a new connection when the host repeats its unanswered requests.
 *
 * Running guests keep their agent when ramet is upgraded: append, and never renumber.
 */
#pragma once

#include <stdint.h>

enum {
    PROTOCOL_OLDEST = 3,    /* the oldest version that the host accepts */
    PROTOCOL_FINDINGS = 4,  /* the first version that finds generators in memory */
    PROTOCOL_CHAINS = 4,    /* the first version that knows OP_CHAINED */
    PROTOCOL_AUTHORITY = 4, /* the first version that knows OP_AUTHORITY */
    PROTOCOL_VERSION = 4,
};

enum op {
    /*
     * Starts a connection, and drops all waiting requests and unsent replies. The bare nonce
     * precedes the reply, and the host scans for it.
     * bytes nonce, u8 HELLO_* -> u32 version, u8 frozen, u32 HAS_*
     */
    OP_HELLO = 1,
    OP_CANCEL = 2, /* drops the waiting request with this frame's id; no reply */
    /*
     * Freezes the workload and scans its processes. This is a barrier: whether it fails or not, the
     * agent obeys and answers nothing but OP_HELLO afterwards.
     * An optional u8, set to sync the guest's disk once the workload is frozen ->
     *   u8 count of findings, and for each:
     *     text generator, u8 makes keys, u8 OUTCOME_*, text reason
     *   u32 count of processes, and until the end, for as many as fit:
     *     u32 pid, text name, bytes indexes of its findings
     * Processes that share a generator of keys come first.
     * Version 3 replies with a u32 count, and for each process: u32 pid, text name, u32 FACT_*.
     */
    OP_FREEZE = 3,
    OP_THAW = 4,
    /*
     * Makes the guest trust a certificate authority in place of the last one, whether the workload
     * is frozen or not. An empty text only removes the last one.
     * text certificate in PEM -> u8 the image has no bundle of public roots, and needs OP_ROOTS
     */
    OP_AUTHORITY = 5,
    OP_ROOTS = 6, /* u64 offset, bytes, u8 is the last: a piece of the host's bundle */

    /*
     * The steps of the reseal. They need a frozen workload, except for OP_SSH_KEY and, since
     * version 4, OP_RESEED, OP_CLOCK and OP_CREDENTIALS.
     */
    OP_RESEED = 16,     /* bytes entropy */
    OP_CLOCK = 17,      /* u64 nanoseconds since 1970, and an optional u8: only forward */
    OP_IDENTITY = 18,   /* text identity.json */
    OP_HOSTNAME = 19,   /* text */
    OP_BOOT_ID = 20,    /* text */
    OP_MACHINE_ID = 21, /* text */
    OP_SEED_FILES = 22,
    OP_SSH_LIST = 23, /* -> texts: the types of the host keys present */
    OP_SSH_KEY = 24,  /* text type, text private, text public; empty texts remove the key */
    OP_GENERATION = 25,
    OP_RUNTIMES = 26,    /* u8 whether generators are renewed from now on */
    OP_CREDENTIALS = 27, /* until the end: text name, bytes value; removes all other names */

    /*
     * Runs the image's hooks for an event, whether the workload is frozen or not.
     * u64 key, u64 timeout_ms, text HOOKS_* -> until the end: text warning
     */
    OP_HOOKS = 28,
    OP_CONNECTIONS = 29, /* destroys the sockets that are connected to the outside */
    /*
     * Starts the image's systemd if it has one that is not running yet. Later commands join its
     * namespaces, and all pids in requests and replies are then those that the workload sees.
     * u8 start, or else only ask -> u8 the image has systemd, u8 it has been started
     */
    OP_INIT = 30,
    /*
     * Mounts volumes and host folders from the last pmem device, unless that has been done. Mounts
     * with MOUNT_OWNED belong to `user`.
     * text user, and until the end: text key, text path, u64 offset, u64 size, u32 MOUNT_*
     */
    OP_MOUNTS = 31,

    /*
     * Starts a command. A repeated request with the same key finds the same command. A reader key
     * other than 0 registers the command's first reader.
     * u64 key, u32 START_*, u64 timeout_ms, u64 reader key, text user, text cwd, texts argv,
     * texts environment, u32 columns, u32 rows, text tag, u32 how many of the last variables
     * OP_NOTE shows -> u32 pid
     */
    OP_START = 32,
    /*
     * Waits for output or for the command's end. A reader key other than 0 registers the reader. A
     * command with registered readers waits for its furthest reader, and a command without them
     * drops its oldest output.
     * u32 pid, u32 READ_*, u64 reader key, u64 offset for each stream, u32 most bytes of a stream
     * -> for each stream (u64 offset, bytes data, u64 total), u32 END_*, u32 wait status,
     * u32 START_*
     */
    OP_READ = 33,
    OP_RELEASE = 34,     /* unregisters a reader: u32 pid, u64 reader key, u32 RELEASE_* */
    OP_WRITE = 35,       /* u32 pid, bytes data */
    OP_CLOSE_STDIN = 36, /* u32 pid */
    OP_SIGNAL = 37,      /* u32 pid, u32 signal, u8 whole tree */
    OP_LIST = 38,        /* -> until the end: u32 pid, text cwd, texts argv */
    OP_RESIZE = 39,      /* u32 pid, u32 columns, u32 rows */
    OP_NOTE = 40,        /* u32 pid -> text tag, texts environment */
    /*
     * Advances and returns an offset that the agent keeps for the output of a START_LASTING helper.
     * The offset never moves back.
     * u32 pid, u64 offset -> u64 offset
     */
    OP_CURSOR = 41,
    /*
     * Returns the samples, after taking a new sample if the last is from before `wall_ms`.
     * u64 wall_ms -> for each sample, oldest first: a u64 for each USAGE_*
     */
    OP_USAGE = 42,
};

enum {
    USAGE_WALL_MS,
    USAGE_CPU_PER_10000, /* of all vCPUs, since the sample before */
    USAGE_MEMORY_USED,
    USAGE_MEMORY_TOTAL,
    USAGE_MEMORY_CACHE,
    USAGE_DISK_USED,
    USAGE_DISK_TOTAL,
    USAGE_FIELDS,
};

/*
 * The host can send several requests at once as a chain, by adding this flag to the op of each but
 * the first. The agent sends each answer before it runs the next request. It skips the rest of a
 * chain, and answers REPLY_SKIPPED, after a request that fails or waits, and after an answer that
 * the host must act on first:
 *
 *   - to OP_HELLO, if the workload is not frozen or any of HAS_* is set;
 *   - to OP_SSH_LIST, if there are keys.
 *
 * An agent of version 3 refuses a request with this flag as unknown.
 */
enum { OP_CHAINED = 0x40 };

enum { REPLY_OK = 0x80, REPLY_ERROR = 0x81, REPLY_SKIPPED = 0x82 };

enum {
    HELLO_NONCE_BYTES = 16,
    HELLO_NEW_HOST = 1, /* no stream carries on, as in a fork's child or after a daemon's restart */
};

/* What the last freeze found, so that the host can leave out a step that has nothing to do. */
enum {
    HAS_AFTER_FORK = 1,
    HAS_AFTER_RESUME = 2,
    HAS_CREDENTIALS = 4,
    HAS_CONNECTIONS = 8,
    HAS_AUTHORITY = 16,
};

#define HOOKS_BEFORE_CAPTURE "before-capture"
#define HOOKS_AFTER_FORK "after-fork"
#define HOOKS_AFTER_RESUME "after-resume"

/* What a fork does to a generator that was found in a process. */
enum fork_outcome {
    OUTCOME_RENEWED,   /* renewed, provided that the runtime hooks are on */
    OUTCOME_KEPT,      /* the program seeded the generator on purpose */
    OUTCOME_SHARED,    /* the generator's state was found, and cannot be renewed */
    OUTCOME_SUSPECTED, /* there are signs of a generator, but its state was not found */
    OUTCOME_COUNT,
};

/* What an agent of version 3 reports of a process, judging by the names of its libraries. */
enum {
    FACT_PYTHON = 1 << 0,
    FACT_PYTHON_HOOK = 1 << 1,
    FACT_NUMPY = 1 << 2,
    FACT_NUMPY_HOOK = 1 << 3,
    FACT_NODE = 1 << 4,
    FACT_NODE_HOOK = 1 << 5,
    FACT_HOOK_REFUSED = 1 << 6,
    FACT_OPENSSL = 1 << 7,
    FACT_OLD_OPENSSL = 1 << 8,
    FACT_PROVIDER = 1 << 9,
    FACT_AWS_LC = 1 << 10,
    FACT_OTHER_TLS = 1 << 11,
    FACT_WIPED_PAGE = 1 << 12,
    FACT_JVM = 1 << 13,
    FACT_JVM_SEED_CHANGED = 1 << 14,
    FACT_RUST = 1 << 15,
    FACT_GO = 1 << 16,
    FACT_TORCH = 1 << 17,
    FACT_RUBY = 1 << 18,
    FACT_PERL = 1 << 19,
    FACT_SHELL = 1 << 20,
    FACT_LIBC_RAND = 1 << 21,
    FACT_UDP_SOCKET = 1 << 22, /* a socket that is unconnected and not bound to loopback */
};

enum {
    START_STDIN = 1,
    /* argv names a helper built into the agent, which exits with 1 + error_kind. */
    START_HELPER = 2,
    START_TERMINAL = 4, /* the command gets a terminal, and all output is in STREAM_STDOUT */
    START_LASTING = 8,  /* a helper that outlives the host's connection, as commands do */
};

enum {
    READ_NO_WAIT = 1,
    READ_UNTIL_EOF = 2, /* the end also waits for descendants that keep the pipes open */
};

enum {
    MOUNT_WRITABLE = 1, /* changes go to the sandbox's own disk, under the mount's key */
    MOUNT_OWNED = 2,
};

enum { END_EXITED = 1, END_TIMED_OUT = 2, END_OOM_KILLED = 4 };

enum {
    RELEASE_KILL = 1,
    RELEASE_DELIVERED = 2, /* the command's starter has all of the output, so none need be kept */
    RELEASE_HANG_UP = 4,   /* closes the command's pipes or its terminal, as sshd would */
};

enum { STREAM_STDOUT, STREAM_STDERR, STREAM_COUNT };

enum {
    PROTOCOL_CHUNK_BYTES = 120 * 1024, /* the most of one stream in one message */
    PROTOCOL_MAX_WAITING = 2048,
};

/* Every guest has the same addresses, on a network of its own. They are in host byte order. */
#define NET_MASK UINT32_C(0xfffffff8)
#define NET_GATEWAY UINT32_C(0x0a000201) /* 10.0.2.1, which stands for the host's loopback */
#define NET_GUEST UINT32_C(0x0a000202)
#define NET_SERVICES UINT32_C(0x0a00020a) /* outside the subnet, so libslirp forwards to it */
#define NET_SERVICES_TEXT "10.0.2.10"
#define NET_SERVICES_NAME "ramet.internal"
#define NET_HOST_NAME "host.ramet.internal"
#define NET_GUEST_MAC "52:54:0a:00:02:02"
#define NET_MTU 9000

/* ramet's own files in a guest. */
#define RUNTIME_DIR "/run/ramet/runtime"
#define AUTHORITY_DIR "/run/ramet/tls"
#define AUTHORITY_FILE AUTHORITY_DIR "/authority.pem"

/* In the place of a port's number, this means the socket of the guest's container engine. */
enum { PORT_ENGINE = 65536 };

/* As an offset in OP_READ, this means the present end of the stream. */
#define OFFSET_NOW UINT64_MAX

/* The PATH of a command whose environment sets none. */
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/* For kernel admission, the agent reports on the console alone and needs no other device. */
#define ADMISSION_ARGUMENT "ramet-admission"
#define ADMISSION_MISSING "ramet: missing "
#define ADMISSION_READY "ramet: ready for admission"

/* On the console, this prefix marks the reason why the agent failed. */
#define AGENT_FATAL "ramet-agent: "
#define AGENT_PORT_NAME "ramet.agent"

/*
 * The kernel's command line sets this variable if the host connects over vsock. Only root may bind
 * the port.
 */
#define AGENT_VSOCK_VARIABLE "RAMET_VSOCK"
#define AGENT_VSOCK_PORT 700
