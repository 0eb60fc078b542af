/*
 * SQLite, as a library or built into another file. One static generator serves random(),
 * randomblob(), temporary names and the salts of journals. The generator is ChaCha20 from 3.40 on,
 * and RC4 before that.
 */
#include "base/io.h"
#include "guest/agent/generators/chacha.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <string.h>
#include <sys/param.h>

#define NAME "SQLite's random()"

static const struct finding renewed = { NAME, false, OUTCOME_RENEWED, NULL };
static const struct finding kept = { NAME, false, OUTCOME_KEPT, NULL };
static const struct finding never_at_rest = { NAME, false, OUTCOME_SHARED,
                                              "a thread was refilling it whenever it was stopped" };

enum { NOTE_CHACHA, NOTE_RC4 };
enum { ROUNDS = 20, CHUNK_BYTES = 4 * PAGE_BYTES, RC4_ALIGNMENT = 16 };

/* In SQLite a count of the unused bytes follows this. Any count is valid with a new block. */
struct generator {
    struct chacha chacha;
    uint32_t block[CHACHA_WORDS];
};

struct rc4 {
    uint8_t is_seeded;
    uint8_t i;
    uint8_t j;
    uint8_t permutation[256];
};

static bool has_constant(const void *state)
{
    return memcmp(state, CHACHA_CONSTANT, strlen(CHACHA_CONSTANT)) == 0;
}

/* The counter goes up before a refill, so during a refill the block is one step behind. */
static bool has_block(const struct generator *generator, uint64_t steps_behind)
{
    struct chacha chacha = generator->chacha;
    uint32_t block[CHACHA_WORDS];

    chacha.counter -= steps_behind;
    chacha_block(&chacha, ROUNDS, block);
    return memcmp(block, generator->block, sizeof(block)) == 0;
}

static bool is_chacha(const uint8_t *bytes)
{
    struct generator generator;

    memcpy(&generator, bytes, sizeof(generator));
    return has_block(&generator, 0) || has_block(&generator, 1);
}

static bool is_rc4(const uint8_t *bytes)
{
    const struct rc4 *rc4 = (const struct rc4 *)bytes;
    bool seen[sizeof(rc4->permutation)] = { false };

    for (size_t i = 0; i < sizeof(rc4->permutation); i++) {
        if (seen[rc4->permutation[i]])
            return false;
        seen[rc4->permutation[i]] = true;
    }
    return true;
}

/* A state that begins in the range may end beyond it. */
static void search(struct scan *scan, struct range range, void *context)
{
    const struct module *module = context;
    uint64_t *notes = module->notes;
    uint8_t bytes[CHUNK_BYTES + sizeof(struct rc4)];

    for (uint64_t at = roundup(range.start, sizeof(uint32_t));
         at < range.end && !notes[NOTE_CHACHA] && !notes[NOTE_RC4]; at += CHUNK_BYTES) {
        size_t count = MIN(CHUNK_BYTES, range.end - at);
        size_t size = MIN(count + sizeof(struct rc4), module->bss.end - at);

        if (!scan_read(scan, at, bytes, size))
            return;
        memset(bytes + size, 0, count + sizeof(struct rc4) - size);
        for (size_t i = 0; i < count; i += sizeof(uint32_t)) {
            if (bytes[i] == CHACHA_CONSTANT[0] && has_constant(bytes + i) && is_chacha(bytes + i))
                notes[NOTE_CHACHA] = at + i - module->base;
            else if (bytes[i] == 1 && (at + i) % RC4_ALIGNMENT == 0 && is_rc4(bytes + i))
                notes[NOTE_RC4] = at + i - module->base;
        }
    }
}

static void rekey(void *data, size_t size)
{
    struct generator *generator = data;

    (void)size;
    io_random(generator->chacha.key, sizeof(generator->chacha.key));
    chacha_block(&generator->chacha, ROUNDS, generator->block);
}

/* SQLITE_TESTCTRL_PRNG_SEED fills only the first word of the key. */
static bool is_deliberate(const struct chacha *chacha)
{
    static const uint32_t zeros[CHACHA_KEY_WORDS - 1];

    return chacha->key[0] && memcmp(chacha->key + 1, zeros, sizeof(zeros)) == 0;
}

static void renew_chacha(struct scan *scan, uint64_t address)
{
    struct generator generator;

    if (!scan_read(scan, address, &generator, sizeof(generator)) || !has_constant(&generator))
        return;
    if (is_deliberate(&generator.chacha)) {
        scan_report(scan, &kept);
        return;
    }
    scan_write_with(scan, address, &generator, sizeof(generator), rekey);
    if (has_block(&generator, 0) || !scan_busy_thread(scan))
        scan_report(scan, &renewed);
    else
        scan_retry(scan, &never_at_rest);
}

/* Clears the flag, as sqlite3_randomness(0, NULL) does. The next draw then takes a new seed. */
static void renew_rc4(struct scan *scan, uint64_t address)
{
    const uint8_t unseeded = 0;

    scan_write(scan, address + offsetof(struct rc4, is_seeded), &unseeded, sizeof(unseeded));
    scan_report(scan, &renewed);
}

/* The state is all zeros until the first draw, so each scan searches until a process has drawn. */
static void examine(struct scan *scan, const struct module *module)
{
    const uint64_t *notes = module->notes;

    if (!notes[NOTE_CHACHA] && !notes[NOTE_RC4])
        scan_touched(scan, module->bss, search, (void *)module);
    if (notes[NOTE_CHACHA])
        renew_chacha(scan, module->base + notes[NOTE_CHACHA]);
    else if (notes[NOTE_RC4] && scan_is_data(scan, module->base + notes[NOTE_RC4]))
        renew_rc4(scan, module->base + notes[NOTE_RC4]);
}

const struct recognizer sqlite_recognizer = {
    .markers = { "database disk image is malformed" },
    .examine = examine,
};
