/*
 * The stages that a model may keep, and their tools. The user names a set, and the daemon stores
 * its stages as mcp.SET.NAME. Every server that is given that set finds them, and finds no others.
 */
#pragma once

#include "mcp/invocation.h"

int stages_check_set(const char *set, struct error *err);

/* Returns the daemon's description of one of the set's stages. */
json_t *stages_find(struct client *client, const char *set, const char *name, struct error *err);

tool tool_stage_save, tool_stage_list, tool_stage_remove;
