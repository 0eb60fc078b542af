/*
 * The Go runtime's generator, behind the top-level functions of math/rand and math/rand/v2. Each
 * thread's `m` has a ChaCha8 state, and a global state seeds the states of new threads.
 *
 * rand.NewChaCha8 makes the same kind of state, so only states that the runtime's own variables
 * lead to are renewed. The offsets of fields differ between versions, so the fields are found by
 * their contents, and the offsets are kept in the module's notes.
 */
#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/generators/chacha.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <string.h>
#include <sys/param.h>

#define NAME "Go's math/rand"

static const struct finding renewed = { NAME, false, OUTCOME_RENEWED, NULL };
static const struct finding never_at_rest = { NAME, false, OUTCOME_SHARED,
                                              "a thread was refilling it whenever it was stopped" };
static const struct finding unknown_layout = { NAME, false, OUTCOME_SHARED,
                                               "it has a layout that ramet does not know" };
static const struct finding too_old = { NAME, false, OUTCOME_SHARED,
                                        "before Go 1.22 its state cannot be recognized" };

enum { MARKER_CHACHA8 = 1 << 1 };
enum { NOTE_GLOBAL, NOTE_ALLM, NOTE_ALLLINK, NOTE_STATE };

enum {
    WORD = sizeof(uint64_t),
    ROUNDS = 8,
    LANES = 4,
    BUFFER_WORDS = 32,
    SEED_WORDS = 4,
    LAST_COUNTER = 12,
    G_M = 6 * WORD, /* after a g's stack, its two guards, _panic and _defer */
    M_BYTES = 4096,
    M_PROCID_WORDS = 10, /* the thread's id is among the first words */
    M_NEXT_WORDS = 80,
    MAX_THREADS = 16384,
    MAX_CANDIDATES = 64,
    /* The linker sorts variables by size, so the global state comes early. */
    GLOBALS_BYTES = 1024 * 1024,
    CHUNK_BYTES = 16 * 1024,
};

struct state {
    uint32_t buffer[CHACHA_WORDS][LANES];
    uint32_t seed[CHACHA_KEY_WORDS];
    uint32_t index;
    uint32_t count;
    uint32_t counter;
    uint32_t padding;
};

struct global {
    uint64_t lock;
    uint64_t first_seed[SEED_WORDS]; /* the runtime clears this after use */
    struct state state;
    uint64_t initialized;
};

/* Computes the buffer as Go does: four interleaved blocks, to which only the key is added back. */
static void fill(struct state *state)
{
    enum { FIRST_KEY_WORD = offsetof(struct chacha, key) / sizeof(uint32_t) };

    for (uint32_t lane = 0; lane < LANES; lane++) {
        const struct chacha input = chacha_start(state->seed, state->counter + lane);
        uint32_t words[CHACHA_WORDS];

        chacha_permute(&input, ROUNDS, words);
        for (size_t i = 0; i < CHACHA_KEY_WORDS; i++)
            words[FIRST_KEY_WORD + i] += state->seed[i];
        for (size_t i = 0; i < CHACHA_WORDS; i++)
            state->buffer[i][lane] = words[i];
    }
}

/* A refill advances the counter first, so a state that passes this check is not being refilled. */
static bool is_state(const struct state *state)
{
    if ((state->count != BUFFER_WORDS && state->count != BUFFER_WORDS - SEED_WORDS) ||
        state->index > state->count || state->counter > LAST_COUNTER)
        return false;

    struct state expected = *state;
    fill(&expected);
    return memcmp(expected.buffer, state->buffer, sizeof(state->buffer)) == 0;
}

static void renew(void *data, size_t size)
{
    struct state *state = data;

    (void)size;
    io_random(state->seed, sizeof(state->seed));
    fill(state);
}

static bool is_global(const struct global *global)
{
    static const uint64_t zeros[SEED_WORDS];

    return global->initialized == 1 && memcmp(global->first_seed, zeros, sizeof(zeros)) == 0 &&
           is_state(&global->state);
}

static uint64_t find_global(struct scan *scan, const struct module *module)
{
    struct range range = scan_section(scan, module, ".noptrbss");
    uint64_t words[(CHUNK_BYTES + sizeof(struct global)) / WORD];

    range = range.end ? range : module->bss;
    range.start = roundup(range.start, WORD);
    for (uint64_t at = range.start; at < MIN(range.end, range.start + GLOBALS_BYTES);
         at += CHUNK_BYTES) {
        size_t size = MIN(sizeof(words), range.end - at);

        if (!scan_read(scan, at, words, size))
            break;
        for (size_t i = 0; i * WORD + sizeof(struct global) <= size; i++) {
            struct global global;

            if (words[i + offsetof(struct global, initialized) / WORD] != 1)
                continue;
            memcpy(&global, words + i, sizeof(global));
            if (is_global(&global))
                return at + i * WORD;
        }
    }
    return 0;
}

/* An `m` begins with a pointer to its g0, which points back to the `m`. */
static bool is_m(struct scan *scan, uint64_t address)
{
    uint64_t g0 = scan_is_data(scan, address) ? scan_word(scan, address) : 0;

    return scan_is_data(scan, g0) && scan_word(scan, g0 + G_M) == address;
}

/*
 * Returns the length of a list of `m`, or 0 unless it ends as `allm` does: with the first thread's
 * `m`, which is a global variable.
 */
static size_t list_length(struct scan *scan, const struct module *module, uint64_t m,
                          uint64_t next_offset)
{
    for (size_t length = 1; length <= MAX_THREADS && is_m(scan, m); length++) {
        uint64_t next = scan_word(scan, m + next_offset);

        if (next == 0 || next == m)
            return next == 0 && range_contains(module->data, m) ? length : 0;
        m = next;
    }
    return 0;
}

struct search {
    const struct module *module;
    size_t longest;
    size_t candidates;
};

/* The longest list is `allm`. The list of idle threads is shorter, since sysmon is never on it. */
static void try_list(struct scan *scan, uint64_t slot, uint64_t m, void *context)
{
    struct search *search = context;
    uint64_t words[M_NEXT_WORDS];

    if (range_contains(search->module->span, m) || search->candidates == MAX_CANDIDATES ||
        !is_m(scan, m) || !scan_read(scan, m, words, sizeof(words)))
        return;
    search->candidates++;
    for (size_t i = 1; i < M_NEXT_WORDS; i++) {
        size_t length = is_m(scan, words[i]) ? list_length(scan, search->module, m, i * WORD) : 0;

        if (length > search->longest) {
            search->longest = length;
            search->module->notes[NOTE_ALLM] = slot - search->module->base;
            search->module->notes[NOTE_ALLLINK] = i * WORD;
        }
    }
}

static uint64_t find_state(struct scan *scan, uint64_t m)
{
    uint8_t bytes[M_BYTES];
    size_t size = MIN(sizeof(bytes), scan_mapping(scan, m).end - m);
    struct state state;

    if (!scan_read(scan, m, bytes, size))
        return 0;
    for (size_t at = 0; at + sizeof(state) <= size; at += WORD) {
        memcpy(&state, bytes + at, sizeof(state));
        if (is_state(&state))
            return at;
    }
    return 0;
}

/*
 * The state's offset is the smallest that is found in any `m`. An `m` whose state is being refilled
 * shows no state of its own, but may show that of the next `m` in memory.
 */
static bool find_roots(struct scan *scan, const struct module *module)
{
    struct search search = { .module = module };
    uint64_t *notes = module->notes;
    uint64_t global = find_global(scan, module);

    if (!global)
        return false;
    scan_pointers(scan, module->bss, try_list, &search);

    uint64_t m = scan_word(scan, module->base + notes[NOTE_ALLM]);
    notes[NOTE_STATE] = 0;
    for (size_t i = 0; i < search.longest; i++, m = scan_word(scan, m + notes[NOTE_ALLLINK])) {
        uint64_t at = find_state(scan, m);

        if (at && (!notes[NOTE_STATE] || at < notes[NOTE_STATE]))
            notes[NOTE_STATE] = at;
    }
    notes[NOTE_GLOBAL] = notes[NOTE_STATE] ? global - module->base : 0;
    return notes[NOTE_GLOBAL];
}

static bool renew_state(struct scan *scan, uint64_t address)
{
    struct state state;

    if (!scan_read(scan, address, &state, sizeof(state)) || !is_state(&state))
        return false;
    scan_write_with(scan, address, &state, offsetof(struct state, padding), renew);
    return true;
}

/*
 * Keeps the thread of this `m` stopped during retries. In a pid namespace the ids in an `m` differ
 * from those that the agent sees, and no thread is kept stopped.
 */
static void keep_owner_stopped(struct scan *scan, uint64_t m)
{
    uint64_t words[M_PROCID_WORDS];
    size_t count;
    const struct thread *threads = scan_threads(scan, &count);

    if (!scan_read(scan, m, words, sizeof(words)))
        return;
    for (const struct thread *thread = threads; thread < threads + count; thread++)
        if (thread->busy && (words[M_PROCID_WORDS - 2] == (uint64_t)thread->id ||
                             words[M_PROCID_WORDS - 1] == (uint64_t)thread->id))
            scan_keep_stopped(scan, thread);
}

static bool renew_all(struct scan *scan, const struct module *module, bool busy)
{
    const uint64_t *notes = module->notes;
    uint64_t global = module->base + notes[NOTE_GLOBAL];
    uint64_t m = scan_word(scan, module->base + notes[NOTE_ALLM]);
    bool whole = renew_state(scan, global + offsetof(struct global, state));

    for (size_t i = 0; i < MAX_THREADS && scan_is_data(scan, m); i++) {
        if (!renew_state(scan, m + notes[NOTE_STATE]))
            whole = false;
        else if (busy)
            keep_owner_stopped(scan, m);
        m = scan_word(scan, m + notes[NOTE_ALLLINK]);
    }
    return whole && scan_word(scan, global + offsetof(struct global, lock)) == 0;
}

static void examine(struct scan *scan, const struct module *module)
{
    if (!(module->markers & MARKER_CHACHA8)) {
        scan_report(scan, &too_old);
        return;
    }

    const struct thread *busy = scan_busy_thread(scan);
    if (!module->notes[NOTE_GLOBAL] && !find_roots(scan, module)) {
        /* The runtime may still be starting, which a retry will show. */
        if (busy && !scan_left_alone(scan, busy, module->base, "", 0))
            scan_retry(scan, &unknown_layout);
        else
            scan_report(scan, &unknown_layout);
    } else if (renew_all(scan, module, busy)) {
        scan_report(scan, &renewed);
    } else if (busy) {
        scan_retry(scan, &never_at_rest);
    } else {
        scan_report(scan, &unknown_layout);
    }
}

const struct recognizer go_recognizer = {
    .markers = { "runtime.main not on m0", "randinit missed" },
    .examine = examine,
};
