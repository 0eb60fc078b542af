/*
 * A shared object of ours that needs no library, ready to be copied into a process. No loader of
 * that process takes part, so its libc and its files do not matter.
 */
#pragma once

#include "base/error.h"
#include "guest/agent/injection/tracee.h"

#include <elf.h>

enum {
    PAYLOAD_MAX_BYTES = 64 * 1024,
    PAYLOAD_MAX_RELOCATIONS = 256,
    PAYLOAD_MAX_SYMBOLS = 96,
};

struct payload {
    uint8_t image[PAYLOAD_MAX_BYTES]; /* as it lies in memory, not yet relocated */
    size_t size;
    size_t code_size; /* whole pages; the rest is writable */
    uint64_t entry;
    Elf64_Rela relocations[PAYLOAD_MAX_RELOCATIONS];
    size_t relocation_count;
    const char *imports[PAYLOAD_MAX_SYMBOLS]; /* by symbol number, with gaps; they lie in `image` */
};

int payload_load(struct payload *payload, const char *path, struct error *err);

/* `addresses` has that of each import in the process. Returns where it lies there, or 0. */
uint64_t payload_inject(const struct payload *payload, struct tracee *tracee,
                        const uint64_t addresses[PAYLOAD_MAX_SYMBOLS]);
