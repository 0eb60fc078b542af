/*
 * GnuTLS 3.6 and later. Each thread has two ChaCha generators, one for nonces and one for the rest.
 * Either takes a new key before its next draw if its `fork_id` is not the library's.
 */
#include "base/scope.h"
#include "guest/agent/generators/chacha.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"

#include <string.h>

static const struct finding renewed = { "GnuTLS", true, OUTCOME_RENEWED, NULL };
static const struct finding never_at_rest = { "GnuTLS", true, OUTCOME_SHARED,
                                              "a thread was reseeding it whenever it was stopped" };

enum { RESEED_BYTES = 2 * 1024 * 1024, EARLIEST_TIME = 1 << 20, TIME_BITS = 36 };

static const uint32_t no_fork_id = UINT32_MAX;

struct generator {
    struct chacha chacha;
    uint64_t drawn_bytes;
    uint32_t fork_id;
    uint32_t padding;
    uint64_t reseed_time;
};

static bool is_generator(const struct generator *generator)
{
    return memcmp(generator->chacha.constant, CHACHA_CONSTANT, strlen(CHACHA_CONSTANT)) == 0 &&
           generator->padding == 0 && generator->reseed_time > EARLIEST_TIME &&
           generator->reseed_time >> TIME_BITS == 0;
}

/*
 * Whether a reseed is due, and so may be under way. Its end would overwrite the renewal's key and
 * `fork_id`.
 */
static bool is_due(const struct generator *generator, bool for_nonces)
{
    enum { NONCE_FACTOR = 8 };

    return generator->fork_id == no_fork_id ||
           generator->drawn_bytes > (uint64_t)RESEED_BYTES * (for_nonces ? NONCE_FACTOR : 1);
}

static void try_generators(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    const struct thread *thread = context;
    struct generator pair[2];
    bool at_rest = true;

    (void)slot;
    if (!scan_read(scan, pointer, pair, sizeof(pair)) || !is_generator(&pair[0]) ||
        !is_generator(&pair[1]) || !scan_first_visit(scan, pointer))
        return;
    for (size_t i = 0; i < COUNT_OF(pair); i++) {
        uint64_t address = pointer + i * sizeof(pair[0]);

        if (thread->busy && is_due(&pair[i], i == 0) &&
            !scan_left_alone(scan, thread, address, &pair[i], sizeof(pair[i])))
            at_rest = false;
        scan_write_random(scan, address + offsetof(struct chacha, key), sizeof(pair[i].chacha.key));
        scan_write(scan, address + offsetof(struct generator, fork_id), &no_fork_id,
                   sizeof(no_fork_id));
    }
    if (at_rest)
        scan_report(scan, &renewed);
    else
        scan_retry(scan, &never_at_rest);
}

/* Older versions point to the generators from a thread-local variable, newer from a pthread key. */
static void examine(struct scan *scan, const struct module *module)
{
    size_t count;
    struct thread *threads = scan_threads(scan, &count);

    for (struct thread *thread = threads; thread < threads + count; thread++) {
        scan_thread_locals(scan, thread, module, try_generators, thread);
        scan_thread_keys(scan, thread, try_generators, thread);
    }
}

const struct recognizer gnutls_recognizer = {
    .markers = { "GNUTLS_DEBUG_LEVEL" },
    .examine = examine,
};
