/* CPython's hook lists the unseeded generators in a table, which runtimes/table.h describes. */
#include "agent/generators/recognizers.h"
#include "runtimes/table.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { BATCH_ENTRIES = 16 };

static const struct finding renewed = { "Python's random", false, OUTCOME_RENEWED, NULL };
static const struct finding unhooked = { "Python's random", false, OUTCOME_SHARED,
                                         "it runs without ramet's hook" };

static void queue_entry(struct scan *scan, const struct table_entry *entry)
{
    for (const struct table_range *range = entry->ranges;
         range < entry->ranges + TABLE_RANGES && range->address; range++) {
        if (range->size)
            scan_write_random(scan, range->address, MIN(range->size, TABLE_RANGE_MAX_BYTES));
        else
            scan_write(scan, range->address, &range->word, sizeof(range->word));
    }
}

static bool queue_table(struct scan *scan, uint64_t address)
{
    struct table_entry entries[BATCH_ENTRIES];
    struct table table;

    if (!scan_read(scan, address, &table, sizeof(table)) || !(table.flags & TABLE_PYTHON))
        return false;
    table.renewals++;
    scan_write(scan, address + offsetof(struct table, renewals), &table.renewals,
               sizeof(table.renewals));

    uint64_t count = MIN(scan_word(scan, table.slots), TABLE_MAX_SLOTS);
    for (uint64_t first = 0; first < count; first += BATCH_ENTRIES) {
        size_t taken = MIN(count - first, BATCH_ENTRIES);

        if (!scan_read(scan, table.slots + sizeof(struct table_slots) + first * sizeof(entries[0]),
                       entries, taken * sizeof(entries[0])))
            return false;
        for (size_t i = 0; i < taken; i++)
            if (entries[i].key > TABLE_KEY_REMOVED)
                queue_entry(scan, &entries[i]);
    }
    return !(table.flags & TABLE_REFUSED);
}

static void examine(struct scan *scan, const struct module *module)
{
    size_t size;
    const char *maps = scan_proc_file(scan, "maps", &size);
    const char *path = strstr(maps, TABLE_PATH "\n");
    const char *line = path ? memrchr(maps, '\n', (size_t)(path - maps)) : NULL;

    (void)module;
    scan_report(scan, line && queue_table(scan, strtoull(line, NULL, 16)) ? &renewed : &unhooked);
}

const struct recognizer python_recognizer = { .symbol = "Py_Initialize", .examine = examine };
