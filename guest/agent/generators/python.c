/*
 * In CPython a seeded generator looks like an unseeded one, so a hook inside the process lists the
 * unseeded generators. guest/runtimes/python/table.h describes the list and how the agent finds it.
 */
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"
#include "guest/runtimes/python/table.h"

#include <sys/param.h>

enum { BATCH_ENTRIES = 16, NOTE_LOOKED = 0, NOTE_MODULE_TYPE };

struct library_findings {
    struct finding renewed, kept, failed, missed;
};

#define FINDINGS(name)                                                                             \
    {                                                                                              \
        .renewed = { name, false, OUTCOME_RENEWED, NULL },                                         \
        .kept = { name, false, OUTCOME_KEPT, NULL },                                               \
        .failed = { name, false, OUTCOME_SHARED,                                                   \
                    "ramet's hook failed its self-test, or could not list every generator" },      \
        .missed = { name, false, OUTCOME_SHARED,                                                   \
                    "a subinterpreter imported it, or it was imported before ramet's hook came" }, \
    }

static const struct library_findings findings[LIBRARY_COUNT] = {
    [LIBRARY_RANDOM] = FINDINGS("Python's random"),
    [LIBRARY_NUMPY] = FINDINGS("NumPy"),
    [LIBRARY_TORCH] = FINDINGS("PyTorch"),
};

static const struct finding unhooked = {
    "Python's generators", false, OUTCOME_SHARED,
    "this Python has no hook: it is not CPython 3.9 to 3.15, was loaded with dlopen, or started "
    "under a debugger or with the runtime hooks off"
};
static const struct finding other_build = {
    "Python's generators", false, OUTCOME_SHARED,
    "ramet's hook does not serve a free-threaded or fully static Python"
};
static const struct finding late = {
    "Python's generators", false, OUTCOME_SHARED,
    "ramet's hook came after this Python had started, and has not run yet"
};
static const struct finding drawing = { "NumPy", false, OUTCOME_SHARED,
                                        "a thread was always in the middle of a draw" };

static bool queue_entry(struct scan *scan, const struct table_entry *entry)
{
    for (const struct table_range *range = entry->ranges;
         range < entry->ranges + TABLE_RANGES && range->address; range++) {
        bool random = range->value == TABLE_RANDOM;

        if (range->size == 0 || range->size > (random ? TABLE_RANGE_MAX_BYTES : sizeof(uint64_t)) ||
            !scan_is_data(scan, range->address) ||
            !scan_is_data(scan, range->address + range->size - 1))
            return false;
        if (random)
            scan_write_random(scan, range->address, range->size);
        else
            scan_write(scan, range->address, &range->value, range->size);
    }
    return true;
}

static bool queue_entries(struct scan *scan, uint64_t slots)
{
    struct table_entry entries[BATCH_ENTRIES];
    uint64_t count = scan_word(scan, slots);

    if (count == 0 || count > TABLE_MAX_SLOTS)
        return false;
    for (uint64_t first = 0; first < count; first += BATCH_ENTRIES) {
        size_t taken = MIN(count - first, BATCH_ENTRIES);

        if (!scan_read(scan, slots + sizeof(struct table_slots) + first * sizeof(entries[0]),
                       entries, taken * sizeof(entries[0])))
            return false;
        for (const struct table_entry *entry = entries; entry < entries + taken; entry++) {
            if (entry->key <= TABLE_KEY_REMOVED)
                continue;
            if (entry->library >= LIBRARY_COUNT || !queue_entry(scan, entry))
                return false;
            scan_report(scan, &findings[entry->library].renewed);
        }
    }
    return true;
}

/* A thread inside a small generator's code has the state in registers, and would store it back. */
static void await_draws(struct scan *scan, const struct table *table)
{
    size_t count;
    const struct thread *threads = scan_threads(scan, &count);

    for (const struct thread *thread = threads; thread < threads + count; thread++) {
        struct range code = scan_mapping(scan, thread->program_counter);
        bool inside = false;

        for (size_t i = 0; i < TABLE_CODES; i++)
            inside |= range_contains(code, table->codes[i]);
        if (inside)
            scan_retry(scan, &drawing);
        else if (thread->busy)
            scan_keep_stopped(scan, thread);
    }
}

static void examine_table(struct scan *scan, uint64_t address, const struct table *table)
{
    scan_write_random(scan, address + offsetof(struct table, generation), sizeof(uint64_t));
    if (table->late)
        scan_report(scan, &late);
    if (table->slots && !queue_entries(scan, table->slots))
        scan_report(scan, &findings[LIBRARY_RANDOM].failed);
    for (size_t i = 0; i < LIBRARY_COUNT; i++) {
        if (table->marks[i] & MARK_SEEDED)
            scan_report(scan, &findings[i].kept);
        if (table->marks[i] & MARK_FAILED)
            scan_report(scan, &findings[i].failed);
        if (table->marks[i] & MARK_MISSED)
            scan_report(scan, &findings[i].missed);
    }
    if (table->codes[0])
        await_draws(scan, table);
}

static void examine_interpreter(struct scan *scan, uint64_t module_type)
{
    uint64_t type[TYPE_INIT_OFFSET / sizeof(uint64_t) + 1];
    struct table_locator locator;
    struct table table;

    /* If objects have a longer header, a field that is zero lies at TYPE_SIZE_OFFSET. */
    if (!scan_read(scan, module_type, type, sizeof(type)) ||
        type[TYPE_SIZE_OFFSET / sizeof(uint64_t)] == 0) {
        scan_report(scan, &other_build);
        return;
    }
    /*
     * The type is not ready if Python has not started, or if the program has its own copy of the
     * type. That copy is examined with the program's module.
     */
    if (!(type[TYPE_FLAGS_OFFSET / sizeof(uint64_t)] & TYPE_READY))
        return;

    uint64_t entry = type[TYPE_INIT_OFFSET / sizeof(uint64_t)];
    bool hooked = scan_read(scan, entry - sizeof(locator), &locator, sizeof(locator)) &&
                  locator.magic == TABLE_MAGIC;
    uint64_t address = hooked ? entry + (uint64_t)locator.table_offset : 0;
    if (scan_is_data(scan, address) && scan_read(scan, address, &table, sizeof(table)))
        examine_table(scan, address, &table);
    else
        scan_report(scan, &unhooked);
}

static void examine(struct scan *scan, const struct module *module)
{
    if (!module->notes[NOTE_LOOKED]) {
        uint64_t address = scan_symbol(scan, module, "PyModule_Type");

        module->notes[NOTE_LOOKED] = true;
        module->notes[NOTE_MODULE_TYPE] = address ? address - module->base : 0;
    }
    if (module->notes[NOTE_MODULE_TYPE])
        examine_interpreter(scan, module->base + module->notes[NOTE_MODULE_TYPE]);
    else
        scan_report(scan, &other_build);
}

const struct recognizer python_recognizer = {
    .markers = { "PYTHONHASHSEED must be" }, /* for a build that exports nothing */
    .symbol = "PyModule_Type",
    .examine = examine,
};
