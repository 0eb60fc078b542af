/*
 * Spare VMMs: processes that have been started in their jails, with no guest yet. A spare suits any
 * restore of the same machine, image and disk size, so it also serves a fork or a resume, whose
 * state the pool cannot know ahead. Any thread may call.
 *
 * As many are kept as the largest burst of restores has needed, and a spare that stays unused for
 * the pool's idle time is not replaced. On a host that goes through many images, only those that
 * recur get spares. Spares wait for an idle CPU to start on.
 */
#pragma once

#include "artifacts/artifacts.h"
#include "vm/vm.h"

struct spares;

struct spares *spares_new(struct artifacts *artifacts);
void spares_free(struct spares *spares);

/* Ends the thread that starts spares, and destroys them all. May be repeated. */
void spares_stop(struct spares *spares);

/*
 * If there is a spare for a capture of `machine`, moves it into `vm` for boot_restore, and renames
 * its folder among the sandboxes' to `folder`. `pooled` says that the pool will serve such a start
 * if it recurs, so that only a burst of them calls for spares.
 */
bool spares_take(struct spares *spares, const struct spec *spec, const struct machine *machine,
                 bool pooled, const char *folder, struct vm *vm);

/* Destroys the spares, also one that is just starting, and forgets how many were kept. */
void spares_clear(struct spares *spares);

struct spares_totals {
    int64_t ready;
    int64_t target;
    uint64_t private_bytes;
};

struct spares_totals spares_totals(struct spares *spares);
