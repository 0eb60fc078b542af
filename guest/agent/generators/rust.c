/*
 * ThreadRng of Rust's rand crate, 0.7 to 0.10: a ChaCha key, and a buffer of four blocks.
 *
 * A seeded StdRng has the same key and buffer. Two things set a ThreadRng apart: it lies in an Rc
 * that a thread-local variable points to, and before 0.10 it has a count of bytes until the next
 * reseed. The compiler chooses the order of the fields, so they are found by their contents.
 */
#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/generators/chacha.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define NAME "Rust's ThreadRng"

static const struct finding renewed = { NAME, true, OUTCOME_RENEWED, NULL };
static const struct finding never_at_rest = { NAME, true, OUTCOME_SHARED,
                                              "a thread was refilling it whenever it was stopped" };
static const struct finding unknown_layout = {
    NAME, true, OUTCOME_SHARED, "it is in use, and has a layout that ramet does not know"
};

enum {
    WORD = sizeof(uint64_t),
    BLOCK_BYTES = CHACHA_WORDS * sizeof(uint32_t),
    BLOCKS = 4,
    BUFFER_BYTES = BLOCKS * BLOCK_BYTES,
    KEY_BYTES = CHACHA_KEY_WORDS * sizeof(uint32_t),
    KEY_WORDS = KEY_BYTES / WORD,
    RESEED_BYTES = 64 * 1024,
    RESEED_BLOCKS = RESEED_BYTES / BLOCK_BYTES,
    EMPTY_INDEX = BUFFER_BYTES / sizeof(uint32_t),

    /* Before 0.10 the core has the key, the position, the reseed threshold and the bytes left. */
    CORE_BYTES = KEY_BYTES + 4 * WORD,
    GAP_BYTES = 2 * WORD, /* an index, or a count of forks, may lie between core and buffer */
    OLD_BYTES = BUFFER_BYTES + GAP_BYTES + CORE_BYTES,
    OLD_WORDS = OLD_BYTES / WORD,
    NEW_BYTES = BUFFER_BYTES + sizeof(struct chacha),

    LOCALS_MAX_BYTES = 16 * 1024,
    CODE_REACH = 160,
    STACK_BYTES = 16 * 1024,
};

/* The offsets of the fields in a generator's bytes. */
struct rng_layout {
    size_t size;
    size_t key; /* the block counter and the stream follow the key */
    size_t buffer;
    uint64_t counter;
    bool is_new; /* from 0.10 on, the buffer's first word is its index */
    bool counts_agree;
    int rounds; /* 0 if the buffer does not follow from the key */
};

static void fill(const uint8_t *bytes, const struct rng_layout *layout, int rounds,
                 uint32_t *buffer)
{
    struct chacha state = chacha_start(bytes + layout->key, layout->counter - BLOCKS);

    for (size_t i = 0; i < BLOCKS; i++, state.counter++)
        chacha_block(&state, rounds, buffer + i * CHACHA_WORDS);
}

static int rounds_of(const uint8_t *bytes, const struct rng_layout *layout)
{
    static const int choices[] = { 12, 20 };
    uint32_t buffer[EMPTY_INDEX];
    size_t skipped = layout->is_new * sizeof(buffer[0]);

    for (size_t i = 0; i < COUNT_OF(choices) && layout->counter > 0; i++) {
        fill(bytes, layout, choices[i], buffer);
        if (memcmp(bytes + layout->buffer + skipped, (uint8_t *)buffer + skipped,
                   BUFFER_BYTES - skipped) == 0)
            return choices[i];
    }
    return 0;
}

static bool is_position(const uint64_t *words)
{
    return words[0] % BLOCKS == 0 && words[0] <= RESEED_BLOCKS && words[1] == 0;
}

static bool is_key(const uint64_t *words)
{
    for (size_t i = 0; i < KEY_WORDS; i++)
        if (words[i] <= RESEED_BYTES)
            return false;
    return true;
}

static bool match_new(const uint64_t *words, struct rng_layout *layout)
{
    for (size_t core = 0; core <= BUFFER_BYTES; core += BUFFER_BYTES) {
        size_t key = core + offsetof(struct chacha, key);

        if (memcmp(words + core / WORD, CHACHA_CONSTANT, offsetof(struct chacha, key)) != 0 ||
            !is_position(words + key / WORD + KEY_WORDS))
            continue;
        *layout = (struct rng_layout){
            .size = NEW_BYTES,
            .key = key,
            .buffer = core ? 0 : sizeof(struct chacha),
            .counter = words[key / WORD + KEY_WORDS],
            .is_new = true,
            .counts_agree = true,
        };
        layout->rounds = rounds_of((const uint8_t *)words, layout);
        return true;
    }
    return false;
}

static bool is_reseeding(const uint64_t *words)
{
    return words[0] == RESEED_BYTES && words[1] <= RESEED_BYTES && words[1] % BUFFER_BYTES == 0;
}

static bool is_core(const uint64_t *words)
{
    return is_reseeding(words + KEY_WORDS + 2) && is_key(words);
}

/* Either the core or the buffer comes first. */
static bool match_old(const uint64_t *words, size_t size, struct rng_layout *layout)
{
    bool found = false;

    for (size_t gap = 0; gap <= GAP_BYTES && BUFFER_BYTES + gap + CORE_BYTES <= size; gap += WORD) {
        size_t core = is_core(words) ? 0 : BUFFER_BYTES + gap;
        const uint64_t *position = words + core / WORD + KEY_WORDS;

        if (!is_core(words + core / WORD) || !is_position(position))
            continue;
        *layout = (struct rng_layout){
            .size = BUFFER_BYTES + gap + CORE_BYTES,
            .key = core,
            .buffer = core ? 0 : CORE_BYTES + gap,
            .counter = position[0],
            .counts_agree = position[0] * BLOCK_BYTES == RESEED_BYTES - position[3],
        };
        layout->rounds = rounds_of((const uint8_t *)words, layout);
        found = true;
        if (layout->rounds || layout->counter == 0)
            break;
    }
    return found;
}

static bool match(const uint64_t *words, size_t size, struct rng_layout *layout)
{
    return match_new(words, layout) || match_old(words, size, layout);
}

/* The buffer is computed from the new key, so that the next scan still recognizes the generator. */
static void renew(void *data, size_t size)
{
    uint32_t buffer[EMPTY_INDEX];
    uint8_t *bytes = data;
    struct rng_layout layout;

    if (!match(data, size, &layout))
        abort();
    io_random(bytes + layout.key, KEY_BYTES);
    if (!layout.rounds)
        return;

    size_t skipped = layout.is_new * sizeof(buffer[0]);
    fill(bytes, &layout, layout.rounds, buffer);
    memcpy(bytes + layout.buffer + skipped, (uint8_t *)buffer + skipped, BUFFER_BYTES - skipped);
    explicit_bzero(buffer, sizeof(buffer));
}

/*
 * Whether the code near the thread's program counter has a PADDD, in any encoding. Each quarter
 * round of a vectorized ChaCha has four.
 */
static bool is_in_vector_code(struct scan *scan, const struct thread *thread)
{
    enum {
        ESCAPE = 0x0f,
        PADDD = 0xfe,
        VEX2 = 0xc5,
        VEX3 = 0xc4,
        EVEX = 0x62,
        ON_REGISTERS = 0xc0
    };
    uint8_t code[2 * CODE_REACH];

    if (!scan_read(scan, thread->program_counter - CODE_REACH, code, sizeof(code)))
        return false;
    for (size_t i = 4; i + 1 < sizeof(code); i++)
        if (code[i] == PADDD && code[i + 1] >= ON_REGISTERS &&
            (code[i - 1] == ESCAPE || code[i - 2] == VEX2 || code[i - 3] == VEX3 ||
             code[i - 4] == EVEX))
            return true;
    return false;
}

static bool has_key_on_stack(struct scan *scan, const struct thread *thread, const uint8_t *key)
{
    uint8_t stack[STACK_BYTES];
    uint64_t end = scan_mapping(scan, thread->stack_pointer).end;
    size_t size = end ? MIN(sizeof(stack), end - thread->stack_pointer) : 0;

    return scan_read(scan, thread->stack_pointer, stack, size) &&
           memmem(stack, size, key, KEY_BYTES / 2);
}

/*
 * A refill that began with the old key would end by writing the old key's output. Before 0.10 a
 * refill shows in the counts. From 0.10 on it leaves no trace until its end, but an optimized
 * refill runs vector code, and an unoptimized refill has a copy of the key on its stack. When a
 * reseed is due, the thread may also have a new seed that it has not yet stored.
 */
static bool may_be_refilling(struct scan *scan, const struct thread *thread, const uint8_t *bytes,
                             const struct rng_layout *layout)
{
    if (layout->counter == RESEED_BLOCKS || layout->counter == 0)
        return true;
    return layout->is_new &&
           (is_in_vector_code(scan, thread) || has_key_on_stack(scan, thread, bytes + layout->key));
}

static bool renew_at(struct scan *scan, const struct thread *thread, uint64_t address,
                     const uint64_t *words)
{
    struct rng_layout layout;

    if (!match(words, OLD_BYTES, &layout))
        return false;
    if (!scan_first_visit(scan, address))
        return true;

    const uint8_t *bytes = (const uint8_t *)words;
    bool whole = layout.counts_agree && (layout.rounds || layout.counter == 0);
    if (thread->busy && (!whole || may_be_refilling(scan, thread, bytes, &layout)) &&
        !scan_left_alone(scan, thread, address, bytes, layout.size)) {
        scan_retry(scan, &never_at_rest);
    } else if (whole) {
        scan_write_with(scan, address, bytes, layout.size, renew);
        scan_report(scan, &renewed);
        if (thread->busy)
            scan_keep_stopped(scan, thread);
    } else {
        scan_report(scan, &unknown_layout);
    }
    return true;
}

static void try_rc(struct scan *scan, const struct thread *thread, uint64_t address)
{
    struct {
        uint64_t strong;
        uint64_t weak;
        uint64_t value[OLD_WORDS];
    } rc = { 0 };
    size_t size = MIN(sizeof(rc), scan_mapping(scan, address).end - address);

    if (!(scan_read(scan, address, &rc, sizeof(rc)) || scan_read(scan, address, &rc, size)) ||
        rc.weak != 1 || rc.strong == 0 || rc.strong > UINT32_MAX)
        return;
    if (renew_at(scan, thread, address + sizeof(rc.strong) + sizeof(rc.weak), rc.value))
        return;
    for (size_t i = 0; i + CORE_BYTES / WORD <= OLD_WORDS; i++)
        if (is_core(rc.value + i))
            scan_report(scan, &unknown_layout);
}

static void visit(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    (void)slot;
    try_rc(scan, context, pointer);
}

/* In 0.7 the generator itself is the thread-local variable. */
static void renew_inline(struct scan *scan, struct thread *thread, const struct module *module)
{
    uint64_t words[LOCALS_MAX_BYTES / WORD + OLD_WORDS] = { 0 };
    struct range block = scan_thread_block(scan, thread, module);
    size_t count = MIN(block.end - block.start, LOCALS_MAX_BYTES) / WORD;

    if (!scan_read(scan, block.start, words, count * WORD))
        return;
    for (size_t core = 0; core + CORE_BYTES / WORD <= count; core++) {
        size_t start = core - MIN(core, (BUFFER_BYTES + GAP_BYTES) / WORD);

        if (is_core(words + core) &&
            !renew_at(scan, thread, block.start + start * WORD, words + start))
            scan_report(scan, &unknown_layout);
    }
}

static void examine(struct scan *scan, const struct module *module)
{
    enum { MARKER_BEFORE_0_9 = 1 << 0 };
    size_t count;
    struct thread *threads = scan_threads(scan, &count);

    for (struct thread *thread = threads; thread < threads + count; thread++) {
        scan_thread_locals(scan, thread, module, visit, thread);
        if (module->markers & MARKER_BEFORE_0_9)
            renew_inline(scan, thread, module);
    }
}

const struct recognizer rust_recognizer = {
    .markers = { "could not initialize thread_rng", "could not initialize ThreadRng" },
    .examine = examine,
};
