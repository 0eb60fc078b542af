/*
 * libgcrypt's standard generator, which is one pool for the process, and its generator of nonces.
 * After fork(2) they mix in little more than the new pid, so their states are replaced. A draw that
 * is under way mixes the new bytes in, and so does not undo the renewal.
 */
#include "base/scope.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <string.h>
#include <sys/param.h>

static const struct finding renewed = { "libgcrypt", true, OUTCOME_RENEWED, NULL };
static const struct finding never_at_rest = {
    "libgcrypt", true, OUTCOME_SHARED, "a thread was drawing from it whenever it was stopped"
};

enum { NOTE_POOL, NOTE_NONCES };

enum {
    WORD = sizeof(uint64_t),
    POOL_WORDS = 600 / WORD,
    SCRATCH_WORDS = 64 / WORD,
    MAX_HEADER_BYTES = 64, /* between two allocations */
    CHUNK_BYTES = 16 * 1024,
    BSS_MAX_BYTES = 1024 * 1024,
};

/* libgcrypt has two of these: the pool itself, and a copy that each draw makes and then clears. */
struct pool {
    uint64_t words[POOL_WORDS];
    uint64_t scratch[SCRATCH_WORDS];
};

struct nonces {
    uint32_t state[7];
    int32_t pid;
    uint32_t initialized;
};

static bool is_noise(const struct scan *scan, const uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (words[i] <= UINT32_MAX || scan_is_data(scan, words[i]))
            return false;
    return true;
}

static bool is_clear(const uint64_t *words, size_t count)
{
    return words[0] == 0 && memcmp(words, words + 1, (count - 1) * WORD) == 0;
}

/* The pointers to the pool and to its copy are neighbours, in either order. */
static void try_pool(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct module *module = context;
    const uint64_t slots[] = { slot - WORD, slot + WORD };
    struct pool pool;
    struct pool copy;

    if (module->notes[NOTE_POOL] || range_contains(module->span, pointer) ||
        !scan_read(scan, pointer, &pool, sizeof(pool)) || !is_noise(scan, pool.words, POOL_WORDS) ||
        !is_noise(scan, pool.scratch, SCRATCH_WORDS))
        return;
    for (size_t i = 0; i < COUNT_OF(slots); i++) {
        uint64_t other = scan_word(scan, slots[i]);
        bool follows = other - pointer - sizeof(pool) <= MAX_HEADER_BYTES;

        if (other == pointer || !scan_read(scan, other, &copy, sizeof(copy)))
            continue;

        bool was_used = is_noise(scan, copy.scratch, SCRATCH_WORDS);
        if (is_clear(copy.words, POOL_WORDS) && (was_used || follows))
            module->notes[NOTE_POOL] = slot - module->base;
        else if ((was_used || follows) && scan_busy_thread(scan))
            scan_retry(scan, &never_at_rest);
    }
}

static bool are_nonces(struct scan *scan, const struct nonces *nonces)
{
    if (nonces->initialized != 1 || nonces->pid <= 0)
        return false;

    size_t large = 0;
    for (size_t i = 0; i < COUNT_OF(nonces->state); i++)
        large += nonces->state[i] > UINT16_MAX;
    /* If the stored pid is not the process's, the library reseeds from the pool by itself. */
    return large >= COUNT_OF(nonces->state) - 1 && nonces->pid == scan_own_pid(scan);
}

static void find_nonces(struct scan *scan, const struct module *module)
{
    enum { ALIGNMENT = 16 };
    uint8_t bytes[CHUNK_BYTES + sizeof(struct nonces)];
    uint64_t end = MIN(module->bss.end, module->bss.start + BSS_MAX_BYTES);
    struct nonces nonces;

    for (uint64_t at = roundup(module->bss.start, ALIGNMENT); at < end; at += CHUNK_BYTES) {
        size_t size = MIN(sizeof(bytes), end - at);

        if (!scan_read(scan, at, bytes, size))
            return;
        for (size_t i = 0; i + sizeof(nonces) <= size; i += ALIGNMENT) {
            memcpy(&nonces, bytes + i, sizeof(nonces));
            if (are_nonces(scan, &nonces)) {
                module->notes[NOTE_NONCES] = at + i - module->base;
                return;
            }
        }
    }
}

static void examine(struct scan *scan, const struct module *module)
{
    const uint64_t *notes = module->notes;

    if (!notes[NOTE_POOL])
        scan_pointers(scan, module->bss, try_pool, (void *)module);

    /* The generator of nonces is seeded from the pool, so without a pool neither is in use. */
    uint64_t pool = notes[NOTE_POOL] ? scan_word(scan, module->base + notes[NOTE_POOL]) : 0;
    if (!scan_is_data(scan, pool) || !scan_is_data(scan, pool + sizeof(struct pool) - 1))
        return;
    scan_write_random(scan, pool, offsetof(struct pool, scratch));
    if (!notes[NOTE_NONCES])
        find_nonces(scan, module);
    if (notes[NOTE_NONCES])
        scan_write_random(scan, module->base + notes[NOTE_NONCES], offsetof(struct nonces, pid));
    scan_report(scan, &renewed);
}

const struct recognizer gcrypt_recognizer = {
    .markers = { "failed to acquire the nonce buffer lock" },
    .examine = examine,
};
