/*
 * The tokens of all the cluster's sandboxes, in this node's memory. A signed URL names no sandbox
 * and needs no key, so the search for its sandbox must not read the records. Any thread may call.
 */
#pragma once

#include "cluster/context.h"

struct token_index *token_index_new(void);
void token_index_free(struct token_index *index);

/*
 * Call this often. Every few seconds it reads the changes, so that the index never falls behind
 * what etcd remembers. Its first call reads every record.
 */
void token_index_follow(struct cluster *cluster);
