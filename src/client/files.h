/* E2B's file calls. Entries come with ramet's own member. */
#pragma once

#include "client/client.h"

json_t *files_client_stat(struct client *client, const struct target *target, const char *path,
                          struct error *err);

/* What is directly inside each of `folders`, an array of at least one path. */
json_t *files_client_list(struct client *client, const struct target *target, const json_t *folders,
                          struct error *err);

/* Up to `most` bytes from `offset` on. `size` is what a stat said. */
GBytes *files_client_read(struct client *client, const struct target *target, const char *path,
                          uint64_t size, uint64_t offset, size_t most, struct error *err);

/* Returns {name, path}. */
json_t *files_client_write(struct client *client, const struct target *target, const char *path,
                           GBytes *content, struct error *err);
