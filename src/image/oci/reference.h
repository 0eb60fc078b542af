/* Parses an image reference, [REGISTRY/]REPOSITORY[:TAG][@DIGEST], as Docker does. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

/* In the index of an OCI layout, these annotations give an image's tag and its full name. */
#define REFERENCE_TAG_ANNOTATION "org.opencontainers.image.ref.name"
#define REFERENCE_NAME_ANNOTATION "io.containerd.image.name"

/* Initialize with zeros. */
struct reference {
    char *registry; /* HOST[:PORT], or NULL for Docker Hub. */
    char *repository;
    char *tag; /* May be NULL, and so may `digest`. */
    char *digest;
    bool plain;  /* The reference began with http://. */
    bool secure; /* The reference began with https://. */
};

int reference_parse(const char *text, struct reference *out, struct error *err);
void reference_clear(struct reference *reference);

/* Returns the canonical text, which all spellings of a reference share. Free with g_free. */
char *reference_text(const struct reference *reference);

/* Returns REGISTRY/REPOSITORY:TAG, for a reference that has a tag. Free with g_free. */
char *reference_full_name(const struct reference *reference);

/* Returns the last part of the repository, with the tag if there is one. Free with g_free. */
char *reference_local_name(const struct reference *reference);

/*
 * Returns the address of the registry's API, as SCHEME://HOST[:PORT]. Without an explicit scheme,
 * only loopback gets plain HTTP. Free with g_free.
 */
char *reference_base_url(const struct reference *reference);

/* Whether a key of Docker's config.json, which may be a URL, names the reference's registry. */
bool reference_registry_is(const struct reference *reference, const char *key);

/* Returns the key under which Docker stores the login for the reference's registry. */
const char *reference_login_key(const struct reference *reference);

bool reference_host_is_loopback(const char *host);
