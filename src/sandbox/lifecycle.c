/* Creating, removing, adopting and tending sandboxes. Forks are in fork.c, and pauses in pause.c.
 */
#include "sandbox/lifecycle.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/capacity.h"
#include "sandbox/credentials.h"
#include "sandbox/forwards.h"
#include "sandbox/pool.h"
#include "sandbox/reseal.h"
#include "sandbox/states.h"

#include <sys/eventfd.h>

enum { PAUSE_RETRY_MS = 60 * 1000 };

static int enter_afresh(struct host *host, struct sandbox *sandbox, struct capture *from,
                        struct error *err)
{
    states_remove_folder(host, sandbox); /* of an earlier attempt */
    return states_enter_running(host, sandbox, from, ENTER_NEW, err);
}

/* From the pool, else by a restore, else by a new boot: a cache that fails is no failed start. */
static int start(struct host *host, struct sandbox *sandbox, const struct origin *origin,
                 struct capture *from, bool use_pool, struct create_result *result,
                 struct error *err)
{
    LOCKED(&sandbox->busy);

    if (use_pool && !sandbox_is_removed(sandbox) && pool_take(host->pool, origin, from, sandbox)) {
        result->pooled = states_enter_running(host, sandbox, from, ENTER_NEW, err) == 0;
        if (result->pooled)
            return 0;
        log_warn("a VM from the pool failed: %s", err->message);
    }
    if (enter_afresh(host, sandbox, from, err) == 0)
        return 0;
    if (err->kind != ERROR_RESEAL_FAILED && !result->origin.booted &&
        !sandbox_is_removed(sandbox)) {
        AUTO(capture_unrefp)
        struct capture *other = origin_capture(host, origin, from, &result->origin, err);
        if (other && enter_afresh(host, sandbox, other, err) == 0)
            return 0;
    }
    states_enter_failed(host, sandbox, err);
    return error_wrap(err, "start sandbox %s", sandbox->id);
}

struct sandbox *lifecycle_create(struct host *host, const struct create_request *request,
                                 struct create_result *result, struct error *err)
{
    STORE_LOCKED(host->store);
    AUTO(origin_clear) struct origin origin = { 0 };
    AUTO(reservation_release) struct reservation boot = { 0 };

    if ((request->name && text_check_name("the name", request->name, err) < 0) ||
        credentials_check(host->credentials, request->spec.credentials, err) < 0 ||
        network_check(host->config.network, request->network, err) < 0 ||
        origin_resolve(host, &request->spec, &origin, err) < 0)
        return NULL;

    AUTO(sandbox_unrefp) struct sandbox *sandbox = sandbox_new(&origin.spec);
    sandbox->name = g_strdup(request->name);
    sandbox->ttl_ms = request->ttl_ms;
    sandbox->retention_ms = request->retention_ms;
    sandbox->policy = request->bound ? (struct ttl_policy){ 0 } : request->policy;
    sandbox->request = g_strdup(request->request);
    sandbox->bound = request->bound;
    if (origin.resumes)
        sandbox->epoch += origin.manifest->epoch;
    if (sandbox_set_network(sandbox, host->config.network, request->network, NULL, err) < 0 ||
        capacity_admit(host, sandbox, !origin.resumes, &boot, err) < 0)
        return NULL;

    AUTO(capture_unrefp)
    struct capture *from = origin_capture(host, &origin, NULL, &result->origin, err);
    reservation_release(&boot);
    if (from && start(host, sandbox, &origin, from, !request->unpooled, result, err) == 0)
        return TAKE(sandbox);
    if (!from || request->bound)
        lifecycle_remove(host, sandbox, "it could not be started");
    return NULL;
}

/* If we die after this, the next daemon clears the folder away. */
static void delete_row(struct host *host, struct sandbox *sandbox)
{
    struct error err;

    if (host->custodian && sandbox->recorded &&
        host->custodian->forget(host->custodian, sandbox, &err) < 0)
        log_warn("tell the cluster that sandbox %s is gone: %s", sandbox->id, err.message);
    if (catalog_delete(host->catalog, CATALOG_SANDBOXES, sandbox->id, sandbox->row_is_durable,
                       &err) < 0)
        log_warn("forget sandbox %s: %s", sandbox->id, err.message);
}

bool lifecycle_unregister(struct host *host, struct sandbox *sandbox, const char *why)
{
    LOCKED(&sandbox->recording);

    /* Before any client can learn that it is gone. No daemon would bring a bound one back. */
    if (!sandbox->bound && !sandbox_is_removed(sandbox))
        delete_row(host, sandbox);
    if (!sandbox_table_remove(host->sandboxes, sandbox))
        return false;

    LOCKED(&sandbox->lock);
    sandbox->removed = true;
    sandbox->token[0] = '\0';
    g_free(sandbox->reason);
    sandbox->reason = g_strdup(why);
    /* Also ends a capture that is waiting for the guest, and so frees `busy`. */
    if (sandbox->agent)
        agent_conn_close(sandbox->agent);
    return true;
}

static void dismantle(struct host *host, struct sandbox *sandbox, bool await_revocation)
{
    bool paused = sandbox_state(sandbox) == SANDBOX_PAUSED;

    if (sandbox->bound)
        delete_row(host, sandbox);
    forwards_close(sandbox, 0);
    vm_destroy(&sandbox->vm);
    capacity_settle(sandbox);
    states_remove_folder(host, sandbox);
    credentials_end(host->credentials, sandbox, await_revocation);
    if (paused)
        host->has_garbage = true;
    events_emit(host->events, EVENT_REMOVED, sandbox_event(sandbox));
}

void lifecycle_teardown(struct host *host, struct sandbox *sandbox)
{
    LOCKED(&sandbox->busy);
    dismantle(host, sandbox, true);
}

void lifecycle_remove(struct host *host, struct sandbox *sandbox, const char *why)
{
    if (lifecycle_unregister(host, sandbox, why))
        lifecycle_teardown(host, sandbox);
}

static void set_expiry(struct sandbox *sandbox, int64_t expires_ms)
{
    LOCKED(&sandbox->lock);
    sandbox->expires_ms = expires_ms;
}

void lifecycle_abandon(struct host *host, struct sandbox *sandbox)
{
    set_expiry(sandbox, clock_wall_ms());
    eventfd_write(host->alarm, 1);
}

int lifecycle_set_ttl(struct host *host, struct sandbox *sandbox, int64_t ttl_ms, bool extend_only,
                      struct error *err)
{
    LOCKED(&sandbox->busy);
    bool paused = sandbox_state(sandbox) == SANDBOX_PAUSED && !sandbox_is_removed(sandbox);
    int64_t expires_ms = ttl_ms && !paused ? clock_wall_ms() + ttl_ms : 0;

    if (!paused && states_require_running(host, sandbox, err) < 0)
        return -1;
    g_mutex_lock(&sandbox->lock);
    if (!extend_only || (sandbox->expires_ms && expires_ms > sandbox->expires_ms)) {
        sandbox->ttl_ms = ttl_ms;
        sandbox->expires_ms = expires_ms;
    }
    g_mutex_unlock(&sandbox->lock);
    return states_persist(host, sandbox, paused, err);
}

int lifecycle_set_end(struct host *host, struct sandbox *sandbox, int64_t end_ms, struct error *err)
{
    LOCKED(&sandbox->busy);
    if (states_require_running(host, sandbox, err) < 0)
        return -1;
    set_expiry(sandbox, end_ms);
    return states_persist(host, sandbox, false, err);
}

int lifecycle_set_retention(struct host *host, struct sandbox *sandbox, int64_t retention_ms,
                            struct error *err)
{
    LOCKED(&sandbox->busy);
    bool paused = sandbox_state(sandbox) == SANDBOX_PAUSED && !sandbox_is_removed(sandbox);

    if (!paused && states_require_running(host, sandbox, err) < 0)
        return -1;
    g_mutex_lock(&sandbox->lock);
    sandbox->retention_ms = retention_ms;

    g_mutex_unlock(&sandbox->lock);
    return states_persist(host, sandbox, paused, err);
}

int lifecycle_set_network(struct host *host, struct sandbox *sandbox, json_t *changes,
                          struct error *err)
{
    LOCKED(&sandbox->busy);
    AUTO_JSON *before = network_document(sandbox->network);
    AUTO_JSON *document = json_copy(before);

    /* The changes alone are checked, since a broker that it has may have left config.ini. */
    json_object_update(document, changes);
    if (network_check(host->config.network, changes, err) < 0 ||
        network_change(sandbox->network, document, err) < 0)
        return -1;
    return states_persist(host, sandbox, sandbox_state(sandbox) == SANDBOX_PAUSED, err);
}

int lifecycle_explain(struct host *host, struct sandbox *sandbox, struct error *err)
{
    if (err->kind == ERROR_NOT_RUNNING) {
        LOCKED(&sandbox->busy);
        states_require_running(host, sandbox, err);
    }
    return -1;
}

void lifecycle_adopt(struct host *host, struct sandbox *sandbox)
{
    struct error err;
    AUTO(closep) int dir = dir_open(host->home->sandboxes, sandbox->id, &err);
    const struct vm_site site = { .dir = dir, .alarm = host->alarm };

    /* A paused one has a VMM only if a daemon died in the middle of its pause or resume. */
    if (dir >= 0 && (sandbox->bound || sandbox->state == SANDBOX_PAUSED)) {
        vmm_reap(dir);
        states_remove_folder(host, sandbox);
    }
    if (sandbox->bound)
        lifecycle_remove(host, sandbox, "the daemon that its client was attached to has ended");
    if (sandbox->bound || sandbox->state != SANDBOX_RUNNING)
        return;

    LOCKED(&sandbox->busy);
    if (dir < 0 || vm_adopt(&sandbox->vm, &site, &err) < 0 ||
        reseal_same(host, sandbox, GUEST_ADOPTED, &(struct reseal_report){ 0 }, &err) < 0 ||
        vm_connect(&sandbox->vm, sandbox->network, true, &err) < 0) {
        states_enter_failed(host, sandbox, &err);
        return;
    }
    states_publish(sandbox);
    events_emit(host->events, EVENT_ADOPTED, sandbox_event(sandbox));
}

static const char *why_expired(struct sandbox *sandbox)
{
    if (sandbox_state(sandbox) == SANDBOX_PAUSED)
        return "it was paused for longer than its retention";
    return sandbox->bound ? "its client went away" : "its time to live ran out";
}

void lifecycle_check_expiry(struct host *host, struct sandbox *sandbox)
{
    struct error err;

    /* Whoever holds the lock will notice a death, and the keeper comes round again. */
    if (!g_mutex_trylock(&sandbox->busy))
        return;
    bool running = states_require_running(host, sandbox, &err) == 0;
    int64_t end_ms = sandbox_end_ms(sandbox);
    bool expired = end_ms && clock_wall_ms() >= end_ms;
    bool pauses = expired && running && sandbox->policy.pauses;

    if (running)
        vmm_trim_log(sandbox->vm.vmm->dir);
    if (expired && !pauses && lifecycle_unregister(host, sandbox, why_expired(sandbox)))
        dismantle(host, sandbox, false);
    /* Its owner asked for it to be kept, so a pause that fails is tried again, and never a kill. */
    if (pauses)
        set_expiry(sandbox, clock_wall_ms() + PAUSE_RETRY_MS);
    g_mutex_unlock(&sandbox->busy);

    if (pauses && lifecycle_pause(host, sandbox, !sandbox->policy.drops_memory, &err) < 0)
        log_warn("%s", err.message);
}
