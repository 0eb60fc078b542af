/*
 * The sandboxes' records in etcd: {node, home, host_cpu, row}. `row` is the catalog's, and `home`
 * is its holder's, or missing if nobody holds it. Each change is a transaction on the revision
 * that was read. Any thread may call, and all deal in etcd's entries.
 */
#pragma once

#include "cluster/cluster.h"

#define SANDBOXES "sandboxes/"

/* {} if there is none. */
json_t *records_get(struct cluster *cluster, const char *id, struct error *err);

/* The same by an id, a name, or a unique prefix of an id. */
json_t *records_find(struct cluster *cluster, const char *reference, struct error *err);

/* All of them, after records_owner has looked at each. */
json_t *records_list(struct cluster *cluster, struct error *err);

json_t *records_row(const json_t *entry);
bool records_is(const json_t *entry, enum sandbox_state state);
bool records_is_ours(const struct cluster *cluster, const json_t *entry);

/* A sandbox with no VM, and in no registry. */
struct sandbox *records_sandbox(const struct cluster *cluster, const json_t *entry,
                                struct error *err);

/*
 * The record of the node that holds it, or JSON's null. If that node has lost its lease, this
 * takes the sandbox from it, and a running one is lost for good. Returns false if `entry` is
 * outdated, by that or otherwise.
 */
json_t *records_owner(struct cluster *cluster, const json_t *entry, struct error *err);

/* These return 1 if done, and 0 if the record has changed. `row` NULL deletes it. */
int records_write(struct cluster *cluster, const char *id, const json_t *entry, const json_t *row,
                  struct error *err);

/* Leaves one of this node's to nobody. If it was running, it is lost. */
int records_let_go(struct cluster *cluster, const json_t *entry, struct error *err);

/* ERROR_CONFLICT if another sandbox has it. */
int records_check_name(struct cluster *cluster, const char *name, const char *id,
                       struct error *err);
