#include "daemon/sampler.h"

#include "daemon/ticker.h"

enum { INTERVAL_MS = 1000, TICKS_PER_STORE = 10, STORED_CPU_NS = 1000 * 1000 * 1000 };

struct sampler {
    struct supervisor *supervisor;
    struct ticker *ticker;
    uint64_t ticks;
};

/* The next daemon recovers a VMM's CPU time, so an idle sandbox causes no writes. */
static bool is_worth_storing(const struct meter_totals *now, const struct meter_totals *stored)
{
    return now->vmm_pid != stored->vmm_pid || now->sent_bytes != stored->sent_bytes ||
           now->received_bytes != stored->received_bytes ||
           now->peak_memory_bytes != stored->peak_memory_bytes ||
           now->cpu_ns - stored->cpu_ns >= (now->vmm_pid ? STORED_CPU_NS : 1);
}

/*
 * Only the one column is written, so this needs no `row_lock`, which a guest can keep held. If it
 * overwrites newer totals, the next pass finds that they differ from those that it stored.
 */
static void store(struct catalog *catalog, struct sandbox *sandbox, bool is_due)
{
    const struct meter_totals now = meter_totals(sandbox->meter);
    struct error ignored; /* the next pass tries again */

    if ((!is_due && now.vmm_pid) || !is_worth_storing(&now, &sandbox->stored_totals))
        return;

    AUTO_JSON *value = meter_totals_to_json(&now);
    if (catalog_set(catalog, CATALOG_SANDBOXES, sandbox->record.id, "totals", value, &ignored) == 0)
        sandbox->stored_totals = now;
}

static void run_pass(struct sampler *sampler, bool is_last)
{
    struct supervisor *supervisor = sampler->supervisor;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);

    sampler->ticks++;
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];

        meter_tick(sandbox->meter);
        store(supervisor->artifacts->catalog, sandbox,
              is_last || (sampler->ticks + i) % TICKS_PER_STORE == 0);
    }
}

static void tick(void *sampler)
{
    run_pass(sampler, false);
}

struct sampler *sampler_start(struct supervisor *supervisor)
{
    struct sampler *sampler = g_new0(struct sampler, 1);

    sampler->supervisor = supervisor;
    sampler->ticker = ticker_start("sampler", INTERVAL_MS, tick, sampler);
    return sampler;
}

void sampler_stop(struct sampler *sampler)
{
    ticker_stop(sampler->ticker);
    run_pass(sampler, true);
    g_free(sampler);
}
