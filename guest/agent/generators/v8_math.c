#include "guest/agent/generators/v8_math.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/generators/threads.h"

#include <string.h>

#define NAME "Node's Math.random"

static const struct finding renewed = { NAME, false, OUTCOME_RENEWED, NULL };
static const struct finding kept = { NAME, false, OUTCOME_KEPT, NULL };
static const struct finding unknown_layout = { NAME, false, OUTCOME_SHARED,
                                               "this V8 has a layout that ramet does not know" };
static const struct finding refilling = { NAME, false, OUTCOME_SHARED,
                                          "a thread stayed in the middle of a refill" };
static const struct finding no_seeder = {
    NAME " in contexts made later", false, OUTCOME_SHARED,
    "the generator from which V8 seeds them was not recognized"
};

enum {
    CACHE_VALUES = 64,
    STATE_BYTES = 2 * V8_WORD,
    MAX_CONTEXTS = 1 << 16,
    ISOLATE_MAX_BYTES = 96 * 1024,
    SEEDER_MAX_STEPS = 1 << 22,
};

/* An entry of V8's table of flags, which is not exported. */
struct flag {
    uint32_t type;
    uint32_t padding;
    uint64_t name;
    uint64_t value;
};

static uint64_t find_seed_flag(struct v8 *v8)
{
    enum { TYPE_INT = 2 };
    static const char name[] = "random_seed";
    const struct module *module = v8->module;
    struct flag flag;

    for (uint64_t at = module->data.start / V8_WORD * V8_WORD; at < module->bss.start;
         at += V8_WORD) {
        if (heap_read(&v8->reader, at, &flag, sizeof(flag)) && flag.type == TYPE_INT &&
            range_contains(module->span, flag.name) && range_contains(module->data, flag.value) &&
            heap_equals(&v8->reader, flag.name, name, sizeof(name)))
            return flag.value - module->base;
    }
    return 0;
}

static uint64_t murmur_hash(uint64_t value)
{
    value = (value ^ value >> 33) * UINT64_C(0xff51afd7ed558ccd);
    value = (value ^ value >> 33) * UINT64_C(0xc4ceb9fe1a85ec53);
    return value ^ value >> 33;
}

/* A RandomNumberGenerator: its seed, and the state of xorshift128+ that has come from it. */
struct seeder {
    uint64_t seed;
    uint64_t state[2];
};

static struct seeder seeder_from(uint64_t seed)
{
    return (struct seeder){ seed, { murmur_hash(seed), murmur_hash(~murmur_hash(seed)) } };
}

static bool looks_random(uint64_t word)
{
    return word >> 47 != 0 && __builtin_popcountll(word) >= 16 && __builtin_popcountll(word) <= 48;
}

static bool read_seeder(struct v8 *v8, uint64_t address, struct seeder *out)
{
    return scan_is_data(v8->scan, address) && heap_read(&v8->reader, address, out, sizeof(*out));
}

static bool follows_from_seed(const struct seeder *seeder)
{
    struct seeder ours = seeder_from(seeder->seed);

    for (size_t i = 0; i < SEEDER_MAX_STEPS; i++) {
        uint64_t mixed = ours.state[0] ^ ours.state[0] << 23;

        if (ours.state[0] == seeder->state[0] && ours.state[1] == seeder->state[1])
            return true;
        ours.state[0] = ours.state[1];
        ours.state[1] ^= mixed ^ mixed >> 17 ^ ours.state[1] >> 26;
    }
    return false;
}

/*
 * In an isolate, the pointer to the seeder lies after the heap. The next field is NULL, since it
 * points to a generator that only fuzzers make.
 */
static uint32_t find_seeder(struct v8 *v8, uint64_t isolate)
{
    enum { MAX_TRIES = 4 };
    int tries = 0;

    for (uint32_t at = v8->notes->contexts_at; at < ISOLATE_MAX_BYTES && tries < MAX_TRIES;
         at += V8_WORD) {
        uint64_t address = heap_word(&v8->reader, isolate + at);
        struct seeder seeder;

        if (address % V8_WORD != 0 || heap_word(&v8->reader, isolate + at + V8_WORD) != 0 ||
            !read_seeder(v8, address, &seeder) || !looks_random(seeder.seed) ||
            !looks_random(seeder.state[0]) || !looks_random(seeder.state[1]))
            continue;
        if (follows_from_seed(&seeder))
            return at;
        tries++;
    }
    return 0;
}

/* The seed changes with the state, so that the generator can be recognized again. */
static void reseed(void *data, size_t size)
{
    struct seeder *seeder = data;

    io_random(data, size);
    *seeder = seeder_from(seeder->seed);
}

/* A context takes its seed from the isolate's generator at its first draw. */
static bool renew_seeder(struct v8 *v8, uint64_t isolate)
{
    struct seeder seeder;

    if (!v8->notes->seeder_at)
        v8->notes->seeder_at = find_seeder(v8, isolate);

    uint64_t address = heap_word(&v8->reader, isolate + v8->notes->seeder_at);
    if (!v8->notes->seeder_at || !read_seeder(v8, address, &seeder))
        return false;
    scan_write_with(v8->scan, address, &seeder, sizeof(seeder), reseed);
    return true;
}

struct generator {
    uint64_t values_left;
    uint64_t state;
    uint64_t cache;
};

static bool read_generator(struct v8 *v8, uint64_t slot, struct generator *out)
{
    uint64_t index = heap_word(&v8->reader, slot);

    if ((uint32_t)index != 0 || index >> 32 > CACHE_VALUES)
        return false;
    *out = (struct generator){ index >> 32, v8_object_at(v8, slot + V8_WORD),
                               v8_object_at(v8, slot + 2 * sizeof(uint64_t)) };
    return v8_is(v8, out->state, V8_BYTE_ARRAY) && v8_length(v8, out->state) == STATE_BYTES &&
           v8_is(v8, out->cache, V8_DOUBLE_ARRAY) && v8_length(v8, out->cache) == CACHE_VALUES;
}

static bool find_generator(struct v8 *v8, uint64_t context, struct generator *out)
{
    const struct range slots = v8_elements(v8, context);

    for (uint64_t slot = slots.start; !v8->notes->math_at && slot < slots.end; slot += V8_WORD)
        if (read_generator(v8, slot, out))
            v8->notes->math_at = (uint32_t)(slot - context);
    return v8->notes->math_at && read_generator(v8, context + v8->notes->math_at, out);
}

/* A refill has the old state in registers, along with the address at which it will store it. */
static bool is_refilling(struct v8 *v8, const struct generator *generator)
{
    const struct range state = { generator->state,
                                 generator->state + V8_ARRAY_HEADER + STATE_BYTES };
    uint64_t words[sizeof(struct user_regs_struct) / V8_WORD];
    struct user_regs_struct registers;
    size_t count;
    const struct thread *threads = scan_threads(v8->scan, &count);

    for (const struct thread *thread = threads; thread < threads + count; thread++) {
        if (!thread->busy || !range_contains(v8->module->span, thread->program_counter) ||
            !thread_read_registers(thread->id, &registers))
            continue;
        memcpy(words, &registers, sizeof(words));
        for (size_t i = 0; i < COUNT_OF(words); i++)
            if (range_contains(state, words[i]))
                return true;
    }
    return false;
}

static void fill_cache(void *data, size_t size)
{
    io_random(data, size);
    for (uint8_t *at = data; at < (uint8_t *)data + size; at += V8_WORD) {
        uint64_t bits;

        memcpy(&bits, at, V8_WORD);

        double value = (double)(bits >> 11) * 0x1p-53;
        memcpy(at, &value, V8_WORD);
    }
}

/* The cache's index is left alone, since a thread may have loaded it and be about to store it. */
static void renew_context(struct v8 *v8, uint64_t context, bool seeds_anew)
{
    const double blank[CACHE_VALUES] = { 0 };
    struct generator generator;

    if (!find_generator(v8, context, &generator)) {
        scan_report(v8->scan, &unknown_layout);
        return;
    }

    uint64_t state = generator.state + V8_ARRAY_HEADER;
    bool used = heap_word(&v8->reader, state) || heap_word(&v8->reader, state + V8_WORD);
    if (used && generator.values_left == 0 && is_refilling(v8, &generator))
        scan_retry(v8->scan, &refilling);
    if (used || !seeds_anew)
        scan_write_random(v8->scan, state, STATE_BYTES);
    if (used)
        scan_write_with(v8->scan, generator.cache + V8_ARRAY_HEADER, blank, sizeof(blank),
                        fill_cache);
    scan_report(v8->scan, &renewed);
}

void v8_math_examine(struct v8 *v8, uint64_t isolate)
{
    uint64_t context = v8_first_context(v8, isolate);

    if (!context)
        return;
    if (!v8->notes->seed_flag)
        v8->notes->seed_flag = find_seed_flag(v8);
    if (!v8->notes->seed_flag) {
        scan_report(v8->scan, &unknown_layout);
        return;
    }
    if (heap_number(&v8->reader, v8->module->base + v8->notes->seed_flag, sizeof(int32_t))) {
        scan_report(v8->scan, &kept);
        return;
    }

    bool seeds_anew = renew_seeder(v8, isolate);
    if (!seeds_anew)
        scan_report(v8->scan, &no_seeder);
    for (size_t i = 0; context && i < MAX_CONTEXTS; i++, context = v8_next_context(v8, context))
        renew_context(v8, context, seeds_anew);
}
