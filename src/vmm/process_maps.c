#include "vmm/process_maps.h"

#include "base/file.h"
#include "vmm/mapper/mapper.h"

#include <fcntl.h>
#include <sys/sysmacros.h>

enum { MAPS_MAX_BYTES = 16 * 1024 * 1024 };

/* A line reads "START-END rw-p OFFSET MAJOR:MINOR INODE NAME". */
static struct process_map parse(const char *line)
{
    struct process_map map;
    char *at;

    map.start = strtoull(line, &at, 16);
    map.end = strtoull(at + 1, &at, 16);
    map.copy_on_write = strncmp(at, " rw-p ", strlen(" rw-p ")) == 0;
    map.offset = strtoull(at + strlen(" rw-p "), &at, 16);

    unsigned major = (unsigned)strtoul(at, &at, 16);
    map.device = makedev(major, (unsigned)strtoul(at + 1, &at, 16));
    map.inode = strtoull(at, &at, 10);
    map.is_mapper =
        strncmp(at + strspn(at, " "), "/memfd:" MAPPER_NAME, strlen("/memfd:" MAPPER_NAME)) == 0;
    return map;
}

GArray *process_maps_read(pid_t pid, struct error *err)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/maps", pid);
    g_autoptr(GBytes) text = file_read(AT_FDCWD, path, MAPS_MAX_BYTES, err);

    if (!text)
        return NULL;

    GArray *maps = g_array_new(FALSE, FALSE, sizeof(struct process_map));
    for (const char *line = g_bytes_get_data(text, NULL), *end; (end = strchr(line, '\n'));
         line = end + 1) {
        const struct process_map map = parse(line);

        g_array_append_val(maps, map);
    }
    return maps;
}
