#include "vmm/layers.h"

#include "base/file.h"
#include "vmm/qcow2.h"
#include "vmm/vmm.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>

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

int layers_link(const struct layers *layers, int count, int to, struct error *err)
{
    for (int i = 0; i < count; i++) {
        struct layer_name name = layers_file_name(layers->numbers[i]);

        if (linkat(layers->dir, name.text, to, name.text, 0) < 0)
            return error_sys(err, errno, "link %s", name.text);
    }
    return 0;
}

int layers_sync(int dir, struct error *err)
{
    struct layers layers;

    if (layers_scan(&layers, dir, err) < 0)
        return -1;
    for (int i = 0; i < layers.count; i++) {
        AUTO(closep) int layer = layers_open(&layers, i, false, err);

        if (layer < 0)
            return -1;
        if (fdatasync(layer) < 0)
            return error_sys(err, errno, "write the disk out");
    }
    return fsync(dir) < 0 ? error_sys(err, errno, "write the disk out") : 0;
}

int layers_salvage(int from, uint64_t disk_bytes, int to, struct error *err)
{
    struct layers layers;

    if (layers_scan(&layers, from, err) < 0)
        return -1;
    for (int i = 0; i < layers.count; i++) {
        AUTO(closep) int layer = layers_open(&layers, i, false, err);

        if (layer >= 0 && i > 0 && i == layers.count - 1 && qcow2_is_empty(layer))
            layers.count--;
        else if (layer < 0 || vmm_check_layer(layer, i, disk_bytes, err) < 0)
            return error_wrap(err, "disk layer %d", i);
    }
    return layers_link(&layers, layers.count, to, err);
}

static int copy_raw(int source, int copy, struct error *err)
{
    off_t at = 0;
    off_t end = lseek(source, 0, SEEK_END);
    int found;

    if (ioctl(copy, FICLONE, source) == 0)
        return 0;
    if (end < 0 || ftruncate(copy, end) < 0)
        return error_sys(err, errno, "copy the disk");
    while ((found = file_next_extent(source, &at, &end, err)) > 0) {
        for (lseek(copy, at, SEEK_SET); at < end;) {
            ssize_t count = sendfile(copy, source, &at, (size_t)(end - at));

            if (count <= 0)
                return error_sys(err, count < 0 ? errno : EIO, "copy the disk");
        }
    }
    return found;
}

int layers_flatten(int from, int to, struct error *err)
{
    struct layers layers;
    AUTO(closep)
    int disk = layers_scan(&layers, from, err) < 0 ? -1 : file_create(to, VMM_BASE_DISK, err);

    for (int i = 0; disk >= 0 && i < layers.count; i++) {
        AUTO(closep) int layer = layers_open(&layers, i, false, err);

        if (layer < 0 || (i == 0 ? copy_raw : qcow2_apply)(layer, disk, err) < 0)
            return -1;
    }
    return take_fd(&disk);
}
