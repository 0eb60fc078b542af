/*
 * The default generator of Ruby 3 and later, behind rand, shuffle and sample, in the main Ractor.
 * It is a Mersenne Twister that keeps its seed. An automatic seed has 128 random bits, so a seed of
 * any other size was chosen on purpose.
 */
#include "agent/generators/recognizers.h"

#define NAME "Ruby's rand"

static const struct finding renewed = { NAME, false, OUTCOME_RENEWED, NULL };
static const struct finding kept = { NAME, false, OUTCOME_KEPT, NULL };
static const struct finding restless = { NAME, false, OUTCOME_SHARED,
                                         "a thread was refilling it whenever it was stopped" };

enum { NOTE_KEY };
enum { STATE_WORDS = 624, OLD_UNDEFINED = 0x34, UNDEFINED = 0x24 };

/* A key to a Ractor's local storage. It holds the main Ractor's value itself. */
struct key {
    uint64_t type;
    uint64_t value;
};

struct generator {
    uint64_t seed;
    uint32_t state[STATE_WORDS];
    uint64_t next;
    uint32_t left;
};

/* An Integer that is too large for a word. */
struct bignum {
    uint64_t flags;
    uint64_t class;
    uint64_t digits[2];
};

/* `next` is NULL until the first draw, and again after fork(2). */
static bool read_generator(struct scan *scan, uint64_t address, struct generator *generator)
{
    uint64_t state = address + offsetof(struct generator, state);

    return scan_is_data(scan, address) && scan_read(scan, address, generator, sizeof(*generator)) &&
           scan_is_data(scan, address + sizeof(*generator) - 1) &&
           generator->next - state <= sizeof(generator->state) && generator->left <= STATE_WORDS;
}

static bool is_constant(const struct scan *scan, const struct module *module, uint64_t address)
{
    return range_holds(module->span, address) && !scan_is_data(scan, address);
}

/* A type has functions to mark and to free a value. Only this key's type has both. */
static void try_key(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct module *module = context;
    struct generator generator;
    uint64_t functions[2];
    struct key key;

    if (module->notes[NOTE_KEY] || range_holds(module->span, pointer) ||
        !scan_read(scan, pointer, &key, sizeof(key)) || !range_holds(module->span, key.type) ||
        !scan_read(scan, key.type, functions, sizeof(functions)))
        return;
    if (is_constant(scan, module, functions[0]) && is_constant(scan, module, functions[1]) &&
        (key.value == UNDEFINED || key.value == OLD_UNDEFINED ||
         read_generator(scan, key.value, &generator)))
        module->notes[NOTE_KEY] = slot - module->base;
}

static bool is_automatic(struct scan *scan, uint64_t seed)
{
    enum {
        TYPE_MASK = 0x1f,
        TYPE_BIGNUM = 0x0a,
        POSITIVE = 1 << 13,
        EMBEDDED = 1 << 14,
        LENGTH_SHIFT = 15,
        LENGTH_MASK = 7 << LENGTH_SHIFT,
    };
    struct bignum bignum;

    return seed % sizeof(seed) == 0 && scan_read(scan, seed, &bignum, sizeof(bignum)) &&
           (bignum.flags & (TYPE_MASK | POSITIVE | EMBEDDED | LENGTH_MASK)) ==
               (TYPE_BIGNUM | POSITIVE | EMBEDDED | 2 << LENGTH_SHIFT) &&
           bignum.digits[1] >> 32;
}

static void examine(struct scan *scan, const struct module *module)
{
    struct generator generator;

    if (!module->notes[NOTE_KEY])
        scan_pointers(scan, module->bss, try_key, (void *)module);
    if (!module->notes[NOTE_KEY])
        return;

    uint64_t key = scan_word(scan, module->base + module->notes[NOTE_KEY]);
    uint64_t address = scan_word(scan, key + offsetof(struct key, value));
    uint64_t state = address + offsetof(struct generator, state);
    if (!read_generator(scan, address, &generator))
        return;
    if (!is_automatic(scan, generator.seed)) {
        scan_report(scan, &kept);
        return;
    }
    scan_write_random(scan, state, sizeof(generator.state));

    /* A refill begins by setting these, and may have some old words in registers. */
    if (generator.next == state || generator.left == 0)
        scan_retry(scan, &restless);
    else
        scan_report(scan, &renewed);
}

const struct recognizer ruby_recognizer = { .symbol = "rb_ractor_local_storage_ptr_newkey",
                                            .examine = examine };
