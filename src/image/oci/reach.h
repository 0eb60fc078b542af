/*
 * Decides which addresses the requests of one import may reach: public ones, and those in the
 * closed range where the import's first request found the registry.
 */
#pragma once

#include "base/closed_ranges.h"

/* Where an address lies. All zeros is a public address of another host. */
struct whereabouts {
    const struct closed_range *range;
    bool is_host;
};

/* Initialize with zeros. Any thread may read it once the registry is noted. */
struct reach {
    char *origin; /* The registry's, or NULL before its first answer. */
    struct whereabouts registry;
    bool is_proxied; /* Then `registry` is only what the host's resolver says. */
};

void reach_clear(struct reach *reach);

/* `host` is the address that has answered, or the name that a proxy was given. May block. */
void reach_note_registry(struct reach *reach, const char *origin, const char *host,
                         bool is_proxied);

/* Each returns NULL if a request to `origin` may go there, and otherwise says what is there. */
const char *reach_refuse_address(const struct reach *reach, const char *origin,
                                 const struct sockaddr *address);

/* For a request through a proxy, which resolves `host` again by itself. Blocks. */
const char *reach_refuse_name(const struct reach *reach, const char *origin, const char *host);
