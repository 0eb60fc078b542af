#include "vmm/qemu/chain.h"

#include "base/file.h"
#include "vmm/qcow2.h"
#include "vmm/vmm.h"

#include <fcntl.h>
#include <sys/stat.h>

#define NODE_PREFIX "layer"
#define MERGE_JOB "merge"

enum {
    FIRST_FDSET = 16, /* Lower sets are for the image and the device state. */
    COMPACT_AT_LAYERS = 12,
    COMPACT_KEEP_LAYERS = 6,
    /* Below this length, a fork waits only for a small merge that removes several layers. */
    COMPACT_FULLY_AT_LAYERS = 20,
    SMALL_MERGE_BLOCKS = 32 * 1024 * 1024 / 512,
    SMALL_MERGE_LAYERS = 4,
    MERGE_TIMEOUT_MS = 600 * 1000,
};

int chain_fdset(int number)
{
    return FIRST_FDSET + number;
}

char *chain_node(int number)
{
    return g_strdup_printf(NODE_PREFIX "%d", number);
}

static json_t *node_json(int number)
{
    return json_sprintf(NODE_PREFIX "%d", number);
}

static int top(const struct layers *layers)
{
    return layers->numbers[layers->count - 1];
}

static int push_empty(struct layers *layers, struct error *err)
{
    struct stat bottom;

    if (layers_require_room(layers, err) < 0)
        return -1;
    if (fstatat(layers->dir, layers_file_name(0).text, &bottom, 0) < 0)
        return error_sys(err, errno, "find the disk's bottom layer");

    int number = top(layers) + 1;
    AUTO(closep) int fd = file_create(layers->dir, layers_file_name(number).text, err);
    if (fd < 0)
        return -1;
    layers->numbers[layers->count++] = number;
    return qcow2_format(fd, (uint64_t)bottom.st_size, err);
}

int chain_branch(struct layers *layers, int from, int dir, struct error *err)
{
    if (layers_scan(layers, from, err) < 0 || layers_link(layers, layers->count, dir, err) < 0)
        return -1;
    layers->dir = dir;
    return push_empty(layers, err);
}

json_t *chain_blockdev(const struct layers *layers, int index)
{
    int number = layers->numbers[index];
    /*
     * drop-cache is off because each restore would otherwise drop the file from the page cache that
     * all VMs share. locking is off because the jail allows no locks.
     */
    json_t *options = json_pack("{s:s, s:o, s:b, s:s, s:{s:s, s:s, s:b, s:o}}", "driver",
                                number ? "qcow2" : "raw", "node-name", node_json(number),
                                "read-only", index < layers->count - 1, "discard", "unmap", "file",
                                "driver", "file", "locking", "off", "drop-cache", false, "filename",
                                json_sprintf("/dev/fdset/%d", chain_fdset(number)));

    if (index > 0)
        json_object_set_new(options, "backing", node_json(layers->numbers[index - 1]));
    return options;
}

int chain_prepare(struct layers *layers, struct qmp *qmp, struct error *err)
{
    /*
     * The guest's next flush reaches only the new layer, so that layer's name must be on disk. QEMU
     * syncs the old layer with the vCPUs stopped, and has little left to write after this.
     */
    if (push_empty(layers, err) < 0 || layers_sync(layers->dir, err) < 0)
        return -1;

    /* Without a read-only descriptor too, QEMU would keep write access after the next switch. */
    for (int writable = 0; writable <= 1; writable++) {
        AUTO(closep) int fd = layers_open(layers, layers->count - 1, writable, err);
        if (fd < 0 || (writable && file_protect(fd, err) < 0))
            return -1;
        AUTO_JSON *added = qmp_query(
            qmp, "add-fd", json_pack("{s:i}", "fdset-id", chain_fdset(top(layers))), fd, err);
        if (!added)
            return -1;
    }

    json_t *options = chain_blockdev(layers, layers->count - 1);
    json_object_set_new(options, "backing", json_null());
    return qmp_do(qmp, "blockdev-add", options, err);
}

int chain_switch(struct layers *layers, struct qmp *qmp, struct error *err)
{
    return qmp_do(qmp, "blockdev-snapshot",
                  json_pack("{s:o, s:o}", "node", node_json(layers->numbers[layers->count - 2]),
                            "overlay", node_json(top(layers))),
                  err);
}

int chain_share(const struct layers *layers, int dir, struct error *err)
{
    return layers_link(layers, layers->count - 1, dir, err);
}

/* An open layer is unaffected, because QEMU has duplicated the descriptor that the layer uses. */
static void remove_fdset(struct qmp *qmp, int number)
{
    struct error ignored;

    qmp_do(qmp, "remove-fd", json_pack("{s:i}", "fdset-id", chain_fdset(number)), &ignored);
}

void chain_drop_descriptors(const struct layers *layers, struct qmp *qmp)
{
    remove_fdset(qmp, layers->numbers[layers->count - 2]);
}

/* Removes a layer that is not in QEMU's chain. QEMU may not know it, so errors are ignored. */
static void remove_layer(struct layers *layers, int index, struct qmp *qmp)
{
    int number = layers->numbers[index];
    struct error ignored;

    qmp_do(qmp, "blockdev-del", json_pack("{s:o}", "node-name", node_json(number)), &ignored);
    remove_fdset(qmp, number);
    unlinkat(layers->dir, layers_file_name(number).text, 0);
    layers->count--;
    memmove(&layers->numbers[index], &layers->numbers[index + 1],
            (size_t)(layers->count - index) * sizeof(int));
}

int chain_recover(struct layers *layers, struct qmp *qmp, struct error *err)
{
    struct error ignored;
    const json_t *device;
    size_t i;
    int in_use = -1;

    qmp_do(qmp, "block-job-cancel", json_pack("{s:s}", "device", MERGE_JOB), &ignored);

    AUTO_JSON *devices = qmp_query(qmp, "query-block", NULL, -1, err);
    if (!devices)
        return -1;
    json_array_foreach (devices, i, device)
        layers_parse_number(json_get_text(json_object_get(device, "inserted"), "node-name"),
                            NODE_PREFIX, &in_use);
    if (in_use < 1)
        return error_set(err, ERROR_INTERNAL, "QEMU has no writable disk");
    while (top(layers) > in_use)
        remove_layer(layers, layers->count - 1, qmp);
    return 0;
}

/*
 * Copies the contents of the layers above `base` into the top layer, and removes those layers. If
 * this is interrupted, the layers that remain are redundant but harmless.
 */
static int merge_above(struct layers *layers, int base, struct qmp *qmp, struct error *err)
{
    qmp_expect(qmp, "BLOCK_JOB_COMPLETED");
    if (qmp_do(qmp, "block-stream",
               json_pack("{s:s, s:o, s:o, s:s}", "job-id", MERGE_JOB, "device",
                         node_json(top(layers)), "base-node", node_json(layers->numbers[base]),
                         "backing-file", layers_file_name(layers->numbers[base]).text),
               err) < 0)
        return -1;

    AUTO_JSON *event = qmp_await(qmp, wait_for_ms(MERGE_TIMEOUT_MS), err);
    if (!event)
        return -1;
    const char *failure = json_get_text(json_object_get(event, "data"), "error");
    if (failure)
        return error_set(err, ERROR_INTERNAL, "%s", failure);

    /* The merged layers may go only once the copies are on disk, and "stop" flushes them. */
    if (layers_sync(layers->dir, err) < 0)
        return -1;

    int stopped = qmp_do(qmp, "stop", NULL, err);
    if (qmp_do(qmp, "cont", NULL, err) < 0 || stopped < 0)
        return -1;
    while (layers->count - 2 > base)
        remove_layer(layers, layers->count - 2, qmp);
    return 0;
}

int chain_compact(struct layers *layers, struct qmp *qmp, struct error *err)
{
    int64_t sizes[LAYERS_MAX] = { 0 };
    int64_t above = 0;
    int base = 0;

    if (layers->count < COMPACT_AT_LAYERS)
        return 0;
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
    if (layers->count - 2 - base < SMALL_MERGE_LAYERS)
        return 0;

    /* If a daemon died during an earlier merge, QEMU may already have dropped the chosen base. */
    if (merge_above(layers, base, qmp, err) < 0 &&
        (base == 0 || err->kind != ERROR_INTERNAL || merge_above(layers, 0, qmp, err) < 0))
        return error_wrap(err, "merge the disk's layers");
    return 0;
}
