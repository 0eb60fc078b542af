/* Calls to etcd's JSON gateway: the choice of a member, and the login. Any thread may call. */
#pragma once

#include "base/json.h"
#include "config/config.h"

/* Borrows `config`. Makes no connection yet. */
struct etcd_gateway *etcd_gateway_new(const struct config_cluster *config);
void etcd_gateway_free(struct etcd_gateway *gateway);

/*
 * Sends `request`, which it consumes, to each member in turn until one answers. The reply gets the
 * member "local_address". Every failure is ERROR_UNAVAILABLE. Its errnum is EACCES if the user has
 * no right to the call, and ESTALE if the call names a revision that etcd has compacted.
 */
json_t *etcd_gateway_ask(struct etcd_gateway *gateway, const char *path, json_t *request,
                         struct error *err);

/*
 * As etcd_gateway_ask, for a call whose reply is a stream. Returns {messages}, which end with the
 * first for which `is_last` is true.
 */
json_t *etcd_gateway_stream(struct etcd_gateway *gateway, const char *path, json_t *request,
                            bool (*is_last)(const json_t *message, const void *data),
                            const void *data, struct error *err);
