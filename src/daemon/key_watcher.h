/*
 * A thread that applies changes to tenants' keys, through whichever node they were made. Once a
 * second it holds running sandboxes to their key's limits. For a key that has been removed, it cuts
 * the connections and pauses the sandboxes.
 */
#pragma once

#include "api/http/service.h"

struct key_watcher;

struct key_watcher *key_watcher_start(struct service *service);
void key_watcher_stop(struct key_watcher *watcher);
DEFINE_CLEANUP(struct key_watcher *, key_watcher_stop)
