/* [REGISTRY/]REPOSITORY[:TAG][@DIGEST], as Docker reads it. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* Start it zeroed. */
struct reference {
    char *registry; /* HOST[:PORT]; NULL for Docker Hub */
    char *repository;
    char *tag; /* may be NULL, as may the next */
    char *digest;
    bool plain;  /* it began with http:// */
    bool secure; /* or with https:// */
};

int reference_parse(const char *text, struct reference *out, struct error *err);
void reference_clear(struct reference *reference);

/* In one form for all the ways to write it. Free with g_free. */
char *reference_text(const struct reference *reference);

/* The last part of the repository, and the tag if one was given. Free with g_free. */
char *reference_local_name(const struct reference *reference);

/* Where its API is, as SCHEME://HOST[:PORT]. Only loopback gets plain HTTP unasked. Free with
 * g_free. */
char *reference_base_url(const struct reference *reference);

/* Whether a key of Docker's config.json, which may be a URL, stands for its registry. */
bool reference_registry_is(const struct reference *reference, const char *key);

/* The key under which Docker keeps its login. */
const char *reference_login_key(const struct reference *reference);

bool reference_host_is_loopback(const char *host);
