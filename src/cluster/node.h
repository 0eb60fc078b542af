/* What a node says of itself in etcd. It is plain data, and is copied by assignment. */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "vmm/cpuid.h"
#include "vmm/program.h"

enum {
    NODE_TEXT_BYTES = 320, /* a host name and a port */
    NODE_WORD_BYTES = 32,
    NODE_MAX_MACHINES = 8,
    NODE_MAX_VERSIONS = 16,
    NODE_MAX_CACHED = 32,
    NODE_CACHED_DIGITS = 8,
};

struct node {
    char name[NODE_TEXT_BYTES];
    char address[NODE_TEXT_BYTES]; /* HOST:PORT of its peer API */
    char version[NODE_WORD_BYTES];
    struct digest incarnation; /* see struct cluster */
    struct cpuid cpuid;
    struct digest cpuinfo; /* see machine_cpuinfo_digest */
    bool draining;
    int64_t running;
    int64_t paused;
    int64_t room; /* roughly how many more sandboxes of 1 GiB it would start */
    int64_t cpus;
    int64_t memory_bytes;

    /* The pairs of a VMM and an accelerator that the node can use. */
    size_t machine_count;
    struct node_machine {
        char vmm[NODE_WORD_BYTES];
        char accel[NODE_WORD_BYTES];
        size_t version_count; /* 0 if the VMM has no snapshot versions, or the node names none */
        struct snapshot_version versions[NODE_MAX_VERSIONS];
    } machines[NODE_MAX_MACHINES];

    /* Prefixes of the digests of the manifests, images and kernels that the node used last. */
    size_t cached_count;
    char cached[NODE_MAX_CACHED][NODE_CACHED_DIGITS + 1];
};

/* Convert a node to and from its value in etcd. */
json_t *node_to_json(const struct node *node);
void node_from_json(const json_t *value, struct node *out);

/* Sets the machines from an array such as machine_list_usable returns. */
void node_set_machines(struct node *node, const json_t *machines);

/* What `ramet node ls --json` prints, without the member "self". */
json_t *node_describe(const struct node *node);

/* An empty array of struct node. */
GArray *node_array_new(void);

static inline const struct node *node_at(const GArray *nodes, size_t index)
{
    return &g_array_index(nodes, struct node, index);
}
