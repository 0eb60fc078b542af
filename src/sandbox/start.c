#include "sandbox/start.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "history/commands.h"
#include "sandbox/capacity.h"
#include "sandbox/change.h"
#include "sandbox/credentials.h"
#include "sandbox/folder.h"
#include "sandbox/pool.h"
#include "sandbox/recording.h"
#include "sandbox/reseal.h"
#include "sandbox/services.h"
#include "sandbox/spares.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "vm/boot.h"

/* One attempt to make a sandbox run. */
struct start {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
    enum entry entry;
    int64_t epoch;
    const struct origin *origin; /* of a rollback */
    enum event_type event;
    bool beside;    /* the sandbox's folder has its only disk, so the VM starts in the next one */
    bool exchanged; /* the two folders have been exchanged */
    struct vm old;  /* the VM that a rollback replaces, which clients use until then; or zeroed */
    struct reseal_report report;

    int synced; /* the result of sync_folder, which runs during the reseal */
    struct error sync_error;
};

/* The connection on which an evicted sandbox's clients are still waiting, or NULL. */
static struct agent_conn *waiting_agent(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    struct error ignored;

    return sandbox->agent && !agent_conn_is_down(sandbox->agent, &ignored)
               ? agent_conn_ref(sandbox->agent)
               : NULL;
}

/* A spare VMM only saves time, so its failure does not fail the start. */
static int restore(const struct start *start, const char *folder, struct capture *from,
                   struct error *err)
{
    struct supervisor *supervisor = start->supervisor;
    struct store *store = supervisor->artifacts->store;
    const struct spec *spec = &start->sandbox->record.spec;
    struct vm *vm = &start->sandbox->vm;
    bool pooled = start->entry == ENTER_NEW && !start->sandbox->record.parent &&
                  pool_expects(supervisor->pool, spec);

    if (spares_take(supervisor->spares, spec, &from->machine, pooled, folder, vm)) {
        if (boot_restore(store, vm, folder, spec, from, supervisor->alarm, err) == 0)
            return 0;
        if (from->state == CAPTURE_FAILED)
            return -1;
        log_warn("sandbox %s did not start in a spare VMM: %s", start->sandbox->record.id,
                 err->message);
        g_clear_pointer(&vm->vmm, vmm_destroy);
        if (dir_remove(store->home->sandboxes, folder, err) < 0)
            return -1;
    }
    return boot_restore(store, vm, folder, spec, from, supervisor->alarm, err);
}

/* Puts the VM's folder on disk, so that the guest's own flushes suffice from then on. */
static void *sync_folder(void *data)
{
    struct start *start = data;
    const struct sandbox *sandbox = start->sandbox;
    struct error *err = &start->sync_error;
    int dir = sandbox->vm.vmm->dir;

    if ((start->entry == ENTER_ROLLED_BACK && folder_mark_epoch(dir, start->epoch, err) < 0) ||
        (!sandbox->record.ephemeral && layers_sync(dir, err) < 0) ||
        (!start->beside && folder_sync_name(start->supervisor, sandbox, err) < 0))
        start->synced = -1;
    return NULL;
}

static int restore_and_reseal(struct start *start, struct capture *from, struct error *err)
{
    struct supervisor *supervisor = start->supervisor;
    struct sandbox *sandbox = start->sandbox;
    bool resumes = start->entry == ENTER_RESUMED;
    g_autofree char *next = start->beside ? folder_next_name(sandbox) : NULL;

    if (sandbox_is_removed(sandbox))
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    if (resumes)
        sandbox->vm.agent = waiting_agent(sandbox);

    const struct reseal_options options = {
        .epoch = start->epoch,
        .new_identity = !resumes,
        .unfrozen = resumes && sandbox->record.paused_unfrozen,
        .evicted = resumes && suspend_activity(sandbox).evicted,
        .same_agent = resumes && sandbox->vm.agent,
    };
    if (!sandbox->vm.vmm && restore(start, next ? next : sandbox->record.id, from, err) < 0)
        return -1;

    if (sandbox_limit_disk(sandbox, err) < 0)
        return vm_explain(&sandbox->vm, err);

    /* The guest's hooks run during the reseal, and can grow as any workload can. */
    g_mutex_lock(&sandbox->lock);
    if (start->old.vmm)
        sandbox->next_vmm = &sandbox->vm.vmm->process;
    else
        states_publish_vmm(sandbox);
    g_mutex_unlock(&sandbox->lock);

    GThread *syncer =
        sandbox->record.ephemeral ? NULL : g_thread_try_new("sync", sync_folder, start, NULL);
    int result = reseal_new(supervisor, sandbox, options, &start->report, err);

    if (syncer)
        g_thread_join(syncer);
    else
        sync_folder(start);
    g_mutex_lock(&sandbox->lock);
    sandbox->next_vmm = NULL;
    g_mutex_unlock(&sandbox->lock);

    /* The VMM may have been killed just as its reseal ended. */
    if (start->old.vmm && suspend_check_unhurried(sandbox, err) < 0)
        return -1;
    return result;
}

/* Gives the VM's folder the sandbox's name, if it does not have that yet. */
static int secure_disk(struct start *start, struct error *err)
{
    if (start->synced < 0) {
        *err = start->sync_error;
        return -1;
    }
    if (!start->beside)
        return 0;
    if (folder_exchange(start->supervisor, start->sandbox, err) < 0)
        return -1;
    start->exchanged = true;
    return folder_sync_name(start->supervisor, start->sandbox, err);
}

static void edit_as_running(const struct start *start, struct sandbox_record *record)
{
    bool keeps_end = record->evicted || record->state == SANDBOX_REBOOTING || start->old.vmm;

    if (start->entry == ENTER_NEW) {
        int64_t start_us = clock_monotonic_us();
        g_autofree char *token = text_random_hex(SANDBOX_TOKEN_LENGTH / 2);

        g_strlcpy(record->token, token, sizeof(record->token));
        json_array_append_new(start->report.steps, json_pack("{s:s, s:f}", "name", "tokens", "ms",
                                                             clock_ms_since(start_us)));
    }
    if (!keeps_end)
        record->expires_ms = record->ttl_ms ? clock_wall_ms() + record->ttl_ms : 0;
    record->state = SANDBOX_RUNNING;
    record->epoch = start->epoch;
    record->manifest = (struct digest){ 0 };
    record->evicted = record->paused_unfrozen = record->paused_without_hooks = false;
    g_clear_pointer(&record->reason, g_free);
    g_strlcpy(record->generation, start->sandbox->vm.generation, sizeof(record->generation));
}

/* Other threads may be reading the old report, so it is replaced and never edited. */
static json_t *report_of(const struct start *start, const struct capture *from)
{
    return json_pack("{s:o, s:O, s:O}", "steps", json_copy(start->report.steps), "shared",
                     from->shared, "warnings", start->report.warnings);
}

static void show_report(struct sandbox *sandbox, json_t *report)
{
    LOCKED(&sandbox->lock);
    json_decref(sandbox->record.report);
    sandbox->record.report = report;
}

/* A suspension passes to the new VM, since its cause may be a lease that was lost just now. */
static void replace_old_vm(struct start *start)
{
    struct sandbox *sandbox = start->sandbox;

    g_mutex_lock(&sandbox->lock);
    states_publish_vm(sandbox);
    sandbox->needs_reseal = false;
    sandbox->restart = RESTART_ROLLBACK;
    g_clear_pointer(&sandbox->kill_reason, g_free);
    g_mutex_unlock(&sandbox->lock);

    suspend_exempt(sandbox, EXEMPT_NOT);
    vm_destroy(&start->old);
}

static int connect_and_thaw(struct start *start, struct error *err)
{
    struct sandbox *sandbox = start->sandbox;

    if (throttle_enforce(&sandbox->vm.throttle, sandbox->vm.vmm, err) < 0 ||
        vm_connect(&sandbox->vm, sandbox->network, false, err) < 0)
        return -1;
    if (start->old.vmm)
        replace_old_vm(start);
    network_set_epoch(sandbox->network, start->epoch);
    if (start->entry == ENTER_REBOOTED)
        commands_interrupt(sandbox->journal, "the guest was booted again");
    if (start->entry != ENTER_NEW)
        recording_restarted(sandbox, start->event, start->origin);
    if (reseal_thaw(start->supervisor, sandbox, &start->report, err) == 0)
        return 0;

    /* The workload may be running, so a sandbox with a past must not go back to it. */
    sandbox->needs_reseal = start->entry != ENTER_NEW;
    return sandbox->needs_reseal ? 0 : -1;
}

/*
 * Once the record says that the sandbox runs, no daemon and no other node resumes the saved state.
 * So what the workload does after the thaw is never done twice.
 */
static int record_and_thaw(struct start *start, const struct capture *from, struct error *err)
{
    struct sandbox *sandbox = start->sandbox;
    AUTO(change_end) struct change change = change_begin(start->supervisor, sandbox);
    struct error later;

    if (change.from == SANDBOX_REMOVED)
        return error_set(err, ERROR_CONFLICT, "it was removed as it started");
    edit_as_running(start, &change.record);
    json_decref(change.record.report);
    change.record.report = report_of(start, from);
    if (change_store(&change, err) < 0)
        return -1;
    if (connect_and_thaw(start, err) < 0) {
        change_end(&change);
        if (change_store_present(start->supervisor, sandbox, &later) < 0)
            log_warn("record sandbox %s: %s", sandbox->record.id, later.message);
        return -1;
    }
    json_decref(change.record.report);
    change.record.report = report_of(start, from); /* now with the thaw */
    change_store_lazily(&change);
    show_report(sandbox, json_incref(change.record.report));

    LOCKED(&sandbox->lock);
    change_apply(&change);
    states_publish_vm(sandbox);
    return 0;
}

static enum event_type event_of(const struct sandbox *sandbox, enum entry entry,
                                enum sandbox_state from)
{
    if (entry == ENTER_NEW)
        return sandbox->record.parent ? EVENT_FORKED : EVENT_CREATED;
    if (entry == ENTER_ROLLED_BACK)
        return EVENT_ROLLED_BACK;
    return from == SANDBOX_REBOOTING ? EVENT_REBOOTED : EVENT_RESUMED;
}

static void undo_start(struct start *start, const struct capture *from)
{
    struct supervisor *supervisor = start->supervisor;
    struct sandbox *sandbox = start->sandbox;
    struct error err;

    if (start->old.vmm) {
        vm_destroy(&sandbox->vm);
        sandbox->vm = start->old;
    } else {
        show_report(sandbox, report_of(start, from));
        g_mutex_lock(&sandbox->lock);
        states_withdraw_vmm(sandbox);
        g_mutex_unlock(&sandbox->lock);
        vm_destroy_keeping_agent(&sandbox->vm);
        credentials_end(supervisor->credentials, sandbox, true);
    }
    /*
     * If this fails, the next folder has the old disk. The next daemon puts that back after a
     * rollback. After a reboot the sandbox keeps the new disk, which was booted from the old one.
     */
    if (start->exchanged && folder_exchange(supervisor, sandbox, &err) < 0) {
        log_warn("sandbox %s: %s", sandbox->record.id, err.message);
        start->beside = false;
    }
}

/* Each resume adds a layer, and a forced pause cannot wait for a merge. */
static void merge_layers(struct sandbox *sandbox)
{
    struct layers layers;
    struct error err;

    if (layers_scan(&layers, sandbox->vm.vmm->dir, &err) < 0 ||
        (layers_choose_merge(&layers) >= 0 &&
         sandbox->vm.machine.ops->prepare_capture(sandbox->vm.vmm, &err) < 0))
        log_warn("sandbox %s: %s", sandbox->record.id, err.message);
}

static int enter_running(struct start start, struct capture *from, struct error *err)
{
    struct supervisor *supervisor = start.supervisor;
    struct sandbox *sandbox = start.sandbox;
    enum sandbox_state state = sandbox_state(sandbox);
    struct digest paused = sandbox->record.manifest;
    AUTO_JSON *steps = json_array();
    AUTO_JSON *warnings = json_copy(from->warnings);

    start.event = event_of(sandbox, start.entry, state);
    start.beside = state != SANDBOX_STARTING && !sandbox_state_is_paused(state);
    start.report = (struct reseal_report){ .steps = steps, .warnings = warnings };

    bool failed = restore_and_reseal(&start, from, err) < 0 || secure_disk(&start, err) < 0 ||
                  record_and_thaw(&start, from, err) < 0;
    if (failed)
        undo_start(&start, from);
    if (start.beside)
        folder_remove_next(supervisor, sandbox);
    if (failed)
        return -1;
    suspend_exempt(sandbox, EXEMPT_NOT); /* the agent learns of a suspension during the start */
    capacity_release(sandbox);
    if (paused.hex[0])
        states_drop_paused(supervisor, &paused);
    sandbox->announced = true;
    recording_announce(supervisor, sandbox, start.event);
    if (start.entry == ENTER_RESUMED)
        merge_layers(sandbox);
    if (start.entry == ENTER_REBOOTED && services_start_entrypoint(sandbox, err) < 0)
        log_warn("sandbox %s: %s", sandbox->record.id, err->message);
    return 0;
}

int start_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, struct capture *from,
                  enum entry entry, struct error *err)
{
    const struct start start = { supervisor, sandbox, entry, .epoch = sandbox->record.epoch };

    return enter_running(start, from, err);
}

int start_roll_back(struct supervisor *supervisor, struct sandbox *sandbox, struct capture *from,
                    const struct origin *origin, int64_t epoch, struct error *err)
{
    const struct start start = { supervisor, sandbox, ENTER_ROLLED_BACK,
                                 epoch,      origin,  .old = sandbox->vm };

    sandbox->vm = (struct vm){ 0 };

    int result = enter_running(start, from, err);
    credentials_end_other_epochs(supervisor->credentials, sandbox);
    return result;
}
