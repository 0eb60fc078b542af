/*
 * BoringSSL, AWS-LC and s2n learn of a fork(2) from a page marked MADV_WIPEONFORK, which holds the
 * number 1 and nothing else. They reseed when they find it zero.
 *
 * Any other contents of such a page are state that its owner must not see cloned. They are never
 * wiped: a real fork does not do that under a running thread, which would go on with a key of
 * zeros.
 */
#include "agent/generators/process.h"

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

/* smaps walks all of a process's page tables, so it is read only when a page holds something. */
static void ask_kernel(struct scan *scan, struct lone_page *pages, size_t count)
{
    size_t size;
    const char *smaps = scan_proc_file(scan, "smaps", &size);

    for (size_t i = 0; i < count; i++)
        pages[i].on_fork = maps_is_wiped(&smaps, pages[i].address) ? PAGE_WIPED : PAGE_COPIED;
}

void wiped_pages_examine(struct scan *scan)
{
    struct lone_page *pages = ITEMS(struct lone_page, scan->process->layout.lone_pages);
    size_t count = ITEM_COUNT(struct lone_page, scan->process->layout.lone_pages);
    const uint64_t zero = 0;
    uint64_t words[PAGE_WORDS];

    for (size_t i = 0; i < count; i++) {
        /* A recognizer may have taken the page. */
        if (pages[i].on_fork == PAGE_COPIED || !scan_first_visit(scan, pages[i].address) ||
            !scan_read(scan, pages[i].address, words, sizeof(words)))
            continue;

        size_t used = used_words(words);
        if (used > 0 && pages[i].on_fork == PAGE_NOT_ASKED)
            ask_kernel(scan, pages, count);
        if (pages[i].on_fork != PAGE_WIPED)
            continue;
        if (used > 1) {
            scan_report(scan, &unknown_state);
        } else if (words[0] <= 1) {
            scan_write(scan, pages[i].address, &zero, sizeof(zero));
            scan_report(scan, &flag);
            scan_busy_thread(scan); /* which renews a seed that getrandom is returning */
        } else if (words[0] != (uint64_t)scan_own_pid(scan)) { /* a cached pid stays right */
            scan_report(scan, &unknown_flag);
        }
    }
}
