#include "guest/agent/stamps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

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

static uint64_t mix(uint64_t hash, const void *data, size_t size)
{
    return XXH3_64bits_withSeed(data, size, hash);
}

uint64_t stamps_of(const struct stamps *stamps, const char *path, const struct stat *status)
{
    const uint64_t facts[] = { status->st_ino, status->st_mode, (uint64_t)status->st_size,
                               (uint64_t)status->st_ctim.tv_sec,
                               (uint64_t)status->st_ctim.tv_nsec };
    uint64_t salt = mix(0, stamps->salt, strlen(stamps->salt));

    return mix(mix(salt, facts, sizeof(facts)), path, strlen(path));
}

bool stamps_has(const struct stamps *stamps, uint64_t stamp)
{
    return stamps->count && bsearch(&stamp, stamps->known, stamps->count, sizeof(stamp), compare);
}
