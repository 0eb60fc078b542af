/* Emptying this node. */
#pragma once

#include "cluster/context.h"

/*
 * From now until its daemon ends, or until drain_undo, the node takes no sandbox. Each running one
 * is paused and resumed elsewhere, and the others are left to any node. Returns
 * {node, moved: [{id, node}], paused: [{id, reason}], stayed: [{id, reason}]}.
 */
json_t *drain_node(struct cluster *cluster, const struct progress *progress, struct error *err);

void drain_undo(struct cluster *cluster);
