#include "sandbox/lifecycle.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "net/inherit.h"
#include "sandbox/capacity.h"
#include "sandbox/credentials.h"
#include "sandbox/forwards.h"
#include "sandbox/pool.h"
#include "sandbox/states.h"

#include <sys/eventfd.h>

enum { PAUSE_RETRY_MS = 60 * 1000 };

static int enter_afresh(struct supervisor *supervisor, struct sandbox *sandbox,
                        struct capture *from, struct error *err)
{
    states_remove_folder(supervisor, sandbox); /* of an earlier attempt */
    return states_enter_running(supervisor, sandbox, from, ENTER_NEW, err);
}

/*
 * Starts the sandbox from the pool, else by a restore, else from a new boot. The first two are only
 * caches, so their failure does not fail the start.
 */
static int start(struct supervisor *supervisor, struct sandbox *sandbox,
                 const struct origin *origin, struct capture *from, bool use_pool,
                 struct create_result *result, struct error *err)
{
    LOCKED(&sandbox->busy);

    if (use_pool && !sandbox_is_removed(sandbox) &&
        pool_take(supervisor->pool, origin, from, sandbox)) {
        result->pooled = states_enter_running(supervisor, sandbox, from, ENTER_NEW, err) == 0;
        if (result->pooled)
            return 0;
        log_warn("a VM from the pool failed: %s", err->message);
    }
    if (enter_afresh(supervisor, sandbox, from, err) == 0)
        return 0;
    if (err->kind != ERROR_RESEAL_FAILED && !result->origin.booted &&
        !sandbox_is_removed(sandbox)) {
        AUTO(capture_unrefp)
        struct capture *other =
            origin_capture(supervisor->artifacts, origin, from, &result->origin, err);
        if (other && enter_afresh(supervisor, sandbox, other, err) == 0)
            return 0;
    }
    states_enter_failed(supervisor, sandbox, err);
    return error_wrap(err, "start sandbox %s", sandbox->record.id);
}

static struct sandbox *sandbox_for(struct supervisor *supervisor,
                                   const struct create_request *request,
                                   const struct origin *origin, json_t *notes, struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

    sandbox_record_init(&record, &origin->spec);
    record.name = g_strdup(request->name);
    record.network =
        inherit_network(request->network, request->inherits,
                        origin->manifest ? origin->manifest->network : NULL, notes, err);
    if (!record.network)
        return NULL;
    record.ttl_ms = request->ttl_ms;
    record.retention_ms = request->retention_ms;
    record.policy = request->ephemeral ? (struct ttl_policy){ 0 } : request->policy;
    record.attempt = g_strdup(request->attempt);
    record.ephemeral = request->ephemeral;
    if (origin->manifest && origin->resumes)
        record.epoch += origin->manifest->epoch;
    return sandbox_new(&record, supervisor->config->network, NULL, err);
}

struct sandbox *lifecycle_create(struct supervisor *supervisor,
                                 const struct create_request *request, struct create_result *result,
                                 struct error *err)
{
    STORE_LOCKED(supervisor->artifacts->store);
    AUTO(origin_clear) struct origin origin = { 0 };
    AUTO(reservation_release) struct reservation boot = { 0 };

    if ((request->name && text_check_name("the name", request->name, err) < 0) ||
        credentials_check(supervisor->credentials, request->spec.credentials, err) < 0 ||
        network_check(supervisor->config->network, request->network, err) < 0 ||
        origin_resolve(supervisor->artifacts, &request->spec, &origin, err) < 0)
        return NULL;

    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = sandbox_for(supervisor, request, &origin, result->origin.notes, err);
    if (!sandbox || capacity_register(supervisor, sandbox, !origin.resumes, &boot, err) < 0)
        return NULL;

    AUTO(capture_unrefp)
    struct capture *from =
        origin_capture(supervisor->artifacts, &origin, NULL, &result->origin, err);
    reservation_release(&boot);
    if (from && start(supervisor, sandbox, &origin, from, !request->unpooled, result, err) == 0)
        return TAKE(sandbox);
    if (!from || request->ephemeral)
        lifecycle_remove(supervisor, sandbox, "it could not be started");
    return NULL;
}

/* The caller holds `row_lock`. If the daemon dies after this, the next one removes the folder. */
static void delete_row(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;

    if (supervisor->ownership && sandbox->in_cluster &&
        supervisor->ownership->remove(supervisor->ownership, sandbox, &err) < 0)
        log_warn("tell the cluster that sandbox %s is gone: %s", sandbox->record.id, err.message);
    if (catalog_delete(supervisor->artifacts->catalog, CATALOG_SANDBOXES, sandbox->record.id,
                       sandbox->row_is_durable, &err) < 0)
        log_warn("forget sandbox %s: %s", sandbox->record.id, err.message);
}

int lifecycle_remove_from_cluster(struct supervisor *supervisor, struct sandbox *sandbox,
                                  struct error *err)
{
    return supervisor->ownership
               ? supervisor->ownership->remove(supervisor->ownership, sandbox, err)
               : 0;
}

bool lifecycle_unregister(struct supervisor *supervisor, struct sandbox *sandbox, const char *why)
{
    LOCKED(&sandbox->row_lock);

    /*
     * The row goes before any client can learn that the sandbox is gone. An ephemeral sandbox's row
     * can wait for the teardown, since no daemon would bring that sandbox back.
     */
    if (!sandbox->record.ephemeral && !sandbox_is_removed(sandbox))
        delete_row(supervisor, sandbox);
    if (!sandbox_table_remove(supervisor->sandboxes, sandbox))
        return false;

    LOCKED(&sandbox->lock);
    sandbox_set_state(sandbox, SANDBOX_REMOVED);
    sandbox->record.token[0] = '\0';
    g_free(sandbox->record.reason);
    sandbox->record.reason = g_strdup(why);
    /* Also ends a capture that is waiting for the guest, and so frees `busy`. */
    if (sandbox->agent)
        agent_conn_close(sandbox->agent);
    return true;
}

static void teardown(struct supervisor *supervisor, struct sandbox *sandbox, bool await_revocation)
{
    if (sandbox->record.ephemeral) {
        LOCKED(&sandbox->row_lock);
        delete_row(supervisor, sandbox);
    }
    forwards_end(sandbox->forwards);
    vm_destroy(&sandbox->vm);
    capacity_release(sandbox);
    states_remove_folder(supervisor, sandbox);
    credentials_end(supervisor->credentials, sandbox, await_revocation);
    if (sandbox->record.manifest.hex[0])
        supervisor->artifacts->store->has_garbage = true;
    events_emit(supervisor->artifacts->events, EVENT_REMOVED, sandbox_event(sandbox));
}

void lifecycle_teardown(struct supervisor *supervisor, struct sandbox *sandbox)
{
    LOCKED(&sandbox->busy);
    teardown(supervisor, sandbox, true);
}

void lifecycle_remove(struct supervisor *supervisor, struct sandbox *sandbox, const char *why)
{
    if (lifecycle_unregister(supervisor, sandbox, why))
        lifecycle_teardown(supervisor, sandbox);
}

void lifecycle_abandon(struct supervisor *supervisor, struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    sandbox->abandoned = true;
    g_mutex_unlock(&sandbox->lock);
    eventfd_write(supervisor->alarm, 1);
}

int lifecycle_set_ttl(struct supervisor *supervisor, struct sandbox *sandbox, int64_t ttl_ms,
                      bool extend_only, struct error *err)
{
    LOCKED(&sandbox->busy);
    bool paused = sandbox_state(sandbox) == SANDBOX_PAUSED;
    int64_t expires_ms = ttl_ms && !paused ? clock_wall_ms() + ttl_ms : 0;

    if (!paused && states_require_running(supervisor, sandbox, err) < 0)
        return -1;
    g_mutex_lock(&sandbox->lock);
    if (!extend_only || (sandbox->record.expires_ms && expires_ms > sandbox->record.expires_ms)) {
        sandbox->record.ttl_ms = ttl_ms;
        sandbox->record.expires_ms = expires_ms;
        sandbox->pause_retry_ms = 0;
    }
    g_mutex_unlock(&sandbox->lock);
    return states_persist(supervisor, sandbox, paused, err);
}

int lifecycle_set_end(struct supervisor *supervisor, struct sandbox *sandbox, int64_t end_ms,
                      struct error *err)
{
    LOCKED(&sandbox->busy);
    if (states_require_running(supervisor, sandbox, err) < 0)
        return -1;
    g_mutex_lock(&sandbox->lock);
    sandbox->record.expires_ms = end_ms;
    g_mutex_unlock(&sandbox->lock);
    return states_persist(supervisor, sandbox, false, err);
}

int lifecycle_set_retention(struct supervisor *supervisor, struct sandbox *sandbox,
                            int64_t retention_ms, struct error *err)
{
    LOCKED(&sandbox->busy);
    bool paused = sandbox_state(sandbox) == SANDBOX_PAUSED;

    if (!paused && states_require_running(supervisor, sandbox, err) < 0)
        return -1;
    g_mutex_lock(&sandbox->lock);
    sandbox->record.retention_ms = retention_ms;
    g_mutex_unlock(&sandbox->lock);
    return states_persist(supervisor, sandbox, paused, err);
}

int lifecycle_set_network(struct supervisor *supervisor, struct sandbox *sandbox, json_t *changes,
                          struct error *err)
{
    LOCKED(&sandbox->busy);
    AUTO(policy_unrefp) struct policy *policy = network_prepare(sandbox->network, changes, err);

    if (!policy)
        return -1;
    network_apply(sandbox->network, policy);
    g_mutex_lock(&sandbox->lock);
    json_decref(sandbox->record.network);
    sandbox->record.network = json_incref(policy_document(policy));
    g_mutex_unlock(&sandbox->lock);
    return states_persist(supervisor, sandbox, sandbox_state(sandbox) == SANDBOX_PAUSED, err);
}

int lifecycle_explain(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (err->kind == ERROR_NOT_RUNNING) {
        LOCKED(&sandbox->busy);
        states_require_running(supervisor, sandbox, err);
    }
    return -1;
}

/* Returns why the sandbox's time is up, or NULL if it is not. */
static const char *why_expired(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    int64_t end_ms = sandbox_record_end_ms(&sandbox->record);

    if (sandbox->abandoned)
        return "its client went away";
    if (!end_ms || clock_wall_ms() < end_ms)
        return NULL;
    if (sandbox->record.state == SANDBOX_PAUSED)
        return "it was paused for longer than its retention";
    return "its time to live ran out";
}

bool lifecycle_check_expiry(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;

    /* The thread that holds `busy` will notice a death, and the reaper comes round again. */
    if (!g_mutex_trylock(&sandbox->busy))
        return false;

    bool running = states_require_running(supervisor, sandbox, &err) == 0;
    const char *expired = why_expired(sandbox);
    bool keeps = running && sandbox->record.policy.pauses;
    bool pause_is_due = expired && keeps && clock_monotonic_ms() >= sandbox->pause_retry_ms;

    if (running)
        vmm_trim_log(sandbox->vm.vmm->dir);
    if (expired && !keeps && lifecycle_unregister(supervisor, sandbox, expired))
        teardown(supervisor, sandbox, false);
    /* The user asked for the sandbox to be kept, so a pause that fails is tried again. */
    if (pause_is_due)
        sandbox->pause_retry_ms = clock_monotonic_ms() + PAUSE_RETRY_MS;
    g_mutex_unlock(&sandbox->busy);
    return pause_is_due;
}
