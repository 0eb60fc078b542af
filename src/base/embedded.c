#include "base/embedded.h"

#include "base/file.h"
#include "base/lock.h"
#include "base/scope.h"

#include <fcntl.h>

/* Names and texts in turn, from scripts/pack-ui.py. No pointers have to be relocated at a start. */
extern const char embedded_ui[];

const char *embedded_ui_file(const char *name)
{
    for (const char *next = embedded_ui; *next;) {
        const char *text = next + strlen(next) + 1;

        if (strcmp(next, name) == 0)
            return text;
        next = text + strlen(text) + 1;
    }
    return NULL;
}

int embedded_open(const char *name, const char *start, const char *end, struct error *err)
{
    static GMutex lock;
    static GHashTable *opened;
    void *found;

    LOCKED(&lock);
    if (!opened)
        opened = g_hash_table_new(NULL, NULL);
    if (g_hash_table_lookup_extended(opened, start, NULL, &found))
        return GPOINTER_TO_INT(found);

    AUTO(closep) int fd = file_anonymous(name, start, (uintptr_t)end - (uintptr_t)start, err);
    if (fd < 0)
        return -1;
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return error_sys(err, errno, "seal %s", name);
    g_hash_table_insert(opened, (void *)start, GINT_TO_POINTER(fd));
    return take_fd(&fd);
}
