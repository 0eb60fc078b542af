#include "vmm/layers.h"

#include "base/file.h"
#include "vmm/qcow2.h"
#include "vmm/vmm.h"

#include <fcntl.h>

struct layer_name layers_file_name(int number)
{
    struct layer_name name;

    g_snprintf(name.text, sizeof(name.text), VMM_LAYER_PREFIX "%d", number);
    return name;
}

bool layers_parse_number(const char *text, const char *prefix, int *number)
{
    gint64 value;

    if (!text || !g_str_has_prefix(text, prefix) ||
        !g_ascii_string_to_signed(text + strlen(prefix), 10, 0, G_MAXINT / 2, &value, NULL))
        return false;
    *number = (int)value;
    return true;
}

static int compare_numbers(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

int layers_require_room(const struct layers *layers, struct error *err)
{
    if (layers->count == LAYERS_MAX)
        return error_set(err, ERROR_LIMIT, "the disk has %d layers, which is the limit",
                         LAYERS_MAX);
    return 0;
}

int layers_scan(struct layers *layers, int dir, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);
    int number;

    *layers = (struct layers){ .dir = dir };
    if (!names)
        return -1;
    for (guint i = 0; i < names->len; i++) {
        if (!layers_parse_number(names->pdata[i], VMM_LAYER_PREFIX, &number))
            continue;
        if (layers_require_room(layers, err) < 0)
            return -1;
        layers->numbers[layers->count++] = number;
    }
    qsort(layers->numbers, (size_t)layers->count, sizeof(int), compare_numbers);
    if (layers->count == 0 || layers->numbers[0] != 0)
        return error_set(err, ERROR_INTERNAL, "the disk has lost its bottom layer");
    return 0;
}

int layers_open(const struct layers *layers, int index, bool writable, struct error *err)
{
    struct layer_name name = layers_file_name(layers->numbers[index]);
    int fd = openat(layers->dir, name.text, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);

    return fd < 0 ? error_sys(err, errno, "open %s", name.text) : fd;
}

int vmm_check_layer(int fd, int index, uint64_t disk_bytes, struct error *err)
{
    if (index > 0)
        return qcow2_check(fd, disk_bytes, err);
    if (lseek(fd, 0, SEEK_END) != (off_t)disk_bytes)
        return error_set(err, ERROR_DAMAGED, "it does not have the disk's size");
    return 0;
}
