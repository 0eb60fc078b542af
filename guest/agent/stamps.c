#include "guest/agent/stamps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FNV_START UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(uint64_t));
}

int stamps_read(struct stamps *stamps, struct error *err)
{
    for (size_t room = BUFSIZ; !feof(stdin) && !ferror(stdin); room *= 2) {
        uint64_t *larger = reallocarray(stamps->known, room, sizeof(uint64_t));

        if (!larger)
            return error_sys(err, errno, "read what the host has");
        stamps->known = larger;
        stamps->count +=
            fread(larger + stamps->count, sizeof(uint64_t), room - stamps->count, stdin);
    }
    if (stamps->known)
        qsort(stamps->known, stamps->count, sizeof(uint64_t), compare);
    return 0;
}

static uint64_t mix(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (uint8_t)*text) * FNV_PRIME;
    return hash;
}

uint64_t stamps_of(const struct stamps *stamps, const char *path, const struct stat *status)
{
    char facts[128];

    snprintf(facts, sizeof(facts), " %lu %u %ld %ld %ld ", status->st_ino, status->st_mode,
             status->st_size, status->st_ctim.tv_sec, status->st_ctim.tv_nsec);
    return mix(mix(mix(FNV_START, stamps->salt), facts), path);
}

bool stamps_has(const struct stamps *stamps, uint64_t stamp)
{
    return stamps->count && bsearch(&stamp, stamps->known, stamps->count, sizeof(stamp), compare);
}
