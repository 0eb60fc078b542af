/*
 * OpenBSD's arc4random, as libbsd, LibreSSL and OpenSSH carry it. glibc's own keeps no state.
 *
 * The generator reseeds when its stored pid is not the process's. Clearing that pid works even in
 * the middle of a reseed, but the linker decides where the pid lies, so the state is replaced as
 * well.
 */
#include "guest/agent/generators/chacha.h"
#include "guest/agent/generators/scan.h"

#include <string.h>
#include <sys/param.h>

#define NAME "arc4random"

static const struct finding renewed = { NAME, true, OUTCOME_RENEWED, NULL };

enum { MARKER_OPENSSH = 1 << 1 };
enum { NOTE_STATE_POINTER, NOTE_COUNTS_POINTER };

enum {
    WORD = sizeof(uint64_t),
    BUFFER_BYTES = 1024,
    MAX_UNTIL_RESEED = 2 * 1024 * 1024,
    PID_BEFORE_POINTERS = 72, /* GCC puts a flag and the mutex between the pid and the pointers */
    BSS_MAX_BYTES = 32 * 1024,
};

/* These counts and the ChaCha state each have a page of their own. */
struct counts {
    uint64_t buffered;
    uint64_t until_reseed;
};

/* Before OpenSSH 9.1 the state is in plain variables. */
struct variables {
    struct chacha chacha;
    int32_t pid;
    int32_t initialized;
};

static const int32_t no_pid = 0;

static bool is_chacha(const struct chacha *chacha)
{
    return memcmp(chacha->constant, CHACHA_CONSTANT, sizeof(chacha->constant)) == 0;
}

/* Reads the first `size` bytes of a page. Fails unless the page is all zeros after `used` bytes. */
static bool read_page(struct scan *scan, uint64_t address, void *data, size_t size, size_t used)
{
    static const uint8_t zeros[PAGE_BYTES];
    uint8_t page[PAGE_BYTES];

    if (address % PAGE_BYTES != 0 || !scan_is_data(scan, address) ||
        !scan_read(scan, address, page, sizeof(page)))
        return false;
    memcpy(data, page, size);
    return memcmp(page + used, zeros, PAGE_BYTES - used) == 0;
}

/* Any empty page looks like counts of zero, so those are accepted only if the slots are `known`. */
static bool renew_pages(struct scan *scan, uint64_t state_slot, uint64_t counts_slot, bool known)
{
    const uint64_t pid_slot = MIN(state_slot, counts_slot) - PID_BEFORE_POINTERS;
    const uint64_t state = scan_word(scan, state_slot);
    const uint64_t counts_at = scan_word(scan, counts_slot);
    const uint64_t now = 1; /* a draw of this many bytes reseeds first */
    struct counts counts;
    struct chacha chacha;

    if (!read_page(scan, state, &chacha, sizeof(chacha), sizeof(chacha) + BUFFER_BYTES) ||
        !is_chacha(&chacha) ||
        !read_page(scan, counts_at, &counts, sizeof(counts), sizeof(counts)) ||
        counts.buffered > BUFFER_BYTES || counts.until_reseed > MAX_UNTIL_RESEED ||
        (counts.until_reseed == 0 && !known))
        return false;

    /* Some builds mark both pages MADV_WIPEONFORK. The visits make wiped_pages.c skip them. */
    scan_first_visit(scan, state);
    scan_first_visit(scan, counts_at);
    scan_write_random(scan, state + offsetof(struct chacha, key), sizeof(chacha.key));
    scan_write_random(scan, state + sizeof(chacha), BUFFER_BYTES);
    scan_write(scan, counts_at + offsetof(struct counts, until_reseed), &now, sizeof(now));
    if (scan_word(scan, pid_slot) == (uint64_t)scan_own_pid(scan))
        scan_write(scan, pid_slot, &no_pid, sizeof(no_pid));
    scan_report(scan, &renewed);
    return true;
}

/* The pointers to the state and to the counts are neighbours, in either order. */
static void try_pages(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct module *module = context;

    for (uint64_t other = slot - WORD; other <= slot + WORD; other += 2 * sizeof(slot)) {
        if (pointer % PAGE_BYTES == 0 && renew_pages(scan, slot, other, false)) {
            module->notes[NOTE_STATE_POINTER] = slot - module->base;
            module->notes[NOTE_COUNTS_POINTER] = other - module->base;
        }
    }
}

static void renew_variables(struct scan *scan, const struct module *module)
{
    uint8_t bytes[BSS_MAX_BYTES];
    uint64_t start = roundup(module->bss.start, WORD);
    size_t size = module->bss.end > start ? MIN(sizeof(bytes), module->bss.end - start) : 0;
    struct variables variables;

    if (!scan_read(scan, start, bytes, size))
        return;
    for (size_t at = 0; at + sizeof(variables) <= size; at += WORD) {
        memcpy(&variables, bytes + at, sizeof(variables));
        if (is_chacha(&variables.chacha) && variables.initialized == 1 &&
            (variables.pid == no_pid || variables.pid == scan_own_pid(scan))) {
            scan_write(scan, start + at + offsetof(struct variables, pid), &no_pid, sizeof(no_pid));
            scan_report(scan, &renewed);
        }
    }
}

static void examine(struct scan *scan, const struct module *module)
{
    const uint64_t *notes = module->notes;

    if (notes[NOTE_STATE_POINTER]) {
        renew_pages(scan, module->base + notes[NOTE_STATE_POINTER],
                    module->base + notes[NOTE_COUNTS_POINTER], true);
        return;
    }
    scan_pointers(scan, module->bss, try_pages, (void *)module);
    if (module->markers & MARKER_OPENSSH)
        renew_variables(scan, module);
}

const struct recognizer arc4random_recognizer = {
    .markers = { CHACHA_CONSTANT, "Couldn't obtain random bytes" },
    .symbol = "arc4random_stir",
    .examine = examine,
};
