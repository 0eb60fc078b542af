#include "sandbox/lifecycle.h"

#include "agent/authority.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/tenant.h"
#include "base/text.h"
#include "net/inherit.h"
#include "sandbox/capacity.h"
#include "sandbox/change.h"
#include "sandbox/credentials.h"
#include "sandbox/folder.h"
#include "sandbox/forwards.h"
#include "sandbox/key_limits.h"
#include "sandbox/pool.h"
#include "sandbox/recording.h"
#include "sandbox/services.h"
#include "sandbox/start.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "sandbox/volume_commit.h"
#include "sandbox/volume_users.h"
#include "vm/site.h"
#include "volume/requested.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/pidfd.h>

static int enter_afresh(struct supervisor *supervisor, struct sandbox *sandbox,
                        struct capture *from, struct error *err)
{
    folder_remove(supervisor, sandbox); /* of an earlier attempt */
    return start_sandbox(supervisor, sandbox, from, ENTER_NEW, err);
}

/*
 * A pooled VM gets new mounts after it has run the programs of its image or stage; see
 * site_fill_mounts. Only the base image that ramet has built is trusted with their history.
 */
static bool suits_pool(struct store *store, const struct origin *origin)
{
    const struct spec *spec = &origin->spec;
    bool is_base = !origin->manifest && strcmp(spec->image, DEFAULT_IMAGE) == 0 &&
                   spec->machine.pmem_bytes[PMEM_IMAGE] == 0;

    return origin->resumes || is_base || !site_mounts_have_history(store, spec);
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
        suits_pool(supervisor->artifacts->store, origin) &&
        pool_take(supervisor->pool, origin, from, sandbox)) {
        if (site_fill_mounts(supervisor->artifacts->store, &origin->spec, &sandbox->vm, err) < 0)
            vm_destroy(&sandbox->vm);
        else
            result->pooled = start_sandbox(supervisor, sandbox, from, ENTER_NEW, err) == 0;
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
            origin_replace_capture(supervisor->artifacts, origin, from, &result->origin, err);
        if (other && enter_afresh(supervisor, sandbox, other, err) == 0)
            return 0;
        /* A start from damaged data is refused, and leaves no failed sandbox. */
        if (!other && from->state == CAPTURE_FAILED)
            return -1;
    }
    states_enter_failed(supervisor, sandbox, err);
    return error_wrap(err, "start sandbox %s", sandbox->record.id);
}

static void fit_to_key(const struct api_key *key, struct sandbox_record *record, json_t *notes)
{
    key_limits_fit(key, record);
    if (record->ttl_capped)
        json_array_append_new(
            notes,
            json_sprintf("it will be %s after %ld s, the longest time to live that its key allows",
                         sandbox_record_pauses(record) ? "paused" : "removed",
                         record->ttl_ms / 1000));
}

static struct sandbox *sandbox_for(struct supervisor *supervisor,
                                   const struct create_request *request, const struct api_key *key,
                                   const char *id, const struct origin *origin, json_t *notes,
                                   struct error *err)
{
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };

    sandbox_record_init(&record, &origin->spec);
    g_strlcpy(record.id, id, sizeof(record.id));
    record.tenant = g_strdup(request->tenant);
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
    fit_to_key(key, &record, notes);
    return sandbox_new(&record, supervisor->config->network, NULL, err);
}

/* Sets `*from_disk` unless the sandbox goes on from a snapshot's memory. */
static struct sandbox *create(struct supervisor *supervisor, const struct create_request *request,
                              struct create_result *result, bool *from_disk, struct error *err)
{
    STORE_SCOPE(supervisor->artifacts->store);
    AUTO(origin_clear) struct origin origin = { 0 };
    AUTO(reservation_release) struct reservation boot = { 0 };
    g_autofree char *id = text_random_hex(SANDBOX_ID_LENGTH / 2);
    struct spec_request spec = request->spec;
    AUTO(api_key_freep) struct api_key *key = NULL;

    if (api_keys_require(supervisor->artifacts, request->tenant, &key, err) < 0 ||
        key_limits_check(supervisor->config, key, &spec, request->network, err) < 0)
        return NULL;

    AUTO_JSON *mounts = spec.mounts =
        requested_resolve(supervisor->artifacts, key, request->mounts, id, err);
    if (!mounts ||
        (request->name &&
         text_check_name("the name", tenant_unqualified(request->name), err) < 0) ||
        credentials_check(supervisor->credentials, request->spec.credentials, err) < 0 ||
        network_check(supervisor->config->network, request->network, err) < 0 ||
        origin_resolve(supervisor->artifacts, &spec, &origin, err) < 0)
        return NULL;
    if (request->manifest && strcmp(request->manifest, origin.manifest_id.hex) != 0) {
        error_set(err, ERROR_CONFLICT, "'%s' is no longer the snapshot with that manifest",
                  tenant_unqualified(spec.from));
        return NULL;
    }

    AUTO(sandbox_unrefp)
    struct sandbox *sandbox =
        sandbox_for(supervisor, request, key, id, &origin, result->origin.notes, err);
    if (!sandbox || volume_users_check(supervisor, &sandbox->record, err) < 0 ||
        key_limits_claim(supervisor, key, &sandbox, 1, err) < 0 ||
        capacity_register(supervisor, sandbox, !origin.resumes, &boot, err) < 0)
        return NULL;
    recording_created(supervisor, sandbox, &origin);

    AUTO(capture_unrefp)
    struct capture *from =
        origin_begin_capture(supervisor->artifacts, &origin, &result->origin, err);
    if (!from || from->state == CAPTURE_WHOLE) /* or else damage may yet call for a boot */
        reservation_release(&boot);
    *from_disk = !origin.resumes;

    bool started =
        from && start(supervisor, sandbox, &origin, from, !request->unpooled, result, err) == 0;
    if (from)
        capture_wait(from, &(struct error){ 0 }); /* its load must not outlast the scope */
    if (started && volume_users_admit(supervisor, &sandbox->record, err) == 0) {
        result->start = origin.restarts ? json_incref(origin.manifest->build.start) : NULL;
        return TAKE(sandbox);
    }
    if (sandbox_state(sandbox) != SANDBOX_FAILED || request->ephemeral)
        lifecycle_discard(supervisor, sandbox, "it could not be started");
    return NULL;
}

/* The sandbox is listed while its services start, so someone may have worked in it and paused it.
 */
static bool was_paused(struct sandbox *sandbox)
{
    LOCKED(&sandbox->busy);
    return sandbox_state_is_paused(sandbox_state(sandbox));
}

struct sandbox *lifecycle_create(struct supervisor *supervisor,
                                 const struct create_request *request, struct create_result *result,
                                 struct error *err)
{
    int hangup_fd = request->progress ? request->progress->hangup_fd : -1;
    bool from_disk = false;
    AUTO(sandbox_unrefp)
    struct sandbox *sandbox = create(supervisor, request, result, &from_disk, err);

    if (!sandbox)
        return NULL;
    result->entrypoint_pid =
        services_start(sandbox, from_disk, hangup_fd, result->origin.notes, err);
    if (result->entrypoint_pid < 0) {
        if (was_paused(sandbox))
            error_set(err, ERROR_CONFLICT, "sandbox %s was paused while its services started",
                      sandbox->record.id);
        else
            lifecycle_remove(supervisor, sandbox, "its services could not be started");
        return NULL;
    }
    return TAKE(sandbox);
}

/* The caller holds `row_lock`. */
static int delete_record(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    return supervisor->ownership
               ? supervisor->ownership->remove(supervisor->ownership, sandbox, err)
               : 0;
}

/* The caller holds `row_lock`. If the daemon dies after this, the next one removes the folder. */
static int delete_row(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (sandbox->in_cluster && delete_record(supervisor, sandbox, err) < 0)
        log_warn("tell the cluster that sandbox %s is gone: %s", sandbox->record.id, err->message);
    if (catalog_delete(supervisor->artifacts->catalog, CATALOG_SANDBOXES, sandbox->record.id,
                       !sandbox->record.ephemeral, err) < 0)
        return error_wrap(err, "remove sandbox %s", sandbox->record.id);
    sandbox->row_is_deleted = true;
    return 0;
}

int lifecycle_remove_from_cluster(struct supervisor *supervisor, struct sandbox *sandbox,
                                  struct error *err)
{
    if (!supervisor->ownership)
        return 0;

    LOCKED(&sandbox->row_lock);
    return delete_record(supervisor, sandbox, err);
}

/*
 * The row goes before any client can learn that the sandbox is gone. An ephemeral sandbox's row can
 * wait for the teardown, since no daemon would bring that sandbox back. So can a row that a full
 * disk keeps us from deleting, if the teardown destroys all that the row names.
 */
static int unregister(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
                      struct error *err)
{
    if (sandbox_is_removed(sandbox))
        return 0;
    if (!sandbox->record.ephemeral && delete_row(supervisor, sandbox, err) < 0 &&
        sandbox_state_is_paused(sandbox_state(sandbox)) && !supervisor->ownership)
        return -1;
    if (!sandbox_table_remove(supervisor->sandboxes, sandbox))
        return 0;

    g_mutex_lock(&sandbox->lock);
    /* A thread that waits for a stopped VMM would keep `busy`. */
    if (sandbox->suspension.causes && sandbox->vmm_pid)
        pidfd_send_signal(sandbox->vmm_pidfd, SIGKILL, NULL, 0);
    sandbox_set_state(sandbox, SANDBOX_REMOVED);
    sandbox->record.token[0] = '\0';
    g_free(sandbox->record.reason);
    sandbox->record.reason = g_strdup(why);
    /* Also ends a capture that is waiting for the guest, and so frees `busy`. */
    if (sandbox->agent)
        agent_conn_close(sandbox->agent);
    g_mutex_unlock(&sandbox->lock);
    recording_removed(sandbox);
    return 1;
}

int lifecycle_unregister(struct supervisor *supervisor, struct sandbox *sandbox, const char *why,
                         struct error *err)
{
    recording_catch_up(sandbox);

    LOCKED(&sandbox->row_lock);
    return unregister(supervisor, sandbox, why, err);
}

int lifecycle_unregister_expired(struct supervisor *supervisor, struct sandbox *sandbox,
                                 const char *why, struct error *err)
{
    recording_catch_up(sandbox);

    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);
    if (!sandbox_record_has_expired(&change.record) || sandbox_is_removed(sandbox))
        return 0;
    /* A record that outlasts this node's lease would be ended again by another node. */
    if (!sandbox->record.ephemeral && delete_record(supervisor, sandbox, err) < 0)
        return error_wrap(err, "end sandbox %s", sandbox->record.id);
    return unregister(supervisor, sandbox, why, err);
}

void lifecycle_teardown(struct supervisor *supervisor, struct sandbox *sandbox)
{
    LOCKED(&sandbox->busy);
    struct error err;

    forwards_end(sandbox->forwards);
    vm_destroy(&sandbox->vm);
    capacity_release(sandbox);
    folder_remove(supervisor, sandbox);

    g_mutex_lock(&sandbox->row_lock);
    if (!sandbox->row_is_deleted && delete_row(supervisor, sandbox, &err) < 0)
        log_warn("%s", err.message);
    g_mutex_unlock(&sandbox->row_lock);

    credentials_end(supervisor->credentials, sandbox, true);
    if (sandbox->record.manifest.hex[0])
        states_drop_paused(supervisor, &sandbox->record.manifest);
    recording_close(sandbox);
    if (sandbox->announced && !sandbox->handed_over)
        events_emit(supervisor->artifacts->events, EVENT_REMOVED, sandbox_event(sandbox));
}

void lifecycle_discard(struct supervisor *supervisor, struct sandbox *sandbox, const char *why)
{
    struct error err;
    int unregistered = lifecycle_unregister(supervisor, sandbox, why, &err);

    if (unregistered < 0)
        log_warn("%s", err.message);
    if (unregistered > 0)
        lifecycle_teardown(supervisor, sandbox);
}

bool lifecycle_remove(struct supervisor *supervisor, struct sandbox *sandbox, const char *why)
{
    struct error err;

    if (volume_commit_before_end(supervisor, sandbox, false, &err) == 0) {
        lifecycle_discard(supervisor, sandbox, why);
        return true;
    }
    log_warn("sandbox %s is kept: %s", sandbox->record.id, err.message);
    volume_commit_reopen(supervisor, sandbox);

    LOCKED(&sandbox->lock);
    sandbox->abandoned = false;
    return false;
}

void lifecycle_abandon(struct supervisor *supervisor, struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    sandbox->abandoned = true;
    g_mutex_unlock(&sandbox->lock);
    eventfd_write(supervisor->alarm, 1);
}

/* A sandbox has no stored record to change until it has run. */
static int require_settable(const struct change *change, struct error *err)
{
    return sandbox_record_has_run(&change->record) ? 0
                                                   : sandbox_require_running(change->sandbox, err);
}

static int commit_end(struct change *change, struct error *err)
{
    if (require_settable(change, err) < 0 || change_commit(change, err) < 0)
        return -1;
    if (sandbox_record_has_expired(&change->record))
        return 0;
    suspend_end(change->supervisor, change->sandbox, SUSPEND_EXPIRED);

    LOCKED(&change->sandbox->lock);
    change->sandbox->retry_ms = 0;
    return 0;
}

/* Leaves `*out` NULL if the sandbox is the administrator's, or its key has been removed. */
static int find_key(struct supervisor *supervisor, const struct sandbox *sandbox,
                    struct api_key **out, struct error *err)
{
    return api_keys_require(supervisor->artifacts, sandbox->record.tenant, out, err) < 0 &&
                   err->kind != ERROR_FORBIDDEN
               ? -1
               : 0;
}

int lifecycle_set_ttl(struct supervisor *supervisor, struct sandbox *sandbox, int64_t ttl_ms,
                      bool extend_only, struct error *err)
{
    AUTO(api_key_freep) struct api_key *key = NULL;

    if (find_key(supervisor, sandbox, &key, err) < 0)
        return -1;

    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);
    struct sandbox_record *record = &change.record;
    bool stands_still = sandbox_state_is_paused(record->state) && !record->evicted;
    int64_t expires_ms = ttl_ms && !stands_still ? clock_wall_ms() + ttl_ms : 0;

    if (extend_only && (!record->expires_ms || expires_ms <= record->expires_ms))
        return require_settable(&change, err);
    record->ttl_ms = ttl_ms;
    record->expires_ms = expires_ms;
    record->ttl_capped &= extend_only;
    key_limits_fit_ttl(key, record);
    return commit_end(&change, err);
}

int lifecycle_set_end(struct supervisor *supervisor, struct sandbox *sandbox, int64_t end_ms,
                      struct error *err)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);

    if (change.from != SANDBOX_RUNNING)
        return sandbox_require_running(sandbox, err);
    change.record.expires_ms = end_ms;
    return commit_end(&change, err);
}

int lifecycle_set_retention(struct supervisor *supervisor, struct sandbox *sandbox,
                            int64_t retention_ms, struct error *err)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);

    change.record.retention_ms = retention_ms;
    return commit_end(&change, err);
}

static int change_network(struct supervisor *supervisor, struct sandbox *sandbox, json_t *changes,
                          struct error *err)
{
    AUTO(api_key_freep) struct api_key *key = NULL;

    if (find_key(supervisor, sandbox, &key, err) < 0 ||
        (key && api_key_check_names(key, key->brokers, "broker",
                                    json_object_get(changes, "brokers"), err) < 0))
        return -1;

    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);
    AUTO(policy_unrefp) struct policy *policy = network_prepare(sandbox->network, changes, err);

    if (!policy || require_settable(&change, err) < 0)
        return -1;
    json_decref(change.record.network);
    change.record.network = json_incref(policy_document(policy));
    if (change_commit(&change, err) < 0)
        return -1;
    network_apply(sandbox->network, policy);
    return 0;
}

int lifecycle_set_network(struct supervisor *supervisor, struct sandbox *sandbox, json_t *changes,
                          struct error *err)
{
    bool was_trusted = network_ends_tls(sandbox->network);

    if (change_network(supervisor, sandbox, changes, err) < 0)
        return -1;
    events_emit(supervisor->artifacts->events, EVENT_UPDATED, sandbox_event(sandbox));
    if (was_trusted || !network_adds_secrets(sandbox->network))
        return 0;

    /* A start that holds `busy` may have missed the change. Each later reseal sees it. */
    LOCKED(&sandbox->busy);
    if (sandbox_state(sandbox) == SANDBOX_RUNNING &&
        authority_give(sandbox->vm.agent, sandbox->network, wait_for_ms(ANSWER_TIMEOUT_MS), err) <
            0)
        return error_wrap(err,
                          "the network has changed, but the guest lacks the brokers' authority");
    return 0;
}

static enum restart restart_since(struct sandbox *sandbox, const struct agent_conn *agent)
{
    LOCKED(&sandbox->lock);
    return sandbox->agent != agent ? sandbox->restart : RESTART_NONE;
}

int lifecycle_explain(struct supervisor *supervisor, struct sandbox *sandbox,
                      const struct agent_conn *agent, struct error *err)
{
    if (err->kind == ERROR_TIMEOUT && suspend_check(sandbox, err) == 0 &&
        suspend_activity(sandbox).evicted)
        return sandbox_require_running(sandbox, err);
    if (err->kind != ERROR_NOT_RUNNING)
        return -1;

    LOCKED(&sandbox->busy);
    if (states_require_vm(supervisor, sandbox, err) < 0 &&
        sandbox_state(sandbox) != SANDBOX_REBOOTING)
        return -1;

    enum restart restart = restart_since(sandbox, agent);
    if (restart == RESTART_ROLLBACK)
        error_set(err, ERROR_CONFLICT, "sandbox %s was rolled back, which ended its commands",
                  sandbox->record.id);
    if (restart == RESTART_REBOOT)
        error_set(err, ERROR_CONFLICT,
                  "the guest of sandbox %s rebooted, which ended its commands; its disk is kept",
                  sandbox->record.id);
    return -1;
}
