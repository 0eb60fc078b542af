#include "vmm/layers.h"

#include "base/file.h"
#include "vmm/qcow2.h"
#include "vmm/qcow2_chain.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

enum {
    COMPACT_AT_LAYERS = 12,
    COMPACT_KEEP_LAYERS = 6,
    /* Below this length, a fork waits only for a small merge that removes several layers. */
    COMPACT_FULLY_AT_LAYERS = 20,
    SMALL_MERGE_BLOCKS = 32 * 1024 * 1024 / 512,
    SMALL_MERGE_LAYERS = 4,
};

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

static int require_room(const struct layers *layers, struct error *err)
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
        if (require_room(layers, err) < 0)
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

static int push_numbered(struct layers *layers, int number, uint64_t disk_bytes, struct error *err)
{
    if (require_room(layers, err) < 0)
        return -1;

    AUTO(closep) int fd = file_create(layers->dir, layers_file_name(number).text, err);
    if (fd < 0)
        return -1;
    layers->numbers[layers->count++] = number;
    if (qcow2_format(fd, disk_bytes, err) == 0)
        return 0;
    layers_remove(layers, layers->count - 1);
    return -1;
}

int64_t layers_disk_bytes(int dir, struct error *err)
{
    struct stat bottom;

    if (fstatat(dir, VMM_BASE_DISK, &bottom, 0) < 0)
        return error_sys(err, errno, "find the disk's bottom layer");
    return bottom.st_size;
}

int layers_push(struct layers *layers, struct error *err)
{
    int64_t size = layers_disk_bytes(layers->dir, err);

    return size < 0 ? -1 : push_numbered(layers, layers_top(layers) + 1, (uint64_t)size, err);
}

void layers_remove(struct layers *layers, int index)
{
    unlinkat(layers->dir, layers_file_name(layers->numbers[index]).text, 0);
    layers->count--;
    memmove(&layers->numbers[index], &layers->numbers[index + 1],
            (size_t)(layers->count - index) * sizeof(int));
}

/* The top layer's number leaves room for all that can go under it. */
int layers_begin(struct layers *layers, int dir, uint64_t disk_bytes, struct error *err)
{
    *layers = (struct layers){ .dir = dir };
    return push_numbered(layers, LAYERS_MAX, disk_bytes, err);
}

int layers_put_under(struct layers *layers, int from, struct error *err)
{
    struct layers lower;

    if (layers_scan(&lower, from, err) < 0 || require_room(&lower, err) < 0)
        return -1;
    layers->numbers[lower.count] = layers_top(layers);
    layers->count = lower.count + 1;
    for (int i = 0; i < lower.count; i++) {
        layers->numbers[i] = i;
        if (linkat(from, layers_file_name(lower.numbers[i]).text, layers->dir,
                   layers_file_name(i).text, 0) < 0)
            return error_sys(err, errno, "link disk layer %d", i);
    }
    return 0;
}

int layers_branch(struct layers *layers, int from, int dir, struct error *err)
{
    int64_t size = layers_disk_bytes(from, err);

    if (size < 0 || layers_begin(layers, dir, (uint64_t)size, err) < 0)
        return -1;
    return layers_put_under(layers, from, err);
}

bool layers_top_is_empty(const struct layers *layers)
{
    struct error ignored;
    AUTO(closep)
    int top = layers->count > 1 ? layers_open(layers, layers->count - 1, false, &ignored) : -1;

    return top >= 0 && qcow2_is_empty(top);
}

int layers_choose_merge(const struct layers *layers)
{
    int64_t sizes[LAYERS_MAX] = { 0 };
    int64_t above = 0;
    int base = 0;

    if (layers->count < COMPACT_AT_LAYERS)
        return -1;
    for (int i = 1; i < layers->count; i++) {
        struct stat status;
        if (fstatat(layers->dir, layers_file_name(layers->numbers[i]).text, &status, 0) == 0)
            sizes[i] = status.st_blocks;
        above += sizes[i];
    }

    /*
     * Merge from the lowest layer that is smaller than all those above it together. That way, each
     * byte is copied only a few times.
     */
    while (base + 1 < COMPACT_KEEP_LAYERS && 2 * sizes[base + 1] >= above)
        above -= sizes[++base];
    while (layers->count < COMPACT_FULLY_AT_LAYERS && above > SMALL_MERGE_BLOCKS)
        above -= sizes[++base];
    return layers->count - 2 - base < SMALL_MERGE_LAYERS ? -1 : base;
}

int layers_open_all(const struct layers *layers, bool writable, int *fds, struct error *err)
{
    for (int i = 0; i < layers->count; i++) {
        fds[i] = layers_open(layers, i, writable && i == layers->count - 1, err);
        if (fds[i] < 0) {
            while (i-- > 0)
                close(fds[i]);
            return -1;
        }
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
    off_t end = lseek(source, 0, SEEK_END);

    if (ioctl(copy, FICLONE, source) == 0)
        return 0;
    if (end < 0 || ftruncate(copy, end) < 0)
        return error_sys(err, errno, "copy the disk");
    return file_copy_range(source, 0, (uint64_t)end, copy, 0, err);
}

int layers_flatten(int from, int to, struct error *err)
{
    struct layers layers;
    int fds[LAYERS_MAX] = { 0 };

    if (layers_scan(&layers, from, err) < 0 || layers_open_all(&layers, false, fds, err) < 0)
        return -1;

    AUTO(qcow2_chain_closep) struct qcow2_chain *chain = qcow2_chain_open(fds, layers.count, err);
    AUTO(closep) int disk = chain ? file_create(to, VMM_BASE_DISK, err) : -1;
    if (disk < 0 || copy_raw(fds[0], disk, err) < 0)
        return -1;
    return qcow2_chain_apply(chain, disk) < 0 ? error_sys(err, errno, "copy the disk's layers")
                                              : take_fd(&disk);
}
