#include "sandbox/supervisor.h"

static void free_info(void *info)
{
    sandbox_info_free(info);
}

GPtrArray *supervisor_list_all(struct supervisor *supervisor, struct error *err)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);
    g_autoptr(GPtrArray) infos = g_ptr_array_new_with_free_func(free_info);

    for (guint i = 0; i < sandboxes->len; i++) {
        AUTO(sandbox_info_freep) struct sandbox_info *info = sandbox_inspect(sandboxes->pdata[i]);

        if (info->record.state != SANDBOX_REMOVED)
            g_ptr_array_add(infos, TAKE(info));
    }
    if (supervisor->ownership && supervisor->ownership->list(supervisor->ownership, infos, err) < 0)
        return NULL;
    return TAKE(infos);
}
