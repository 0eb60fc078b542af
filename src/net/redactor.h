/*
 * Blanks secrets out of a stream. A guest may choose the stream's bytes, and then watches what
 * arrives and when. So only a whole secret changes anything: neither the bytes that are held back
 * nor the time that a search takes depend on how near the stream comes to a secret.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

struct redactor {
    const char *const *secrets; /* Borrowed, or NULL. Each is one line, and is not empty. */
    size_t reach;               /* How many bytes of a secret can come before its last. */
    GByteArray *recent;         /* The stream's last `reach` bytes, unblanked. */
    GByteArray *held;           /* Blanked. The caller removes from its start what it passes on. */
};

struct redactor redactor_begin(const char *const *secrets);
void redactor_clear(struct redactor *redactor);

/* Appends to `held`, and blanks what is still there of each secret that these bytes complete. */
void redactor_add(struct redactor *redactor, const uint8_t *data, size_t size);

/* How many of the held bytes could not start any one-line text of a secret's length. */
size_t redactor_ready(const struct redactor *redactor);
