/*
 * The sandboxes' records in etcd. Each change is a transaction on the revision that was read. Any
 * thread may call.
 */
#pragma once

#include "cluster/placement.h"

#define SANDBOXES "sandboxes/"

/* {id, token} of the latest sandbox to be added, or {id} of one removed. Its history is the log. */
#define TOKEN_CHANGE "token"

/* Start it zeroed, and clear it even after a failure. */
struct cluster_record {
    struct sandbox_record sandbox; /* its `node` is the present or last owner */
    struct digest owner;           /* that node's incarnation; empty if no node owns the sandbox */
    struct requirements memory;    /* of a paused sandbox's memory */
    int64_t revision;              /* 0 if etcd has no such record */

    /*
     * A newer node may store members that this node does not know, which `stored` keeps, or a spec
     * that it cannot read. Such a record is not `usable`, but it still leads to its owner.
     */
    json_t *stored;
    bool usable;
};

void cluster_record_clear(struct cluster_record *record);

/* The record's value in etcd. */
json_t *cluster_record_encode(const struct cluster_record *record);

/* `entry` is from etcd_get, and NULL after a failure. Returns what records_get does. */
int cluster_record_decode(const json_t *entry, struct cluster_record *out, struct error *err);

int cluster_record_check_usable(const struct cluster_record *record, struct error *err);

/* These replace `*out`, and return 1, or 0 if there is no such record. */
int records_get(struct cluster *cluster, const char *id, struct cluster_record *out,
                struct error *err);
/* `reference` is an id, a name, or a unique prefix of an id. Each may follow a tenant. */
int records_find(struct cluster *cluster, const char *reference, struct cluster_record *out,
                 struct error *err);

/* Returns all records as they are in etcd, in an array of struct cluster_record. */
GArray *records_read_all(struct cluster *cluster, struct error *err);

/* As records_read_all, but first disowns the sandboxes of nodes that are gone. */
GArray *records_list(struct cluster *cluster, struct error *err);

bool records_is_ours(const struct cluster *cluster, const struct cluster_record *record);

/* What a node needs to resume the record's sandbox. */
struct placement_request records_placement(const struct cluster_record *record);

enum owner {
    OWNER_FAILED = -1,
    OWNER_NONE,
    OWNER_FOUND,
    OWNER_OUTDATED, /* the record has changed, and must be read again */
};

/*
 * Finds the node that owns the sandbox. If that node has lost its lease, the sandbox is disowned,
 * and a running sandbox is lost for good.
 */
enum owner records_owner(struct cluster *cluster, const struct cluster_record *record,
                         struct node *out, struct error *err);

/*
 * Replaces `old` by a record of `sandbox` that this node owns, or deletes the record if `sandbox`
 * is NULL. Returns 1 when done, and 0 if the record has changed meanwhile.
 */
int records_write(struct cluster *cluster, const struct cluster_record *old,
                  const struct sandbox_record *sandbox, struct error *err);

/*
 * Leaves one of this node's sandboxes without an owner; a running sandbox is recorded as failed.
 * Returns what records_write does.
 */
int records_disown(struct cluster *cluster, const struct cluster_record *old, struct error *err);

/* ERROR_CONFLICT if a sandbox other than `id` has the name. */
int records_check_name(struct cluster *cluster, const char *name, const char *id,
                       struct error *err);
