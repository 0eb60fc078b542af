/*
 * A shared object of ramet's that needs no library, ready to be copied into a process. The
 * process's own loader takes no part, so the process's libc and files do not matter.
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
    uint8_t image[PAYLOAD_MAX_BYTES]; /* the loaded segments, not yet relocated */
    size_t size;
    size_t code_size; /* whole pages; the rest is writable */
    uint64_t entry;
    Elf64_Rela relocations[PAYLOAD_MAX_RELOCATIONS];
    size_t relocation_count;
    /* The names of imported symbols, by symbol number and with gaps. They point into `image`. */
    const char *imports[PAYLOAD_MAX_SYMBOLS];
};

int payload_load(struct payload *payload, const char *path, struct error *err);

/*
 * Maps and relocates the payload in the tracee. `addresses` has the address there of each import.
 * Returns the payload's base address, or 0.
 */
uint64_t payload_inject(const struct payload *payload, struct tracee *tracee,
                        const uint64_t addresses[PAYLOAD_MAX_SYMBOLS]);
