/*
 * BoringSSL, AWS-LC and s2n learn of a fork(2) from a page marked MADV_WIPEONFORK, which holds the
 * number 1 and nothing else. They reseed when they find the page zeroed.
 *
 * Any other contents of such a page are state that its owner must not see cloned. Such contents are
 * reported and never wiped: a running thread would go on with a key of zeros, which cannot happen
 * in a real fork(2).
 */
#include "guest/agent/generators/wiped_pages.h"

#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/scan_state.h"
#include "guest/agent/generators/threads.h"

#define WIPED_PAGE "a page marked MADV_WIPEONFORK"

static const struct finding flag = { "BoringSSL or AWS-LC", true, OUTCOME_RENEWED, NULL };
static const struct finding unknown_state = { WIPED_PAGE, true, OUTCOME_SHARED,
                                              "it holds state in a form that ramet does not know" };
static const struct finding unknown_flag = {
    WIPED_PAGE, true, OUTCOME_SUSPECTED, "it holds one number, in a form that ramet does not know"
};

enum { PAGE_WORDS = PAGE_BYTES / sizeof(uint64_t) };

static size_t used_words(const uint64_t *words)
{
    size_t count = PAGE_WORDS;

    while (count > 0 && words[count - 1] == 0)
        count--;
    return count;
}

static bool is_flag(const uint64_t *words)
{
    return words[0] == 1 && used_words(words) == 1;
}

/*
 * smaps walks all of a process's page tables, and every process has mappings of a few pages. So
 * smaps is read only for a single page that holds something, or for a flag among merged pages.
 */
static bool is_worth_asking(const uint64_t *words, size_t pages)
{
    for (size_t i = 0; i < pages; i++)
        if (is_flag(words + i * PAGE_WORDS))
            return true;
    return pages == 1 && used_words(words) > 0;
}

static void ask_kernel(struct scan *scan, struct small_mapping *mappings, size_t count)
{
    size_t size;
    const char *smaps = scan_proc_file(scan, "smaps", &size);

    for (struct small_mapping *one = mappings; one < mappings + count; one++)
        one->on_fork = maps_is_wiped(&smaps, one->range.start) ? PAGES_WIPED : PAGES_COPIED;
}

static void examine_page(struct scan *scan, uint64_t address, const uint64_t *words)
{
    const uint64_t zero = 0;

    if (!scan_first_visit(scan, address))
        return; /* a recognizer has dealt with this page */
    if (used_words(words) > 1) {
        scan_report(scan, &unknown_state);
    } else if (words[0] <= 1) {
        scan_write(scan, address, &zero, sizeof(zero));
        scan_report(scan, &flag);
        scan_busy_thread(scan); /* listing the threads renews a seed that getrandom is returning */
    } else if (words[0] != (uint64_t)scan_own_pid(scan)) { /* a cached pid stays right */
        scan_report(scan, &unknown_flag);
    }
}

void wiped_pages_examine(struct scan *scan)
{
    const struct writer *list = &scan->process->layout.small_mappings;
    struct small_mapping *mappings = ITEMS(struct small_mapping, *list);
    size_t count = ITEM_COUNT(struct small_mapping, *list);
    uint64_t words[SMALL_MAPPING_PAGES * PAGE_WORDS];

    for (const struct small_mapping *one = mappings; one < mappings + count; one++) {
        size_t pages = (one->range.end - one->range.start) / PAGE_BYTES;

        if (one->on_fork == PAGES_COPIED ||
            !scan_read(scan, one->range.start, words, pages * PAGE_BYTES))
            continue;
        if (one->on_fork == PAGES_NOT_ASKED && is_worth_asking(words, pages))
            ask_kernel(scan, mappings, count);
        for (size_t i = 0; i < pages && one->on_fork == PAGES_WIPED; i++)
            examine_page(scan, one->range.start + i * PAGE_BYTES, words + i * PAGE_WORDS);
    }
}
