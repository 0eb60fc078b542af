#include "daemon/key_watcher.h"

#include "base/log.h"
#include "daemon/chores.h"
#include "daemon/ticker.h"
#include "sandbox/key_limits.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pause.h"
#include "sandbox/suspend.h"

#define REMOVED "its key was removed, or has lost a credential that it uses"

enum { INTERVAL_MS = 1000, HOOKS_MS = 10 * 1000 };

struct key_watcher {
    struct service *service;
    struct ticker *ticker;
    struct chores *chores;
};

struct stop {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
};

static int pause_now(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    int64_t until_ms = clock_monotonic_ms() + MIN(supervisor->config->hook_timeout_ms, HOOKS_MS);

    if (!suspend_seize(sandbox, until_ms, REMOVED))
        return 0;

    const struct activity now = suspend_activity(sandbox);
    int result = now.evicted ? pause_keep(supervisor, sandbox, REMOVED, err)
                 : now.state == SANDBOX_RUNNING
                     ? pause_forcibly(supervisor, sandbox, true, until_ms, err)
                     : 0;
    g_mutex_unlock(&sandbox->busy);
    return result;
}

static void end_stop(struct stop *stop)
{
    stop->sandbox->is_being_stopped = false;
    sandbox_unref(stop->sandbox);
    g_free(stop);
}

/* After a failure, the next pass tries again. */
static void run_stop(void *data)
{
    struct stop *stop = data;
    struct error err;

    if (pause_now(stop->supervisor, stop->sandbox, &err) < 0)
        log_warn("%s", err.message);
    end_stop(stop);
}

static void stop_sandbox(struct key_watcher *watcher, struct sandbox *sandbox)
{
    struct supervisor *supervisor = watcher->service->supervisor;

    AUTO_JSON *ports = forwards_describe(sandbox->forwards);
    for (size_t i = 0; i < json_array_size(ports); i++)
        forwards_close(sandbox->forwards, (int)json_get_int(json_array_get(ports, i), "port"));
    if (sandbox->record.ephemeral) {
        lifecycle_abandon(supervisor, sandbox);
    } else if (!atomic_exchange(&sandbox->is_being_stopped, true)) {
        struct stop *stop =
            g_memdup2(&(struct stop){ supervisor, sandbox_ref(sandbox) }, sizeof(*stop));

        if (!chores_start(watcher->chores, run_stop, stop))
            end_stop(stop);
    }
}

static GPtrArray *list_running(struct supervisor *supervisor)
{
    GPtrArray *sandboxes = sandbox_table_list(supervisor->sandboxes);

    for (guint i = sandboxes->len; i-- > 0;) {
        struct sandbox *sandbox = sandboxes->pdata[i];

        if (!sandbox->record.tenant ||
            (sandbox_state(sandbox) != SANDBOX_RUNNING && !suspend_activity(sandbox).evicted))
            g_ptr_array_remove_index_fast(sandboxes, i);
    }
    return sandboxes;
}

/* The keys are read last, so that none is missed for being newer than the listing. */
static void run_pass(struct key_watcher *watcher)
{
    struct supervisor *supervisor = watcher->service->supervisor;
    g_autoptr(GPtrArray) sandboxes = list_running(supervisor);
    g_autoptr(GHashTable) connected = key_conns_ids(&watcher->service->key_conns);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    struct error err;
    bool is_needed =
        (sandboxes->len > 0 || g_hash_table_size(connected) > 0) &&
        (!supervisor->ownership || supervisor->ownership->check(supervisor->ownership, &err) == 0);
    g_autoptr(GPtrArray) keys = is_needed ? api_keys_list(supervisor->artifacts, &err) : NULL;
    GHashTableIter each;
    void *id;

    if (!keys)
        return;
    for (guint i = 0; i < keys->len; i++) {
        struct api_key *key = keys->pdata[i];

        g_hash_table_remove(connected, key->id);
        g_hash_table_insert(by_name, (char *)key->name, key);
    }
    for (g_hash_table_iter_init(&each, connected); g_hash_table_iter_next(&each, &id, NULL);)
        key_conns_cut(&watcher->service->key_conns, id);
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        const struct api_key *key = g_hash_table_lookup(by_name, sandbox->record.tenant);

        if (key_limits_must_stop(sandbox, key))
            stop_sandbox(watcher, sandbox);
        else if (key && key_limits_apply(supervisor, sandbox, key, &err) == 0)
            sandbox->may_run_without_key = false;
        else if (key)
            log_warn("apply the limits of the key '%s' to sandbox %s: %s", key->name,
                     sandbox->record.id, err.message);
    }
}

static void cut_ended_sessions(struct service *service)
{
    g_autoptr(GHashTable) sessions = key_conns_sessions(&service->key_conns);
    GHashTableIter each;
    void *id;

    for (g_hash_table_iter_init(&each, sessions); g_hash_table_iter_next(&each, &id, NULL);)
        if (ui_sessions_has_ended(service->supervisor->artifacts, id))
            key_conns_cut(&service->key_conns, id);
}

static void tick(void *data)
{
    struct key_watcher *watcher = data;

    run_pass(watcher);
    cut_ended_sessions(watcher->service);
    chores_count(watcher->chores);
}

struct key_watcher *key_watcher_start(struct service *service)
{
    struct key_watcher *watcher = g_new0(struct key_watcher, 1);

    watcher->service = service;
    watcher->chores = chores_new();
    watcher->ticker = ticker_start("keys", INTERVAL_MS, tick, watcher);
    return watcher;
}

void key_watcher_stop(struct key_watcher *watcher)
{
    ticker_stop(watcher->ticker);
    chores_free(watcher->chores);
    g_free(watcher);
}
