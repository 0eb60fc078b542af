/*
 * $RANDOM in bash 5.1 and later. Each draw multiplies one number by a constant, modulo a prime.
 *
 * bash does not record whether RANDOM was assigned, but its table of variables counts how often
 * each name was looked up, which is once for each draw and at least once for each assignment. So a
 * shell whose count is zero was never seeded on purpose. Otherwise the recognizer undoes that many
 * draws, and checks whether bash can have made the resulting seed from its ids and the time.
 *
 * A renewal sets the count, which bash never reads, to a large random number, and the state to the
 * multiplier raised to that power. Draws keep this relation, and an assignment breaks it.
 */
#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <string.h>
#include <sys/param.h>
#include <sys/time.h>

#define NAME "bash's $RANDOM"

static const struct finding renewed = { NAME, false, OUTCOME_RENEWED, NULL };
static const struct finding kept = { NAME, false, OUTCOME_KEPT, NULL };
static const struct finding in_subshell = {
    NAME, false, OUTCOME_SHARED, "a subshell's own seed cannot be told from a deliberate one"
};
static const struct finding far_from_seed = { NAME, false, OUTCOME_SHARED,
                                              "it has been drawn too often to trace its seed" };
static const struct finding never_at_rest = { NAME, false, OUTCOME_SHARED,
                                              "the shell was drawing whenever it was stopped" };

enum {
    NOTE_SEARCHED,
    NOTE_STATE,
    NOTE_VARIABLES,
    NOTE_START_TIME,
    NOTE_PID,
    NOTE_USER,
    NOTE_SUBSHELL,
    NOTE_SEED_FUNCTION,
    NOTE_DRAW_FUNCTION,
    NOTE_COUNT,
};

static const char *const symbols[NOTE_COUNT] = {
    [NOTE_VARIABLES] = "global_variables",    [NOTE_START_TIME] = "shellstart",
    [NOTE_PID] = "dollar_dollar_pid",         [NOTE_USER] = "current_user",
    [NOTE_SUBSHELL] = "subshell_environment", [NOTE_SEED_FUNCTION] = "seedrand",
    [NOTE_DRAW_FUNCTION] = "brand",
};

enum {
    MODULUS = INT32_MAX,
    MULTIPLIER = 16807,
    INVERSE = 1407677000,
    MAX_UNDONE_DRAWS = 1 << 18,
    RENEWED_MIN_COUNT = 1 << 28,
    RENEWED_COUNTS = 1 << 30,
    /* One draw in 32,768 repeats the last value, and takes a second step that is not counted. */
    MAX_UNCOUNTED_STEPS = 1024,
    /* The microseconds fill a seed's low bits. One number in 2,048 matches the other bits. */
    MICROSECOND_BITS = 20,
    SEEDING_MAX_SECONDS = 600,
    /* Seeds below this count as deliberate, although one automatic seed in 8,192 is as small. */
    TYPED_SEED_LIMIT = 1 << 17,
    MAX_CHAIN = 64,
    DRAW_CODE_BYTES = 256,
};

struct table {
    uint64_t buckets;
    uint32_t bucket_count;
    uint32_t entry_count;
};

struct entry {
    uint64_t next;
    uint64_t name;
    uint64_t variable; /* the variable's second word points to its value */
    uint32_t hash;
    uint32_t lookups;
};

static uint32_t multiply(uint32_t a, uint32_t b)
{
    return (uint32_t)((uint64_t)a * b % MODULUS);
}

static uint32_t state_after(uint32_t steps)
{
    uint32_t state = 1;

    for (uint32_t factor = MULTIPLIER; steps; steps /= 2, factor = multiply(factor, factor))
        if (steps % 2)
            state = multiply(state, factor);
    return state;
}

/* Fills `data` with a new count of lookups, and the state that matches the count. */
static void renew(void *data, size_t size)
{
    uint32_t pair[2];

    io_random(pair, sizeof(pair[0]));
    pair[0] = RENEWED_MIN_COUNT + pair[0] % RENEWED_COUNTS;
    pair[1] = state_after(pair[0]);
    memcpy(data, pair, size);
}

/*
 * Whether the state still matches the count, as a renewal left them. The shell may have been frozen
 * between a lookup and its draw.
 */
static bool follows_renewal(uint32_t state, uint32_t lookups)
{
    uint32_t expected = state_after(lookups - 1);

    for (int i = 0; i < MAX_UNCOUNTED_STEPS && expected != state; i++)
        expected = multiply(expected, MULTIPLIER);
    return expected == state;
}

static uint32_t value_of(uint32_t state)
{
    return (state >> 16 ^ state) & INT16_MAX;
}

static uint32_t undo_draws(uint32_t state, uint32_t draws)
{
    for (uint32_t steps = 0; draws > 0 && steps < 2 * MAX_UNDONE_DRAWS; steps++) {
        uint32_t before = multiply(state, INVERSE);

        draws -= value_of(before) != value_of(state);
        state = before;
    }
    return state % MODULUS;
}

static uint32_t read_int(struct scan *scan, const struct module *module, int note)
{
    uint32_t value = 0;

    scan_read(scan, module->base + module->notes[note], &value, sizeof(value));
    return value;
}

/* Returns the address of a global variable's entry, or 0. The hash is FNV-1. */
static uint64_t look_up(struct scan *scan, const struct module *module, const char *name,
                        struct entry *entry)
{
    uint64_t address = scan_word(scan, module->base + module->notes[NOTE_VARIABLES]);
    uint32_t hash = 2166136261;
    struct table table;

    for (; *name; name++)
        hash = hash * 16777619 ^ (uint8_t)*name;

    /* In a variable context, the table comes after the name, two numbers and two pointers. */
    if (!scan_read(scan, scan_word(scan, address + 4 * sizeof(address)), &table, sizeof(table)))
        return 0;
    address = scan_word(scan, table.buckets + (hash & (table.bucket_count - 1)) * sizeof(address));
    for (int i = 0; i < MAX_CHAIN && scan_read(scan, address, entry, sizeof(*entry)); i++) {
        if (entry->hash == hash)
            return address;
        address = entry->next;
    }
    return 0;
}

/* Returns $PPID, which keeps the pid of the shell's first parent even after its end. */
static uint32_t first_parent(struct scan *scan, const struct module *module)
{
    char digits[sizeof(uint64_t) + 1] = "";
    struct entry entry;

    if (look_up(scan, module, "PPID", &entry))
        scan_read(scan, scan_word(scan, entry.variable + sizeof(uint64_t)), digits,
                  sizeof(digits) - 1);
    return (uint32_t)strtoul(digits, NULL, 10);
}

/*
 * Whether bash can have made this seed itself. It takes the XOR of the seconds, the microseconds,
 * three ids and a function's address.
 */
static bool is_automatic(struct scan *scan, const struct module *module, uint32_t residue)
{
    uint32_t known = read_int(scan, module, NOTE_PID) ^ first_parent(scan, module) ^
                     read_int(scan, module, NOTE_USER) ^
                     (uint32_t)(module->base + module->notes[NOTE_SEED_FUNCTION]);
    struct timeval start;

    if (!scan_read(scan, module->base + module->notes[NOTE_START_TIME], &start, sizeof(start)))
        return false;

    uint32_t first = (uint32_t)start.tv_sec;
    uint32_t last = first + SEEDING_MAX_SECONDS;
    for (uint64_t seed = residue; seed <= UINT32_MAX; seed += MODULUS) {
        uint32_t time = (uint32_t)seed ^ known;

        if ((time ^ first) >> MICROSECOND_BITS == 0 || (time ^ last) >> MICROSECOND_BITS == 0)
            return true;
    }
    return false;
}

/* Chooses the finding for a shell that has used RANDOM. */
static const struct finding *judge(struct scan *scan, const struct module *module, uint32_t lookups)
{
    uint32_t state = read_int(scan, module, NOTE_STATE);
    const struct thread *busy = scan_busy_thread(scan);
    uint64_t draw = module->base + module->notes[NOTE_DRAW_FUNCTION];

    /* During a draw the old state may be in a register, from which it would be stored again. */
    if (busy && range_contains((struct range){ draw - DRAW_CODE_BYTES, draw + DRAW_CODE_BYTES },
                               busy->program_counter))
        return &never_at_rest;
    if (lookups >= RENEWED_MIN_COUNT) {
        if (follows_renewal(state, lookups))
            return &renewed;
    } else if (lookups > MAX_UNDONE_DRAWS) {
        return &far_from_seed;
    } else {
        uint32_t next = undo_draws(state, lookups - 1);
        /* A plain assignment looks the name up once, and `export` or `let` twice. */
        bool typed = MIN(next, multiply(next, MULTIPLIER)) < TYPED_SEED_LIMIT;

        if (!typed && (is_automatic(scan, module, undo_draws(next, 1)) ||
                       (busy && is_automatic(scan, module, next))))
            return &renewed;
    }
    return read_int(scan, module, NOTE_SUBSHELL) ? &in_subshell : &kept;
}

static void take_notes(struct scan *scan, const struct module *module)
{
    module->notes[NOTE_SEARCHED] = true;
    for (size_t i = NOTE_VARIABLES; i < NOTE_COUNT; i++) {
        uint64_t address = scan_symbol(scan, module, symbols[i]);

        if (!address)
            return;
        module->notes[i] = address - module->base;
    }

    /* sbrand stores the state with `mov %edi, STATE(%rip)`. */
    uint64_t state = scan_operand(scan, module, "sbrand", "\x89\x3d", 0);
    module->notes[NOTE_STATE] = state ? state - module->base : 0;
}

static void examine(struct scan *scan, const struct module *module)
{
    struct entry entry = { 0 };

    if (!module->notes[NOTE_SEARCHED])
        take_notes(scan, module);

    uint64_t address = module->notes[NOTE_STATE] ? look_up(scan, module, "RANDOM", &entry) : 0;
    if (!scan_is_data(scan, address))
        return;

    const struct finding *finding = entry.lookups ? judge(scan, module, entry.lookups) : &renewed;
    if (finding == &renewed)
        scan_write_pair(scan, address + offsetof(struct entry, lookups),
                        module->base + module->notes[NOTE_STATE], 2 * sizeof(uint32_t), renew);
    if (finding == &never_at_rest)
        scan_retry(scan, finding);
    else
        scan_report(scan, finding);
}

const struct recognizer bash_recognizer = { .symbol = "sbrand", .examine = examine };
