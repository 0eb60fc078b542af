/* Draining: moving every sandbox off this node. */
#pragma once

#include "cluster/context.h"

/*
 * Makes this node refuse sandboxes until its daemon ends or drain_undo is called. Each running
 * sandbox is paused and resumed on another node, and the others are left without an owner. Blocks,
 * and returns {node, moved: [{id, node}], paused: [{id, reason}], stayed: [{id, reason}]}.
 */
json_t *drain_node(struct cluster *cluster, const struct progress *progress, struct error *err);

void drain_undo(struct cluster *cluster);
