#include "memory/matching.h"

#include <string.h>

struct match {
    struct segment *segment;
    uint64_t bytes;
};

/* Returns the bytes that the segment has of the windows still in segment 0, and gives them
 * `number`. */
static uint64_t assign(struct memory_layout *layout, const struct window_digest *wanted,
                       struct segment *segment, int8_t number)
{
    struct window_digest has;
    uint64_t pages = 0;

    for (size_t i = 0; i < layout->count; i++) {
        if (!wanted[i].pages || layout->windows[i].segment != 0 ||
            !segment_recall(segment, i, &has) || has.pages != wanted[i].pages ||
            strcmp(has.digest.hex, wanted[i].digest.hex) != 0)
            continue;
        layout->windows[i].segment = number;
        pages += (uint64_t)__builtin_popcount(has.pages);
    }
    return pages * MEMORY_PAGE_BYTES;
}

/* A segment stays whole for as long as any part is in use, so a small part is not worth sharing. */
static bool is_worthwhile(const struct segment *segment, uint64_t bytes)
{
    return bytes > 0 && 2 * bytes >= segment_allocated_bytes(segment);
}

static int compare_matches(const void *a, const void *b)
{
    const struct match *first = a;
    const struct match *second = b;

    return (first->bytes < second->bytes) - (first->bytes > second->bytes);
}

int matching_choose(struct memory_layout *layout, const struct window_digest *wanted,
                    struct segment **segments)
{
    g_autoptr(GPtrArray) offered = segment_find_offered(layout->count);
    g_autoptr(GArray) matches = g_array_new(FALSE, FALSE, sizeof(struct match));
    int8_t count = 1;

    for (guint i = 0; i < offered->len; i++) {
        const struct match match = { offered->pdata[i],
                                     assign(layout, wanted, offered->pdata[i], 0) };

        if (is_worthwhile(match.segment, match.bytes))
            g_array_append_val(matches, match);
    }
    g_array_sort(matches, compare_matches);
    for (guint i = 0; i < matches->len && count < MEMORY_MAX_SEGMENTS; i++) {
        struct segment *segment = g_array_index(matches, struct match, i).segment;

        if (!is_worthwhile(segment, assign(layout, wanted, segment, 0)))
            continue;
        assign(layout, wanted, segment, count);
        segments[count++] = segment_ref(segment);
    }

    memory_layout_limit_borders(layout);
    for (size_t i = 0; i < layout->count; i++)
        if (layout->windows[i].segment != 0)
            layout->windows[i].used = wanted[i].pages;
    return count;
}
