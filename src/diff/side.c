#include "diff/side.h"

#include "artifacts/guest_layer.h"
#include "artifacts/snapshot_image.h"
#include "sandbox/lifecycle.h"
#include "sandbox/recovery.h"
#include "sandbox/suspend.h"
#include "vm/snapshot_io.h"

enum { HELPER_TIMEOUT_MS = 600 * 1000, CLAIM_ID_BYTES = 10 };

struct local_side {
    struct diff_side side;
    struct supervisor *supervisor;
    struct sandbox *sandbox; /* with `agent`, for a running sandbox */
    struct agent_conn *agent;
    struct disk_reader *reader; /* otherwise */
    struct key_claim *claim;
};

struct transfer {
    const struct local_side *local;
    struct blob output;
    int64_t deadline_ms;
};

static void transfer_clear(struct transfer *transfer)
{
    blob_close(&transfer->output);
}

static int check_transfer(void *data, struct error *err)
{
    const struct transfer *transfer = data;

    if (transfer->output.size > DIFF_OUTPUT_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "it has too many paths; name the ones to compare");
    if (clock_monotonic_ms() >= transfer->deadline_ms)
        return error_set(err, ERROR_TIMEOUT, "its guest did not answer within 10 minutes");
    return transfer->local->sandbox ? suspend_check(transfer->local->sandbox, err) : 0;
}

static void explain(struct local_side *local, struct error *err)
{
    if (local->reader)
        vm_explain(&local->reader->booted->vm, err);
    else if (err->kind == ERROR_UNSUPPORTED)
        error_fill(err, ERROR_CONFLICT, 0,
                   "it runs the agent of an earlier release, which cannot list changes; pause it, "
                   "and a diff reads its disk");
    else
        lifecycle_explain(local->supervisor, local->sandbox, local->agent, err);
}

static GBytes *run(struct diff_side *side, const char *const *argv, GBytes *input, int hangup_fd,
                   struct error *err)
{
    struct local_side *local = (struct local_side *)side;
    struct artifacts *artifacts = local->supervisor->artifacts;
    struct budget budget = { .store = artifacts->store,
                             .scratch = artifacts->home->scratch,
                             .hangup_fd = hangup_fd };
    AUTO(transfer_clear)
    struct transfer transfer = { local, BLOB_NONE, clock_monotonic_ms() + HELPER_TIMEOUT_MS };
    const struct guest_layer_request request = { argv, input, check_transfer, &transfer };

    if (guest_layer_receive(local->reader ? local->reader->booted->vm.agent : local->agent,
                            &request, &budget, &transfer.output, err) == 0)
        return file_read_fd(transfer.output.fd, "its answer", DIFF_OUTPUT_MAX_BYTES, err);
    explain(local, err);
    return NULL;
}

static void destroy(struct diff_side *side)
{
    struct local_side *local = (struct local_side *)side;

    g_clear_pointer(&local->reader, disk_reader_free);
    g_clear_pointer(&local->claim, key_claim_unref);
    g_clear_pointer(&local->agent, agent_conn_unref);
    g_clear_pointer(&local->sandbox, sandbox_unref);
}

void diff_side_free(struct diff_side *side)
{
    side->destroy(side);
    json_decref(side->facts);
    g_free(side);
}

static struct local_side *side_new(struct supervisor *supervisor, const char *name,
                                   const struct spec *spec)
{
    struct local_side *local = g_new0(struct local_side, 1);

    local->supervisor = supervisor;
    local->side = (struct diff_side){ json_pack("{s:s, s:s, s:O*, s:b}", "name", name, "image",
                                                spec->image_digest, "mounts", spec->mounts,
                                                "exact_stamps", true),
                                      run, destroy };
    return local;
}

static int claim_vm(struct local_side *local, const struct api_key *key, const struct spec *spec,
                    struct error *err)
{
    g_autofree char *id = text_random_hex(CLAIM_ID_BYTES);
    AUTO_JSON *sizes = json_pack("{s:I}", id, (json_int_t)spec->machine.memory_bytes);

    if (key && key_quota_claim_sandboxes(local->supervisor->artifacts, key, sizes, NULL,
                                         &local->claim, err) < 0)
        return error_wrap(err, "a VM has to read its disk");
    return 0;
}

static int mount_in_reader(struct local_side *local, const struct spec *spec, struct error *err)
{
    return spec->mounts ? boot_mount(local->supervisor->artifacts->store, spec, spec->user,
                                     &local->reader->booted->vm, err)
                        : 0;
}

static int open_sandbox(struct local_side *local, const struct api_key *key,
                        struct sandbox *sandbox, struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;
    enum sandbox_state state = sandbox_state(sandbox);

    if (state != SANDBOX_PAUSED && state != SANDBOX_FAILED) {
        local->sandbox = sandbox_ref(sandbox);
        return (local->agent = sandbox_agent(sandbox, err)) ? 0 : -1;
    }
    if (claim_vm(local, key, spec, err) < 0)
        return -1;
    /* A crash can keep a write and lose its ctime. */
    json_object_set_new(local->side.facts, "exact_stamps", json_boolean(state == SANDBOX_PAUSED));
    local->reader = (state == SANDBOX_PAUSED ? recovery_open_paused : recovery_open_reader)(
        local->supervisor, sandbox, err);
    return local->reader ? mount_in_reader(local, spec, err) : -1;
}

struct diff_side *diff_side_of_sandbox(struct supervisor *supervisor, const struct api_key *key,
                                       struct sandbox *sandbox, struct error *err)
{
    struct local_side *local = side_new(supervisor, sandbox->record.id, &sandbox->record.spec);
    AUTO(diff_side_freep) struct diff_side *side = &local->side;

    if (open_sandbox(local, key, sandbox, err) == 0)
        return TAKE(side);
    error_wrap(err, "read %s", sandbox->record.id);
    return NULL;
}

struct diff_side *diff_side_of_snapshot(struct supervisor *supervisor, const struct api_key *key,
                                        const char *name, const char *disk_id, struct error *err)
{
    struct store *store = supervisor->artifacts->store;
    STORE_SCOPE(store);
    AUTO(origin_clear) struct origin origin = { 0 };

    if (snapshot_image_resolve(supervisor->artifacts, name, &origin, err) < 0)
        return NULL;
    if (disk_id && strcmp(disk_id, origin_disk_id(origin.manifest).hex) != 0) {
        error_fill(err, ERROR_NOT_FOUND, 0, "snapshot '%s' has been replaced", name);
        return NULL;
    }

    struct local_side *local = side_new(supervisor, origin.snapshot, &origin.spec);
    AUTO(diff_side_freep) struct diff_side *side = &local->side;
    struct disk_reader *reader = local->reader = g_new0(struct disk_reader, 1);
    if (claim_vm(local, key, &origin.spec, err) == 0 &&
        snapshot_io_check_disk(store, origin.manifest, false, err) == 0 &&
        (reader->booted = snapshot_image_boot(store, &origin, &reader->reservation, err)) &&
        mount_in_reader(local, &origin.spec, err) == 0)
        return TAKE(side);
    error_wrap(err, "read snapshot '%s'", name);
    return NULL;
}
