#include "sandbox/volume_commit.h"

#include "artifacts/guest_layer.h"
#include "base/lock.h"
#include "sandbox/capacity.h"
#include "sandbox/pause.h"
#include "sandbox/recovery.h"
#include "sandbox/states.h"
#include "sandbox/suspend.h"
#include "sandbox/volume_users.h"
#include "vm/mounts.h"
#include "volume/volumes.h"

enum { MOUNT_TIMEOUT_MS = 120 * 1000 };

struct commit {
    struct supervisor *supervisor;
    struct sandbox *sandbox;
    const json_t *mount;
    struct draft draft;
    struct digest paused; /* the manifest that the changes were read from, if any */
};

static void commit_clear(struct commit *commit)
{
    draft_clear(&commit->draft);
}

static int read_from(struct commit *commit, struct agent_conn *agent, struct error *err)
{
    struct draft *draft = &commit->draft;
    AUTO(blob_close) struct blob changes = BLOB_NONE;

    if (guest_layer_receive(agent, json_get_text(commit->mount, "key"), &draft->budget, &changes,
                            err) < 0)
        return -1;
    draft->budget.bytes = 0; /* The same bytes are counted again. */
    return layer_read(&changes, &draft->budget, &draft->layer, err);
}

/* A guest has written the disk, so only a guest's kernel may mount it. */
static int read_in_own_vm(struct commit *commit, struct vm *vm, struct error *err)
{
    const struct spec *spec = &commit->sandbox->record.spec;
    AUTO(writer_clear) struct writer args = { 0 };

    mounts_put_request(spec->mounts, NULL, &args);
    if (site_fill_mounts(commit->supervisor->artifacts->store, spec, vm, err) < 0 ||
        agent_conn_call(vm->agent, OP_MOUNTS, &args, wait_for_ms(MOUNT_TIMEOUT_MS), NULL, err) <
            0 ||
        read_from(commit, vm->agent, err) < 0)
        return vm_explain(vm, err);
    return 0;
}

/* The caller holds `busy`. */
static int read_paused(struct commit *commit, struct error *err)
{
    struct supervisor *supervisor = commit->supervisor;
    struct sandbox *sandbox = commit->sandbox;
    AUTO(reservation_release) struct reservation reservation = { 0 };
    AUTO(manifest_freep)
    struct manifest *manifest = pause_copy(supervisor, sandbox, false, TOLERATE_SHARED, err);

    if (!manifest || capacity_reserve_reader(supervisor, sandbox, &reservation, err) < 0)
        return -1;
    commit->paused = sandbox->record.manifest;

    AUTO(booted_vm_freep)
    struct booted_vm *booted =
        boot_stage(supervisor->artifacts->store, &sandbox->record.spec, manifest, err);
    return booted ? read_in_own_vm(commit, &booted->vm, err) : -1;
}

/* Returns 1, or 0 if there is nothing that the volume with this row lacks. */
static int read_changes(struct commit *commit, const json_t *row, struct error *err)
{
    struct sandbox *sandbox = commit->sandbox;
    g_autoptr(GMutexLocker) busy = g_mutex_locker_new(&sandbox->busy);

    if (states_require_running(commit->supervisor, sandbox, err) == 0)
        return read_from(commit, sandbox->vm.agent, err) < 0 ? -1 : 1;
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

/* Of two commits at once, the one that has read later must also be stored later. */
static int commit_mount(struct supervisor *supervisor, struct sandbox *sandbox, const json_t *mount,
                        bool only_as_writer, struct error *err)
{
    struct artifacts *artifacts = supervisor->artifacts;
    const char *name = json_get_text(mount, "volume");

    STORE_SCOPE(artifacts->store);
    LOCKED(&sandbox->committing);
    AUTO(commit_clear) struct commit commit = { supervisor, sandbox, mount, .draft = DRAFT_NONE };
    AUTO_JSON *row = volumes_find(artifacts, name, err);

    if (only_as_writer && (row ? g_strcmp0(json_get_text(row, "writer"), sandbox->record.id) != 0
                               : err->kind == ERROR_NOT_FOUND))
        return 0;

    int found = !row || check_row(&commit, row, err) < 0 ||
                        draft_begin(&commit.draft, artifacts->store, -1, err) < 0
                    ? -1
                    : read_changes(&commit, row, err);
    AUTO_JSON *changed =
        found > 0 ? volumes_change(artifacts, name, store_changes, &commit, err) : NULL;
    if (found == 0 || changed || (only_as_writer && sandbox_is_removed(sandbox)))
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

int volume_commit(struct supervisor *supervisor, struct sandbox *sandbox, const char *volume,
                  struct error *err)
{
    const json_t *mount;
    size_t i;

    json_array_foreach (sandbox->record.spec.mounts, i, mount)
        if (g_strcmp0(json_get_text(mount, "volume"), volume) == 0 && mount_is_writable(mount))
            return commit_mount(supervisor, sandbox, mount, false, err);
    return error_set(err, ERROR_INVALID, "sandbox %s cannot write to a volume named '%.100s'",
                     sandbox->record.id, volume);
}

int volume_commit_all(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    const json_t *mount;
    size_t i;

    /* Its disk is lost with the node that it ran on. */
    if (!volume_commit_is_needed(sandbox) ||
        (sandbox_state(sandbox) == SANDBOX_FAILED && !recovery_has_disk(supervisor, sandbox)))
        return 0;
    if (sandbox_state(sandbox) == SANDBOX_REBOOTING && suspend_await(sandbox, -1, err) < 0 &&
        sandbox_state(sandbox) == SANDBOX_REBOOTING)
        return -1;
    json_array_foreach (sandbox->record.spec.mounts, i, mount)
        if (is_written(sandbox, mount) && commit_mount(supervisor, sandbox, mount, true, err) < 0)
            return -1;
    return 0;
}

int volume_commit_before_end(struct supervisor *supervisor, struct sandbox *sandbox,
                             struct error *err)
{
    if (volume_commit_all(supervisor, sandbox, err) == 0)
        return 0;

    AUTO(closep) int killed = sandbox_kill_vmm(sandbox, err->message);
    if (killed < 0)
        return -1;
    g_mutex_lock(&sandbox->busy);
    states_enter_failed(supervisor, sandbox, err);
    g_mutex_unlock(&sandbox->busy);
    return volume_commit_all(supervisor, sandbox, err);
}
