#include "memory/matching.h"

#include <string.h>

/* Each segment is a file and some mappings, and a fork may have to copy one to make room. */
enum { SMALLEST_NEW_BYTES = 1024 * 1024 };

/* The windows of one origin that `segment` has, or all of them if that is NULL. */
struct candidate {
    int64_t origin;
    struct segment *segment;
};

static bool has_window(struct segment *segment, size_t window, const struct window_digest *wanted)
{
    struct window_digest has;

    return segment_recall(segment, window, &has) && has.pages == wanted->pages &&
           strcmp(has.digest.hex, wanted->digest.hex) == 0;
}

/* Gives `number` to the candidate's windows that are still in segment 0, and returns their bytes.
 */
static uint64_t assign(struct memory_layout *layout, const struct wanted_window *wanted,
                       struct candidate candidate, int8_t number)
{
    uint64_t pages = 0;

    for (size_t i = 0; i < layout->count; i++) {
        if (wanted[i].origin != candidate.origin || layout->windows[i].segment != 0 ||
            (candidate.segment && !has_window(candidate.segment, i, &wanted[i].content)))
            continue;
        layout->windows[i].segment = number;
        pages += (uint64_t)__builtin_popcount(wanted[i].content.pages);
    }
    return pages * MEMORY_PAGE_BYTES;
}

/* A segment stays whole for as long as any part is in use, so a small part is not worth sharing. */
static bool is_worthwhile(struct candidate candidate, uint64_t bytes)
{
    return candidate.segment ? bytes > 0 && 2 * bytes >= segment_allocated_bytes(candidate.segment)
                             : bytes >= SMALLEST_NEW_BYTES;
}

/* Returns the most bytes that one more segment could have of this origin. Sharing goes first. */
static uint64_t find_best(struct memory_layout *layout, const struct wanted_window *wanted,
                          int64_t origin, struct candidate *best)
{
    g_autoptr(GPtrArray) offered = segment_find_offered(origin, layout->count);
    uint64_t most = 0;

    for (guint i = 0; i < offered->len || (i == offered->len && !most); i++) {
        const struct candidate one = { origin, i < offered->len ? offered->pdata[i] : NULL };
        uint64_t bytes = assign(layout, wanted, one, 0);

        if (bytes > most && is_worthwhile(one, bytes)) {
            most = bytes;
            *best = one;
        }
    }
    if (best->segment)
        segment_ref(best->segment);
    return most;
}

static GArray *list_origins(const struct wanted_window *wanted, size_t count)
{
    GArray *origins = g_array_new(FALSE, FALSE, sizeof(int64_t));

    for (size_t i = 0; i < count; i++) {
        bool is_new = wanted[i].origin;

        for (guint j = 0; is_new && j < origins->len; j++)
            is_new = g_array_index(origins, int64_t, j) != wanted[i].origin;
        if (is_new)
            g_array_append_val(origins, wanted[i].origin);
    }
    return origins;
}

/* Adds the segment that takes the most bytes. Returns false if none is worthwhile. */
static bool add_best(struct matching *matching, struct memory_layout *layout,
                     const struct wanted_window *wanted, const GArray *origins)
{
    struct candidate best = { 0 };
    uint64_t most = 0;

    for (guint i = 0; i < origins->len; i++) {
        struct candidate one = { 0 };
        uint64_t bytes = find_best(layout, wanted, g_array_index(origins, int64_t, i), &one);
        struct segment *dropped = bytes > most ? best.segment : one.segment;

        if (bytes > most) {
            most = bytes;
            best = one;
        }
        g_clear_pointer(&dropped, segment_unref);
    }
    if (most == 0)
        return false;
    assign(layout, wanted, best, (int8_t)matching->count);
    matching->shared[matching->count] = best.segment;
    matching->origins[matching->count++] = best.origin;
    return true;
}

struct matching matching_choose(struct memory_layout *layout, const struct wanted_window *wanted)
{
    g_autoptr(GArray) origins = list_origins(wanted, layout->count);
    struct matching matching = { .count = 1 };

    while (matching.count < MEMORY_MAX_SEGMENTS && add_best(&matching, layout, wanted, origins))
        continue;
    memory_layout_limit_borders(layout);
    for (size_t i = 0; i < layout->count; i++)
        if (matching.shared[layout->windows[i].segment])
            layout->windows[i].used = wanted[i].content.pages;
    return matching;
}
