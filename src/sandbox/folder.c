#include "sandbox/folder.h"

#include "base/log.h"

#include <stdio.h>

/* A symbolic link, because its text is stored by the sync of its folder. */
#define EPOCH_LINK "epoch"

static void remove_named(struct supervisor *supervisor, const char *name)
{
    struct error err;

    if (dir_remove(supervisor->artifacts->home->sandboxes, name, &err) < 0)
        log_warn("%s", err.message);
    store_note_vm_ended(supervisor->artifacts->store);
}

void folder_remove(struct supervisor *supervisor, const struct sandbox *sandbox)
{
    remove_named(supervisor, sandbox->record.id);
}

void folder_remove_next(struct supervisor *supervisor, const struct sandbox *sandbox)
{
    g_autofree char *next = folder_next_name(sandbox);

    remove_named(supervisor, next);
}

static uint64_t measure(struct supervisor *supervisor, const char *name)
{
    struct error ignored;
    AUTO(closep) int dir = dir_open(supervisor->artifacts->home->sandboxes, name, &ignored);

    return dir < 0 ? 0 : store_measure(dir, NULL);
}

uint64_t folder_bytes(struct supervisor *supervisor, const struct sandbox *sandbox)
{
    g_autofree char *next = folder_next_name(sandbox);

    return measure(supervisor, sandbox->record.id) + measure(supervisor, next);
}

char *folder_next_name(const struct sandbox *sandbox)
{
    return g_strconcat(sandbox->record.id, ".next", NULL);
}

int folder_mark_epoch(int folder, int64_t epoch, struct error *err)
{
    g_autofree char *text = g_strdup_printf("%ld", epoch);

    return symlinkat(text, folder, EPOCH_LINK) < 0 ? error_sys(err, errno, "mark its folder") : 0;
}

int folder_sync_name(struct supervisor *supervisor, const struct sandbox *sandbox,
                     struct error *err)
{
    if (!sandbox->record.ephemeral && fsync(supervisor->artifacts->home->sandboxes) < 0)
        return error_sys(err, errno, "store its folder");
    return 0;
}

int folder_exchange(struct supervisor *supervisor, const struct sandbox *sandbox, struct error *err)
{
    int folders = supervisor->artifacts->home->sandboxes;
    g_autofree char *next = folder_next_name(sandbox);
    /* A sandbox that failed on another node has no folder here. */
    AUTO(closep) int own = dir_ensure(folders, sandbox->record.id, err);

    if (own < 0)
        return -1;
    if (renameat2(folders, next, folders, sandbox->record.id, RENAME_EXCHANGE) < 0)
        return error_sys(err, errno, "replace its folder");
    return 0;
}

int folder_recover(struct supervisor *supervisor, const struct sandbox *sandbox, struct error *err)
{
    int folders = supervisor->artifacts->home->sandboxes;
    g_autofree char *link = g_build_filename(sandbox->record.id, EPOCH_LINK, NULL);
    g_autofree char *next = folder_next_name(sandbox);
    char epoch[24] = "";

    if (readlinkat(folders, link, epoch, sizeof(epoch) - 1) < 0 ||
        g_ascii_strtoll(epoch, NULL, 10) <= sandbox->record.epoch ||
        faccessat(folders, next, F_OK, 0) < 0)
        return 0;
    log_info("undoing the unfinished rollback of sandbox %s", sandbox->record.id);
    return folder_exchange(supervisor, sandbox, err);
}
