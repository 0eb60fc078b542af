#include "sandbox/change.h"

#include "base/lock.h"
#include "base/log.h"

struct change change_begin(struct supervisor *supervisor, struct sandbox *sandbox)
{
    struct change change = { .supervisor = supervisor, .sandbox = sandbox };

    g_mutex_lock(&sandbox->row_lock);
    sandbox_copy_record(sandbox, &change.record);
    change.from = change.record.state;
    return change;
}

void change_end(struct change *change)
{
    if (change->sandbox)
        g_mutex_unlock(&TAKE(change->sandbox)->row_lock);
    sandbox_record_clear(&change->record);
}

/* No later daemon brings an ephemeral sandbox back, so its row need not survive a power cut. */
static int put_row(struct supervisor *supervisor, const struct sandbox_record *record,
                   struct error *err)
{
    AUTO_JSON *row = sandbox_record_to_row(record);

    return catalog_put(supervisor->artifacts->catalog, CATALOG_SANDBOXES, row, !record->ephemeral,
                       err);
}

int change_store_locally(struct change *change, struct error *err)
{
    if (change->from == SANDBOX_REMOVED)
        return sandbox_require_running(change->sandbox, err);
    return put_row(change->supervisor, &change->record, err);
}

void change_store_lazily(struct change *change)
{
    AUTO_JSON *row = sandbox_record_to_row(&change->record);
    struct error ignored;

    catalog_put(change->supervisor->artifacts->catalog, CATALOG_SANDBOXES, row, false, &ignored);
}

int change_store(struct change *change, struct error *err)
{
    struct ownership_ops *ownership = change->supervisor->ownership;
    AUTO(sandbox_record_clear) struct sandbox_record old = { 0 };
    struct error later;

    if (change_store_locally(change, err) < 0)
        return -1;
    if (!ownership || ownership->put(ownership, change->sandbox, &change->record, err) == 0)
        return 0;

    /* The write may have reached etcd after all. The cluster then writes the old record again. */
    sandbox_copy_record(change->sandbox, &old);
    if (put_row(change->supervisor, &old, &later) < 0)
        log_warn("record sandbox %s: %s", old.id, later.message);
    return -1;
}

void change_apply(const struct change *change)
{
    struct sandbox_record *record = &change->sandbox->record;

    /* The changes of state that are never stored do not wait for `row_lock`. */
    if (change->record.state != change->from)
        sandbox_set_state(change->sandbox, change->record.state);
    if (record->state != SANDBOX_REMOVED)
        sandbox_record_update(record, &change->record);
}

int change_commit(struct change *change, struct error *err)
{
    if (change_store(change, err) < 0)
        return -1;

    LOCKED(&change->sandbox->lock);
    change_apply(change);
    return 0;
}

int change_store_present(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);

    return change.from == SANDBOX_REMOVED ? 0 : change_store(&change, err);
}
