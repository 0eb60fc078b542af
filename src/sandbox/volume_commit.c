#include "sandbox/volume_commit.h"

#include "artifacts/guest_layer.h"
#include "base/lock.h"
#include "base/log.h"
#include "sandbox/recovery.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "sandbox/volume_users.h"
#include "vm/mounts.h"
#include "volume/volumes.h"

enum {
    /* A guest that has to end gets this long to send its changes, and then to sync its disk. */
    LAST_READ_MS = 15 * 1000,
    LAST_SYNC_MS = 60 * 1000,
};

struct commit {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
    bool only_as_writer;
    bool is_last;
    bool is_urgent; /* the sandbox's own guest has only LAST_READ_MS */

    int64_t began_ms;
    const json_t *mount;
    struct draft draft;
    struct digest paused; /* the manifest that the changes were read from, if any */
};

static void commit_clear(struct commit *commit)
{
    draft_clear(&commit->draft);
}

static int check_own_guest(void *data, struct error *err)
{
    const struct commit *commit = data;

    if (commit->is_urgent && clock_monotonic_ms() >= commit->began_ms + LAST_READ_MS)
        return error_set(err, ERROR_TIMEOUT, "the guest took too long to send it");
    return suspend_check_unhurried(commit->sandbox, err);
}

/* `vm` is the sandbox's own, or one that reads its disk. */
static int read_from(struct commit *commit, struct vm *vm, struct error *err)
{
    struct sandbox *sandbox = commit->sandbox;
    struct draft *draft = &commit->draft;
    /* A crash can keep a write and lose its ctime, so no stamp holds beyond one VM. */
    g_autofree char *salt =
        g_strdup_printf("%s-%ld-%s-%d", sandbox->record.id, sandbox->record.epoch, vm->generation,
                        vm->vmm->process.pid);
    guint count = 0;
    void **stamps = draft->omitted ? g_hash_table_get_keys_as_array(draft->omitted, &count) : NULL;
    g_autoptr(GBytes) input = g_bytes_new_take(stamps, count * sizeof(*stamps));
    const struct guest_layer_request request = {
        .argv = (const char *[]){ "mount-layer", json_get_text(commit->mount, "key"), salt,
                                  commit->is_last ? "last" : "more", NULL },
        .input = input,
        .check = vm == &sandbox->vm ? check_own_guest : NULL,
        .data = commit,
    };
    AUTO(blob_close) struct blob changes = BLOB_NONE;

    if (guest_layer_receive(vm->agent, &request, &draft->budget, &changes, err) < 0)
        return -1;
    draft->budget.bytes = 0; /* The same bytes are counted again. */
    return layer_read(&changes, &draft->budget, &draft->layer, err);
}

/* The caller holds `busy`. */
static int read_running(struct commit *commit, struct error *err)
{
    struct vm *vm = &commit->sandbox->vm;
    struct error later;

    commit->began_ms = clock_monotonic_ms();
    commit->sandbox->ending |= commit->is_last;
    states_relax_disk(commit->sandbox);

    int result = read_from(commit, vm, err);
    if (!suspend_is_stopped(commit->sandbox) &&
        throttle_enforce(&vm->throttle, vm->vmm, &later) < 0)
        log_warn("sandbox %s: %s", commit->sandbox->record.id, later.message);
    return result;
}

/* A guest has written the disk, so only a guest's kernel may mount it. */
static int read_in_own_vm(struct commit *commit, struct vm *vm, struct error *err)
{
    const struct spec *spec = &commit->sandbox->record.spec;

    if (boot_mount(commit->supervisor->artifacts->store, spec, NULL, vm, err) < 0)
        return -1;
    if (read_from(commit, vm, err) < 0)
        return vm_explain(vm, err);
    return 0;
}

/* The caller holds `busy`. */
static int read_paused(struct commit *commit, struct error *err)
{
    AUTO(disk_reader_freep)
    struct disk_reader *reader =
        recovery_open_paused_locked(commit->supervisor, commit->sandbox, err);

    commit->paused = commit->sandbox->record.manifest;
    return reader ? read_in_own_vm(commit, &reader->booted->vm, err) : -1;
}

/* Returns 1, or 0 if there is nothing that the volume with this row lacks. */
static int read_changes(struct commit *commit, const json_t *row, struct error *err)
{
    struct sandbox *sandbox = commit->sandbox;
    g_autoptr(GMutexLocker) busy = g_mutex_locker_new(&sandbox->busy);

    if (states_require_guest(commit->supervisor, sandbox, err) == 0)
        return read_running(commit, err) < 0 ? -1 : 1;
    if (sandbox_state(sandbox) == SANDBOX_PAUSED) {
        if (g_strcmp0(json_get_text(row, "saved_from"), sandbox->record.manifest.hex) == 0)
            return 0;
        return read_paused(commit, err) < 0 ? -1 : 1;
    }
    if (sandbox_state(sandbox) != SANDBOX_FAILED)
        return -1;
    g_clear_pointer(&busy, g_mutex_locker_free);

    AUTO(disk_reader_freep)
    struct disk_reader *reader = recovery_open_reader(commit->supervisor, sandbox, err);
    return reader && read_in_own_vm(commit, &reader->booted->vm, err) == 0 ? 1 : -1;
}

static int check_row(const struct commit *commit, const json_t *row, struct error *err)
{
    if (!json_equal(json_object_get(row, "serial"), json_object_get(commit->mount, "serial")))
        return error_set(err, ERROR_CONFLICT, "the sandbox has an earlier volume of that name");
    return volume_users_refuse_writer(commit->supervisor, row, commit->sandbox->record.id, err);
}

static int store_changes(json_t *row, void *data, struct error *err)
{
    struct commit *commit = data;

    if (check_row(commit, row, err) < 0 ||
        volumes_apply(row, &commit->draft, json_get_text(commit->mount, "digest"), err) < 0)
        return -1;
    json_object_set_new(row, "saved_from", json_text(digest_text_or_null(&commit->paused)));
    return 1;
}

static bool is_writer(const struct commit *commit, const json_t *row)
{
    return g_strcmp0(json_get_text(row, "writer"), commit->sandbox->record.id) == 0;
}

static int read_and_store(struct commit *commit, const char *name, struct error *err)
{
    struct artifacts *artifacts = commit->supervisor->artifacts;
    AUTO_JSON *row = volumes_find(artifacts, name, err);
    const char *digest = json_get_text(row, "digest");

    if (!row)
        return commit->only_as_writer && err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (commit->only_as_writer && !is_writer(commit, row))
        return 0;
    if (check_row(commit, row, err) < 0 ||
        draft_begin(&commit->draft, artifacts->store, -1, err) < 0)
        return -1;
    /* Nothing else changes a volume that has a writer, so it still has these files afterwards. */
    if (is_writer(commit, row) && g_strcmp0(digest, json_get_text(commit->mount, "digest")) != 0 &&
        draft_omit_files_of(&commit->draft, digest, err) < 0)
        return -1;

    int found = read_changes(commit, row, err);
    AUTO_JSON *changed =
        found > 0 ? volumes_change(artifacts, name, store_changes, commit, err) : NULL;
    return found == 0 || changed ? 0 : -1;
}

/* Of two commits at once, the one that has read later must also be stored later. */
static int commit_mount(struct commit how, const json_t *mount, struct error *err)
{
    struct sandbox *sandbox = how.sandbox;
    const char *name = json_get_text(mount, "volume");

    STORE_SCOPE(how.supervisor->artifacts->store);
    LOCKED(&sandbox->committing);
    AUTO(commit_clear) struct commit commit = how;
    commit.mount = mount;
    commit.draft = DRAFT_NONE;

    if (read_and_store(&commit, name, err) == 0 ||
        (how.only_as_writer && sandbox_is_removed(sandbox)))
        return 0;
    return error_wrap(err, "store what sandbox %s has written to the volume '%s'",
                      sandbox->record.id, name);
}

static bool is_written(const struct sandbox *sandbox, const json_t *mount)
{
    return mount_is_writable(mount) && mount_is_held_by(mount, sandbox->record.id);
}

bool volume_commit_is_needed(const struct sandbox *sandbox)
{
    for (size_t i = 0; i < json_array_size(sandbox->record.spec.mounts); i++)
        if (is_written(sandbox, json_array_get(sandbox->record.spec.mounts, i)))
            return true;
    return false;
}

/* A sandbox from a snapshot may have that snapshot's view beside the volume that it asked for. */
int volume_commit(struct supervisor *supervisor, struct sandbox *sandbox, const char *volume,
                  struct error *err)
{
    const json_t *chosen = NULL;
    const json_t *mount;
    size_t i;

    json_array_foreach (sandbox->record.spec.mounts, i, mount)
        if (g_strcmp0(json_get_text(mount, "volume"), volume) == 0 &&
            !(chosen && mount_is_held_by(chosen, sandbox->record.id)))
            chosen = mount;
    if (!chosen || !mount_is_writable(chosen))
        return error_set(err, ERROR_INVALID, "sandbox %s cannot write to a volume named '%.100s'",
                         sandbox->record.id, volume);
    return commit_mount((struct commit){ .supervisor = supervisor, .sandbox = sandbox }, chosen,
                        err);
}

static bool has_run(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox_record_has_run(&sandbox->record) && sandbox->record.state != SANDBOX_REMOVED;
}

/* Commits the writer's volume with this name, or all if `volume` is NULL. */
static int commit_written(struct commit how, const char *volume, struct error *err)
{
    struct sandbox *sandbox = how.sandbox;
    const json_t *mount;
    size_t i;

    if (!volume_commit_is_needed(sandbox) || !has_run(sandbox))
        return 0;
    if (sandbox_state(sandbox) == SANDBOX_REBOOTING && suspend_await(sandbox, -1, err) < 0 &&
        sandbox_state(sandbox) == SANDBOX_REBOOTING)
        return -1;
    /* A daemon may have died between the start and the claim. */
    if (volume_users_admit(how.supervisor, &sandbox->record, err) < 0)
        return sandbox_is_removed(sandbox) ? 0 : -1;
    how.only_as_writer = true;
    json_array_foreach (sandbox->record.spec.mounts, i, mount)
        if (is_written(sandbox, mount) &&
            (!volume || g_strcmp0(json_get_text(mount, "volume"), volume) == 0) &&
            commit_mount(how, mount, err) < 0)
            return -1;
    return 0;
}

int volume_commit_as_writer(struct supervisor *supervisor, struct sandbox *sandbox,
                            const char *volume, struct error *err)
{
    return commit_written((struct commit){ .supervisor = supervisor, .sandbox = sandbox }, volume,
                          err);
}

int volume_commit_last(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    return commit_written((struct commit){ supervisor, sandbox, .is_last = true }, NULL, err);
}

/* The reseal begins with a hello, which thaws the disk. If it cannot run now, the reaper does it.
 */
void volume_commit_reopen(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error ignored;

    if (!volume_commit_is_needed(sandbox))
        return;

    LOCKED(&sandbox->busy);
    if (sandbox->ending && sandbox_state(sandbox) == SANDBOX_RUNNING) {
        sandbox->needs_reseal = true;
        states_require_guest(supervisor, sandbox, &ignored);
    }
    sandbox->ending = false;
}

static bool has_expired(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox_record_has_expired(&sandbox->record);
}

static void seize(struct sandbox *sandbox, int64_t deadline_ms)
{
    while (!suspend_seize(sandbox, deadline_ms, "it has to end"))
        continue;
}

/* Leaves a running sandbox as failed, with all on its disk that the guest could sync in time. */
static void sync_and_kill(struct supervisor *supervisor, struct sandbox *sandbox,
                          const struct error *why)
{
    AUTO(reply_clear) struct reply scan = { 0 };
    struct greeting greeting;
    struct error err;

    seize(sandbox, clock_monotonic_ms());
    if (states_require_vm(supervisor, sandbox, &err) == 0) {
        suspend_exempt(sandbox, EXEMPT_FOR_FREEZE);
        states_relax_disk(sandbox);
        /* After a freeze, the agent obeys nothing but a hello. */
        if (sandbox->needs_reseal)
            agent_conn_hello(sandbox->vm.agent, GUEST_SAME, wait_for_ms(LAST_READ_MS), &greeting,
                             &err);
        if (vm_freeze_within(&sandbox->vm, true, LAST_SYNC_MS, &scan, &err) < 0)
            log_warn("sandbox %s ends without a sync: %s", sandbox->record.id, err.message);
        states_enter_failed(supervisor, sandbox, why);
    }
    g_mutex_unlock(&sandbox->busy);
}

int volume_commit_before_end(struct supervisor *supervisor, struct sandbox *sandbox, bool expired,
                             struct error *err)
{
    const struct commit how = { supervisor, sandbox, .is_last = true, .is_urgent = true };

    if (!volume_commit_is_needed(sandbox))
        return 0;
    /* A fork, a snapshot or a pause that is under way may finish. */
    seize(sandbox, clock_monotonic_ms() + supervisor->config->hook_timeout_ms);
    g_mutex_unlock(&sandbox->busy);

    if (commit_written(how, NULL, err) == 0)
        return 0;
    if (expired && !has_expired(sandbox))
        return 1;
    if (sandbox_state(sandbox) != SANDBOX_RUNNING)
        return -1;
    sync_and_kill(supervisor, sandbox, err);
    return commit_written(how, NULL, err);
}
