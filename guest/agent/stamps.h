/*
 * A stamp is a hash of a file's path and status, and so changes with the file. The host lists the
 * stamps of the files that it has, and need not get those again.
 */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

struct stamps {
    const char *salt; /* Differs between copies of one disk. */
    uint64_t *known;
    size_t count;
};

/* Reads 8 bytes for each known stamp, until the end of standard input. */
int stamps_read(struct stamps *stamps, struct error *err);

uint64_t stamps_of(const struct stamps *stamps, const char *path, const struct stat *status);
bool stamps_has(const struct stamps *stamps, uint64_t stamp);
