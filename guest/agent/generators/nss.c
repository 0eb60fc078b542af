/*
 * NSS, whose freebl library has one Hash_DRBG for the process, with a cache for small draws. NSS
 * has no check for fork(2), so the state is replaced.
 */
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

static const struct finding renewed = { "NSS", true, OUTCOME_RENEWED, NULL };
static const struct finding never_at_rest = {
    "NSS", true, OUTCOME_SHARED, "a thread was drawing from it whenever it was stopped"
};

enum { NOTE_ROOT };
enum { SEED_BYTES = 55, LAST_TYPE = 3, ADDITIONAL_BYTES = 8192 };

struct __attribute__((packed)) head {
    uint64_t lock;
    uint8_t type;
    uint8_t v_and_c[2 * SEED_BYTES];
    uint8_t reseed_counter[7];
    uint8_t cache[32];
    uint8_t cached;
};

struct tail {
    uint32_t additional;
    uint32_t is_valid;
    uint32_t is_test;
};

enum { TAIL_OFFSET = sizeof(struct head) + ADDITIONAL_BYTES + 1 };

/* A PRLock begins with a mutex, whose first word is zero while the mutex is free. */
static bool is_locked(struct scan *scan, const struct head *head)
{
    return scan_word(scan, head->lock) != 0;
}

static bool renew_context(struct scan *scan, const struct module *module, uint64_t address)
{
    struct head head;
    struct tail tail;

    if (!range_contains(module->bss, address) || !scan_read(scan, address, &head, sizeof(head)) ||
        !scan_is_data(scan, head.lock) || head.type > LAST_TYPE || head.reseed_counter[0] > 1 ||
        head.cached > sizeof(head.cache) ||
        !scan_read(scan, address + TAIL_OFFSET, &tail, sizeof(tail)) ||
        tail.additional > ADDITIONAL_BYTES || tail.is_valid != 1 || tail.is_test != 0)
        return false;

    scan_write_random(scan, address + offsetof(struct head, v_and_c), sizeof(head.v_and_c));
    scan_write_random(scan, address + offsetof(struct head, cache), sizeof(head.cache));

    /* A draw that is under way may yet fill the cache from the old state. */
    if (is_locked(scan, &head) && scan_busy_thread(scan))
        scan_retry(scan, &never_at_rest);
    else
        scan_report(scan, &renewed);
    return true;
}

static void try_root(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct module *module = context;

    if (!module->notes[NOTE_ROOT] && renew_context(scan, module, pointer))
        module->notes[NOTE_ROOT] = slot - module->base;
}

static void examine(struct scan *scan, const struct module *module)
{
    if (module->notes[NOTE_ROOT])
        renew_context(scan, module, scan_word(scan, module->base + module->notes[NOTE_ROOT]));
    else
        scan_pointers(scan, module->bss, try_root, (void *)module);
}

const struct recognizer nss_recognizer = {
    .markers = { "NSS_DISABLE_HW_AES" },
    .examine = examine,
};
