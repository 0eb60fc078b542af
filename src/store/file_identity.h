/* Tells whether a file is still as it was, without reading it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A write changes the identity. SECURITY.md lists the writes that do not. */
struct file_identity {
    uint64_t device;
    uint64_t inode;
    int64_t size;
    int64_t modified_ns;
    int64_t changed_ns;
};

/* An empty `name` means `dir` itself. Returns all zeros on failure, which matches nothing. */
struct file_identity file_identity_at(int dir, const char *name);

bool file_identity_matches(const struct file_identity *a, const struct file_identity *b);
