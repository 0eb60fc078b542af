#include "sandbox/startup.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/parallel.h"
#include "sandbox/capacity.h"
#include "sandbox/credentials.h"
#include "sandbox/folder.h"
#include "sandbox/key_ledger.h"
#include "sandbox/lifecycle.h"
#include "sandbox/pool.h"
#include "sandbox/recording.h"
#include "sandbox/reseal.h"
#include "sandbox/spares.h"
#include "sandbox/ssh_key.h"
#include "sandbox/states.h"
#include "sandbox/volume_commit.h"

#include <sys/eventfd.h>

static int compare_age(const void *a, const void *b)
{
    const struct sandbox *first = *(struct sandbox *const *)a;
    const struct sandbox *second = *(struct sandbox *const *)b;

    if (first->record.created_ms != second->record.created_ms)
        return first->record.created_ms < second->record.created_ms ? -1 : 1;
    return (int)(first->record.index - second->record.index);
}

static int load_sandboxes(struct supervisor *supervisor, struct error *err)
{
    AUTO_JSON *rows = catalog_list(supervisor->artifacts->catalog, CATALOG_SANDBOXES, err);
    g_autoptr(GPtrArray) sandboxes = sandbox_array_new();
    const json_t *row;
    size_t i;

    if (!rows)
        return -1;
    json_array_foreach (rows, i, row) {
        AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
        struct sandbox *sandbox =
            sandbox_record_from_row(row, &record, err) < 0
                ? NULL
                : sandbox_new(&record, supervisor->config->network, NULL, err);
        if (!sandbox)
            return error_wrap(err, "sandbox %s", json_get_text(row, "id"));
        g_ptr_array_add(sandboxes, sandbox);
        recording_continue(supervisor, sandbox, false);
        if (folder_recover(supervisor, sandbox, err) < 0)
            return error_wrap(err, "sandbox %s", record.id);
    }
    g_ptr_array_sort(sandboxes, compare_age);
    return sandbox_table_add(supervisor->sandboxes, (struct sandbox **)sandboxes->pdata,
                             (int)sandboxes->len, NULL, err);
}

/* A folder without a row belongs to a start or a removal that a daemon did not live to finish. */
static int reap_orphans(struct supervisor *supervisor, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(supervisor->artifacts->home->sandboxes, err);

    for (guint i = 0; names && i < names->len; i++) {
        const char *name = names->pdata[i];
        AUTO(sandbox_unrefp)
        struct sandbox *owner = sandbox_table_find_exact(supervisor->sandboxes, name);
        AUTO(closep)
        int dir = owner && strcmp(owner->record.id, name) == 0
                      ? -1
                      : dir_open(supervisor->artifacts->home->sandboxes, name, err);

        if (dir < 0)
            continue;
        log_info("clearing away the unfinished sandbox %s", name);
        vmm_reap(dir);
        if (dir_remove(supervisor->artifacts->home->sandboxes, name, err) < 0)
            return -1;
    }
    return names ? 0 : -1;
}

static void take_over_vm(struct supervisor *supervisor, struct sandbox *sandbox, int dir)
{
    const struct vm_site site = { .dir = dir, .alarm = supervisor->alarm };
    struct error err;

    LOCKED(&sandbox->busy);
    sandbox->vm.machine = sandbox->record.spec.machine;
    g_strlcpy(sandbox->vm.generation, sandbox->record.generation, sizeof(sandbox->vm.generation));
    if (dir < 0 || vm_adopt(&sandbox->vm, &site, &err) < 0 ||
        sandbox_limit_disk(sandbox, &err) < 0 ||
        reseal_same(supervisor, sandbox, GUEST_ADOPTED, &(struct reseal_report){ 0 }, &err) < 0 ||
        vm_connect(&sandbox->vm, sandbox->network, true, &err) < 0) {
        states_enter_failed(supervisor, sandbox, &err);
        return;
    }
    g_mutex_lock(&sandbox->lock);
    states_publish_vm(sandbox);
    g_mutex_unlock(&sandbox->lock);
    recording_announce(supervisor, sandbox, EVENT_ADOPTED);
}

/*
 * Takes a sandbox over from the previous daemon. An ephemeral one ends, but what it has written to
 * a volume may be in its guest's memory alone, so the reaper ends that one.
 */
static void adopt(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct error err;
    AUTO(closep)
    int dir = dir_open(supervisor->artifacts->home->sandboxes, sandbox->record.id, &err);
    bool ends_now = sandbox->record.ephemeral && !volume_commit_is_needed(sandbox);
    bool runs_on = sandbox->record.state == SANDBOX_RUNNING && !ends_now;

    /* Such a sandbox has a VMM only if a daemon died in the middle of a change of its state. */
    if (dir >= 0 && !runs_on)
        vmm_reap(dir);
    if (dir >= 0 && sandbox->record.state == SANDBOX_PAUSED)
        folder_remove(supervisor, sandbox);
    if (runs_on)
        take_over_vm(supervisor, sandbox, dir);
    if (ends_now)
        lifecycle_remove(supervisor, sandbox,
                         "the daemon that its client was attached to has ended");
    else if (sandbox->record.ephemeral)
        lifecycle_abandon(supervisor, sandbox);
}

struct adoption {
    struct supervisor *supervisor;
    GPtrArray *sandboxes;
};

static void adopt_one(int index, void *data)
{
    const struct adoption *adoption = data;

    adopt(adoption->supervisor, adoption->sandboxes->pdata[index]);
}

int supervisor_start(struct supervisor *supervisor, struct error *err)
{
    if (credentials_load(supervisor->credentials, err) < 0 || load_sandboxes(supervisor, err) < 0 ||
        reap_orphans(supervisor, err) < 0)
        return -1;

    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    struct adoption adoption = { .supervisor = supervisor, .sandboxes = sandboxes };
    parallel_for((int)sandboxes->len, vm_start_parallelism(), adopt_one, &adoption);
    credentials_start(supervisor->credentials, supervisor->sandboxes);

    /* The last daemon may have died in the middle of any operation. */
    supervisor->artifacts->store->has_garbage = true;
    pool_start(supervisor->pool);
    return 0;
}

static void list_uses(void *data, GArray *uses)
{
    struct supervisor *supervisor = data;
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        g_autofree char *token = sandbox_token(sandbox);
        struct artifact_use use = { .sandbox = g_strdup(sandbox->record.id),
                                    .tenant = g_strdup(sandbox->record.tenant),
                                    .failed = sandbox_state(sandbox) == SANDBOX_FAILED && !*token };

        spec_copy(&sandbox->record.spec, &use.spec);

        LOCKED(&sandbox->lock);
        use.manifest = sandbox->record.manifest;
        g_array_append_val(uses, use);
    }
}

static void forget_artifact(void *data, enum catalog_table table, const char *name)
{
    struct supervisor *supervisor = data;

    pool_forget(supervisor->pool, table, name);
    /* A spare keeps its image and its kernel's modules open, and so their space in use. */
    if (table == CATALOG_IMAGES || table == CATALOG_KERNELS)
        spares_clear(supervisor->spares);
}

struct supervisor *supervisor_new(struct artifacts *artifacts, struct error *err)
{
    int alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if (alarm < 0) {
        error_sys(err, errno, "create an eventfd");
        return NULL;
    }

    struct supervisor *supervisor = g_new0(struct supervisor, 1);
    *supervisor = (struct supervisor){
        .artifacts = artifacts,
        .config = artifacts->config,
        .sandboxes = sandbox_table_new(),
        .pool = pool_new(artifacts, alarm),
        .spares = spares_new(artifacts),
        .credentials = credentials_new(artifacts->config, artifacts->catalog, artifacts->home->dir),
        .ssh_keys = ssh_key_stock_new(),
        .alarm = alarm,
    };
    artifacts->users = (struct artifact_users){ list_uses, forget_artifact, supervisor };
    artifacts->ledger = supervisor->own_ledger = key_ledger_new(supervisor->sandboxes);
    capacity_attach(supervisor);
    return supervisor;
}

void supervisor_stop(struct supervisor *supervisor)
{
    pool_stop(supervisor->pool);
    spares_stop(supervisor->spares);
}

void supervisor_free(struct supervisor *supervisor)
{
    supervisor_stop(supervisor);
    pool_free(supervisor->pool);
    spares_free(supervisor->spares);
    ssh_key_stock_free(supervisor->ssh_keys);
    credentials_free(supervisor->credentials);
    sandbox_table_free(supervisor->sandboxes);
    key_ledger_free(supervisor->own_ledger);
    closep(&supervisor->alarm);
    g_free(supervisor);
}
