#include "memory/memory_layout.h"

#include "base/text.h"

enum { CANDIDATES = MEMORY_MAX_SEGMENTS + 1 };

/*
 * Chooses the base's segments to share. A mostly superseded segment is copied instead, so that it
 * can be freed. So is the smallest segment, if the new image would have too many.
 */
static void choose_kept(const uint64_t *live, const uint64_t *allocated,
                        enum memory_sharing sharing, bool *kept)
{
    int count = 0;
    int smallest = 0;

    for (int segment = 1; segment < CANDIDATES; segment++) {
        bool wasteful = 2 * live[segment] < allocated[segment - 1] &&
                        (sharing == MEMORY_REPLACES_BASE || live[segment] <= MEMORY_SMALL_BYTES);

        kept[segment] = sharing != MEMORY_FLAT && live[segment] > 0 && !wasteful;
        count += kept[segment];
        if (kept[segment] && (!smallest || live[segment] < live[smallest]))
            smallest = segment;
    }
    if (count == MEMORY_MAX_SEGMENTS)
        kept[smallest] = false;
}

static size_t count_borders(const struct memory_window *windows, size_t count)
{
    size_t borders = 0;

    for (size_t i = 1; i < count; i++)
        borders += windows[i].segment != windows[i - 1].segment;
    return borders;
}

void memory_layout_limit_borders(struct memory_layout *layout)
{
    for (size_t group = 2; count_borders(layout->windows, layout->count) >= MEMORY_MAX_RUNS / 2;
         group *= 2) {
        for (size_t first = 0; first < layout->count; first += group) {
            size_t count = MIN(group, layout->count - first);

            if (count_borders(layout->windows + first, count) > 0)
                for (size_t i = first; i < first + count; i++)
                    layout->windows[i].segment = 0;
        }
    }
}

void memory_layout_choose(struct memory_layout *layout, const struct memory_layout *base,
                          const uint64_t *allocated, enum memory_sharing sharing)
{
    uint64_t live[CANDIDATES] = { 0 };
    bool kept[CANDIDATES] = { false };

    for (size_t i = 0; i < layout->count; i++) {
        struct memory_window *window = &layout->windows[i];

        window->segment = (int8_t)(window->set ? 0 : base->windows[i].segment + 1);
        live[window->segment] +=
            (uint64_t)__builtin_popcount(base->windows[i].used) * MEMORY_PAGE_BYTES;
    }
    choose_kept(live, allocated, sharing, kept);
    for (size_t i = 0; i < layout->count; i++)
        if (!kept[layout->windows[i].segment])
            layout->windows[i].segment = 0;
    memory_layout_limit_borders(layout);
}

static void add_window(GArray *runs, struct memory_run window)
{
    struct memory_run *last =
        runs->len ? &g_array_index(runs, struct memory_run, runs->len - 1) : NULL;

    if (last && last->segment == window.segment)
        last->size += window.size;
    else
        g_array_append_val(runs, window);
}

/* Lists the runs. A larger `group` gives fewer, as only a wholly empty group counts as zeros. */
static void list_runs(const struct memory_layout *layout, uint64_t size, size_t group, GArray *runs)
{
    g_array_set_size(runs, 0);
    for (size_t first = 0; first < layout->count; first += group) {
        size_t end = MIN(first + group, layout->count);
        unsigned used = 0;

        for (size_t i = first; i < end; i++)
            used |= layout->windows[i].used;
        for (uint64_t i = first, offset = first * MEMORY_WINDOW_BYTES; i < end;
             i++, offset += MEMORY_WINDOW_BYTES)
            add_window(runs,
                       (struct memory_run){ offset, MIN(MEMORY_WINDOW_BYTES, size - offset),
                                            used ? layout->windows[i].segment : MEMORY_ZEROS });
    }
}

GArray *memory_layout_runs(const struct memory_layout *layout, uint64_t size)
{
    GArray *runs = g_array_new(FALSE, FALSE, sizeof(struct memory_run));

    for (size_t group = 1; group == 1 || runs->len > MEMORY_MAX_RUNS; group *= 2)
        list_runs(layout, size, group, runs);
    return runs;
}
