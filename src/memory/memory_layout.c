#include "memory/memory_layout.h"

#include "base/text.h"

enum { CANDIDATES = MEMORY_MAX_LAYERS + 1 };

/* A layer that is mostly superseded is copied, so that it can be freed. So are any too many. */
static void choose_kept(const uint64_t *live, const uint64_t *held, enum memory_sharing sharing,
                        bool *kept)
{
    int count = 0;
    int smallest = 0;

    for (int layer = 1; layer < CANDIDATES; layer++) {
        bool wasteful = 2 * live[layer] < held[layer - 1] &&
                        (sharing == MEMORY_REPLACES_BASE || live[layer] <= MEMORY_SMALL_BYTES);

        kept[layer] = sharing != MEMORY_FLAT && live[layer] > 0 && !wasteful;
        count += kept[layer];
        if (kept[layer] && (!smallest || live[layer] < live[smallest]))
            smallest = layer;
    }
    if (count == MEMORY_MAX_LAYERS)
        kept[smallest] = false;
}

static size_t count_borders(const struct memory_window *windows, size_t count)
{
    size_t borders = 0;

    for (size_t i = 1; i < count; i++)
        borders += windows[i].layer != windows[i - 1].layer;
    return borders;
}

/* Each run is a mapping, which takes time to make, and of which a process may have 65,530. */
static void limit_borders(struct memory_layout *layout)
{
    for (size_t group = 2; count_borders(layout->windows, layout->count) >= MEMORY_MAX_RUNS / 2;
         group *= 2) {
        for (size_t first = 0; first < layout->count; first += group) {
            size_t count = MIN(group, layout->count - first);

            if (count_borders(layout->windows + first, count) > 0)
                for (size_t i = first; i < first + count; i++)
                    layout->windows[i].layer = 0;
        }
    }
}

void memory_layout_choose(struct memory_layout *layout, const struct memory_layout *base,
                          const uint64_t *held, enum memory_sharing sharing)
{
    uint64_t live[CANDIDATES] = { 0 };
    bool kept[CANDIDATES] = { false };

    for (size_t i = 0; i < layout->count; i++) {
        struct memory_window *window = &layout->windows[i];

        window->layer = (int8_t)(window->set ? 0 : base->windows[i].layer + 1);
        live[window->layer] +=
            (uint64_t)__builtin_popcount(base->windows[i].used) * MEMORY_PAGE_BYTES;
    }
    choose_kept(live, held, sharing, kept);
    for (size_t i = 0; i < layout->count; i++)
        if (!kept[layout->windows[i].layer])
            layout->windows[i].layer = 0;
    limit_borders(layout);
}

static void add_window(GArray *runs, struct memory_run window)
{
    struct memory_run *last =
        runs->len ? &g_array_index(runs, struct memory_run, runs->len - 1) : NULL;

    if (last && last->layer == window.layer)
        last->size += window.size;
    else
        g_array_append_val(runs, window);
}

/* Only a whole group of empty windows counts as zeros. */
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
            add_window(runs, (struct memory_run){ offset, MIN(MEMORY_WINDOW_BYTES, size - offset),
                                                  used ? layout->windows[i].layer : MEMORY_ZEROS });
    }
}

GArray *memory_layout_runs(const struct memory_layout *layout, uint64_t size)
{
    GArray *runs = g_array_new(FALSE, FALSE, sizeof(struct memory_run));

    for (size_t group = 1; group == 1 || runs->len > MEMORY_MAX_RUNS; group *= 2)
        list_runs(layout, size, group, runs);
    return runs;
}
