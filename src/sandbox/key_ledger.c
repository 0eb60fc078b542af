#include "sandbox/key_ledger.h"

#include "base/lock.h"

struct key_ledger {
    struct quota_ledger ops;
    struct sandbox_table *sandboxes;
    GMutex lock;
    json_t *claims; /* by tenant, and then by id */
};

static json_t *enter(struct key_ledger *ledger, const char *tenant, const char *id, json_t *usage)
{
    LOCKED(&ledger->lock);
    json_t *earlier = json_array();
    const char *other_id;
    json_t *other;

    if (!json_object_get(ledger->claims, tenant))
        json_object_set_new(ledger->claims, tenant, json_object());
    json_object_foreach (json_object_get(ledger->claims, tenant), other_id, other)
        json_array_append(earlier, other);
    if (id)
        json_object_set(json_object_get(ledger->claims, tenant), id, usage);
    return earlier;
}

/* The sandboxes are read after the claims, since a claim ends only once its sandbox counts. */
static json_t *claim(struct quota_ledger *ops, const char *tenant, const char *id, json_t *usage,
                     struct error *err)
{
    struct key_ledger *ledger = (struct key_ledger *)ops;
    json_t *usages = enter(ledger, tenant, id, usage);
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(ledger->sandboxes);

    (void)err;
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];

        LOCKED(&sandbox->lock);
        if (g_strcmp0(sandbox->record.tenant, tenant) == 0)
            json_array_append_new(usages, sandbox_record_usage(&sandbox->record));
    }
    return usages;
}

static void release(struct quota_ledger *ops, const char *tenant, const char *id)
{
    struct key_ledger *ledger = (struct key_ledger *)ops;

    LOCKED(&ledger->lock);
    json_object_del(json_object_get(ledger->claims, tenant), id);
}

struct quota_ledger *key_ledger_new(struct sandbox_table *sandboxes)
{
    struct key_ledger *ledger = g_new0(struct key_ledger, 1);

    *ledger = (struct key_ledger){ .ops = { claim, release },
                                   .sandboxes = sandboxes,
                                   .claims = json_object() };
    return &ledger->ops;
}

void key_ledger_free(struct quota_ledger *ledger)
{
    json_decref(((struct key_ledger *)ledger)->claims);
    g_free(ledger);
}
