/*
 * OpenSSL 1.1.1 and later, as a library or built into another file.
 *
 * Each thread draws from DRBGs of its own, which are seeded by a primary DRBG. A DRBG reseeds
 * before its next draw if its `fork_id` is not the process's pid, or if its parent's reseed counter
 * has changed. The renewal changes those two numbers, and OpenSSL does the rest as after fork(2).
 * So the primary is all that must be found. A thread's own DRBGs are marked too, since a DRBG that
 * was frozen while it reseeded would store its parent's new counter beside its old seed.
 */
#include "base/scope.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <string.h>
#include <sys/param.h>

#define NAME "OpenSSL"
#define OLD_NAME "OpenSSL before 1.1.1"

static const struct finding renewed = { NAME, true, OUTCOME_RENEWED, NULL };
static const struct finding unknown_layout = {
    NAME, true, OUTCOME_SHARED, "its DRBG is in use, and has a layout that ramet does not know"
};
static const struct finding old_pool = { OLD_NAME, true, OUTCOME_SHARED,
                                         "its pool is in use, and is not renewed" };
static const struct finding too_old = { OLD_NAME, true, OUTCOME_SUSPECTED,
                                        "it has not drawn, but may have seeded its pool" };

enum { MARKER_PROVIDERS = 1 << 0, MARKER_1_1_1 = 1 << 1 };
enum { NOTE_ROOT_COUNT, NOTE_FIRST_ROOT, MAX_ROOTS = 8 };

enum {
    WORD = sizeof(uint64_t),
    DRBG_WORDS = 40,
    STACK_BYTES = 2048,
    MAX_ANCESTORS = 4,
    MAX_CONTEXT_ITEMS = 32,
    GLOBALS_WORDS = 5,
    COUNTER_STEP = 1 << 16,
    /* Offsets in words. From 3.0 on a DRBG has a lock, a context, four methods and its parent. */
    METHODS = 2,
    METHOD_COUNT = 4,
    PARENT = 6,
    OLD_PARENT = 1,
    OLD_FORK_ID = 3,
};

/* A run of fields that the DRBGs of every version have in the same order. */
struct limits {
    uint32_t strength;
    uint32_t padding;
    uint64_t max_request;
    uint64_t min_entropy;
    uint64_t max_entropy;
    uint64_t min_nonce;
    uint64_t max_nonce;
    uint64_t max_personalization;
    uint64_t max_additional_input;
};

struct schedule {
    uint32_t generate_counter;
    uint32_t reseed_interval;
    uint64_t reseed_time;
    uint64_t reseed_time_interval;
    /* In 1.1.1 either may be the counter, and the other is a flag or the counter's next value. */
    uint32_t reseed_counters[2];
};

static bool are_limits(const struct limits *limits)
{
    return (limits->strength == 128 || limits->strength == 192 || limits->strength == 256) &&
           limits->max_request == 1 << 16 && limits->min_entropy >= 16 &&
           limits->min_entropy <= 64 && limits->max_entropy >= limits->min_entropy &&
           limits->max_entropy <= INT32_MAX && limits->min_nonce <= 32 &&
           limits->max_nonce <= INT32_MAX && limits->max_personalization >= 16 &&
           limits->max_personalization <= INT32_MAX &&
           limits->max_additional_input == limits->max_personalization;
}

static bool is_schedule(const struct schedule *schedule)
{
    enum { MAX_INTERVAL = 1 << 24, MAX_TIME_INTERVAL = 1 << 20, TIME_BITS = 36 };

    return schedule->reseed_interval <= MAX_INTERVAL &&
           (schedule->reseed_time == 0 || schedule->reseed_time > MAX_TIME_INTERVAL) &&
           schedule->reseed_time >> TIME_BITS == 0 &&
           schedule->reseed_time_interval <= MAX_TIME_INTERVAL;
}

/* Returns the index of the word at which a `struct limits` begins, or 0. */
static size_t find_limits(const uint64_t *words)
{
    enum { TAIL_WORDS = (sizeof(struct limits) + sizeof(struct schedule)) / WORD };
    struct limits limits;

    for (size_t i = OLD_FORK_ID + 1; i + TAIL_WORDS <= DRBG_WORDS; i++) {
        if (words[i + 1] != 1 << 16)
            continue;
        memcpy(&limits, words + i, sizeof(limits));
        if (are_limits(&limits))
            return i;
    }
    return 0;
}

static bool has_methods(const struct scan *scan, const uint64_t *words)
{
    for (size_t i = METHODS; i < METHODS + METHOD_COUNT; i++)
        if (scan_is_data(scan, words[i]) || !scan_mapping(scan, words[i]).end)
            return false;
    return true;
}

/* A DRBG of 1.1.1 has a flag and then NID_aes_128_ctr, NID_aes_192_ctr or NID_aes_256_ctr. */
static bool has_old_type(const uint64_t *words)
{
    enum { SECURE_AND_TYPE = 2, FIRST_NID = 904, LAST_NID = 906 };

    return (uint32_t)words[SECURE_AND_TYPE] <= 1 && words[SECURE_AND_TYPE] >> 32 >= FIRST_NID &&
           words[SECURE_AND_TYPE] >> 32 <= LAST_NID;
}

/* Reads `count` words. A small object may end its mapping, and the words beyond are then zeros. */
static bool read_words(struct scan *scan, uint64_t address, uint64_t *words, size_t count)
{
    if (!scan_is_data(scan, address))
        return false;

    size_t size = MIN(count * WORD, scan_mapping(scan, address).end - address);
    memset(words, 0, count * WORD);
    return scan_read(scan, address, words, count * WORD) || scan_read(scan, address, words, size);
}

/* Renews the DRBG at the address, and returns whether there is one. `*parent` gets its parent. */
static bool renew_drbg(struct scan *scan, uint64_t address, const uint64_t *words, uint64_t *parent)
{
    const int32_t no_pid = -1;
    bool is_old = has_old_type(words);
    size_t limits = is_old || has_methods(scan, words) ? find_limits(words) : 0;
    size_t at = limits * WORD + sizeof(struct limits);
    struct schedule schedule;

    *parent = 0;
    if (!limits || !scan_first_visit(scan, address))
        return limits;
    memcpy(&schedule, (const uint8_t *)words + at, sizeof(schedule));
    if (!is_schedule(&schedule)) {
        scan_report(scan, &unknown_layout);
        return true;
    }
    schedule.reseed_counters[0] += COUNTER_STEP;
    schedule.reseed_counters[1] += COUNTER_STEP;
    scan_write(scan, address + (is_old ? OLD_FORK_ID : limits - 1) * WORD, &no_pid, sizeof(no_pid));
    scan_write(scan, address + at + offsetof(struct schedule, reseed_counters),
               schedule.reseed_counters, (is_old ? 2 : 1) * sizeof(uint32_t));
    scan_report(scan, &renewed);
    *parent = words[is_old ? OLD_PARENT : PARENT];
    return true;
}

static bool renew_with_ancestors(struct scan *scan, uint64_t address, uint64_t words[DRBG_WORDS])
{
    if (!renew_drbg(scan, address, words, &address))
        return false;
    for (int i = 0; i < MAX_ANCESTORS && read_words(scan, address, words, DRBG_WORDS); i++)
        renew_drbg(scan, address, words, &address);
    return true;
}

/* Renews a DRBG, or the DRBG of an EVP_RAND_CTX, which begins with a method and that DRBG. */
static bool renew_context(struct scan *scan, uint64_t address)
{
    uint64_t words[DRBG_WORDS];

    if (!read_words(scan, address, words, DRBG_WORDS))
        return false;
    if (renew_with_ancestors(scan, address, words))
        return true;
    address = words[1];
    return scan_is_data(scan, words[0]) && read_words(scan, address, words, DRBG_WORDS) &&
           renew_with_ancestors(scan, address, words);
}

/* A library context's RAND_GLOBAL begins with a lock, and the primary is among the next fields. */
static bool renew_globals(struct scan *scan, const uint64_t *words)
{
    bool found = false;

    for (size_t i = 1; i < GLOBALS_WORDS && !found && scan_is_data(scan, words[0]); i++)
        found = renew_context(scan, words[i]);
    return found;
}

/* A root points to RAND_GLOBAL, to a stack that contains RAND_GLOBAL (3.0), or to a DRBG. */
static bool renew_root(struct scan *scan, const struct module *module, uint64_t address)
{
    uint64_t items[MAX_CONTEXT_ITEMS];
    uint64_t words[GLOBALS_WORDS];
    bool found = false;

    if (!(module->markers & MARKER_PROVIDERS))
        return renew_context(scan, address);
    if (!read_words(scan, address, words, GLOBALS_WORDS))
        return false;

    uint32_t count = (uint32_t)words[0];
    if (words[0] >> 32 || count > MAX_CONTEXT_ITEMS)
        return renew_globals(scan, words);
    if (count == 0 || !read_words(scan, words[1], items, count))
        return false;
    for (size_t i = 0; i < count && !found; i++)
        found = read_words(scan, items[i], words, GLOBALS_WORDS) && renew_globals(scan, words);
    return found;
}

static void try_root(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct module *module = context;
    uint64_t *notes = module->notes;

    if (!range_contains(module->span, pointer) && renew_root(scan, module, pointer) &&
        notes[NOTE_ROOT_COUNT] < MAX_ROOTS)
        notes[NOTE_FIRST_ROOT + notes[NOTE_ROOT_COUNT]++] = slot - module->base;
}

static bool renew_noted_roots(struct scan *scan, const struct module *module)
{
    const uint64_t *roots = module->notes + NOTE_FIRST_ROOT;
    bool found = false;

    for (size_t i = 0; i < module->notes[NOTE_ROOT_COUNT]; i++)
        found |= renew_root(scan, module, scan_word(scan, module->base + roots[i]));
    return found;
}

/* The noted roots may be another library context's, so a process in which they fail is searched. */
static void renew_primary(struct scan *scan, const struct module *module)
{
    uint64_t earlier[MODULE_NOTE_WORDS];

    if (renew_noted_roots(scan, module))
        return;
    memcpy(earlier, module->notes, sizeof(earlier));
    module->notes[NOTE_ROOT_COUNT] = 0;
    scan_pointers(scan, module->bss, try_root, (void *)module);
    if (module->notes[NOTE_ROOT_COUNT] == 0)
        memcpy(module->notes, earlier, sizeof(earlier));
}

static void try_context(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct range *stack = context;

    (void)slot;
    if (!stack || !range_contains(*stack, pointer))
        renew_context(scan, pointer);
}

/* Before 1.1.1, the first draw fills a variable of 1,023 bytes with output of a hash. */
static bool has_old_pool(struct scan *scan, const struct module *module)
{
    enum { POOL_WORDS = 1023 / WORD - 1, CHUNK_WORDS = 512, SMALL_BITS = 32 };
    uint64_t words[CHUNK_WORDS];
    size_t run = 0;

    for (uint64_t at = roundup(module->bss.start, WORD); at < module->bss.end;
         at += sizeof(words)) {
        size_t count = MIN(CHUNK_WORDS, (module->bss.end - at) / WORD);

        if (!scan_read(scan, at, words, count * WORD))
            return false;
        for (size_t i = 0; i < count; i++) {
            run = words[i] >> SMALL_BITS && !scan_mapping(scan, words[i]).end ? run + 1 : 0;
            if (run == POOL_WORDS)
                return true;
        }
    }
    return false;
}

static void examine(struct scan *scan, const struct module *module)
{
    size_t count;

    if (!(module->markers & (MARKER_PROVIDERS | MARKER_1_1_1))) {
        scan_report(scan, has_old_pool(scan, module) ? &old_pool : &too_old);
        return;
    }
    renew_primary(scan, module);

    struct thread *threads = scan_threads(scan, &count);
    for (struct thread *thread = threads; thread < threads + count; thread++) {
        struct range stack = scan_mapping(scan, thread->stack_pointer);
        const struct range top = { thread->stack_pointer,
                                   MIN(stack.end, thread->stack_pointer + STACK_BYTES) };

        /*
         * A process may have several copies of OpenSSL. One visit to a thread finds the DRBGs of
         * all.
         */
        if (!scan_first_visit(scan, (uint64_t)thread->id))
            continue;
        scan_thread_keys(scan, thread, try_context, NULL);
        if (thread->busy)
            scan_pointers(scan, top, try_context, &stack);
    }
}

const struct recognizer openssl_recognizer = {
    .markers = { "reseed_time_interval", "OpenSSL NIST SP 800-90A DRBG",
                 "You need to read the OpenSSL FAQ" },
    .examine = examine,
};
