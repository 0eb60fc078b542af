#include "vmm/qemu/chain.h"

#include "base/file.h"
#include "vmm/vmm.h"

#define NODE_PREFIX "layer"
#define MERGE_JOB "merge"

enum {
    FIRST_FDSET = 16, /* Lower sets are for the image and the device state. */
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

    if (number)
        json_object_set_new(options, "backing",
                            index > 0 ? node_json(layers->numbers[index - 1]) : json_null());
    return options;
}

static int add_descriptor(const struct layers *layers, int index, bool writable, struct qmp *qmp,
                          struct error *err)
{
    AUTO(closep) int fd = layers_open(layers, index, writable, err);
    AUTO_JSON *added =
        fd < 0 || ((writable || index < layers->count - 1) && file_protect(fd, err) < 0)
            ? NULL
            : qmp_query(qmp, "add-fd",
                        json_pack("{s:i}", "fdset-id", chain_fdset(layers->numbers[index])), fd,
                        err);

    return added ? 0 : -1;
}

int chain_put_under(struct layers *layers, int from, struct qmp *qmp, struct error *err)
{
    if (layers_put_under(layers, from, err) < 0)
        return -1;
    for (int i = 0; i < layers->count - 1; i++)
        if (add_descriptor(layers, i, false, qmp, err) < 0 ||
            qmp_do(qmp, "blockdev-add", chain_blockdev(layers, i), err) < 0)
            return -1;
    return qmp_do(qmp, "blockdev-reopen",
                  json_pack("{s:[o]}", "options", chain_blockdev(layers, layers->count - 1)), err);
}

int chain_prepare(struct layers *layers, struct qmp *qmp, struct error *err)
{
    /*
     * The guest's next flush reaches only the new layer, so that layer's name must be on disk. QEMU
     * syncs the old layer with the vCPUs stopped, and has little left to write after this.
     */
    if (layers_push(layers, err) < 0 || layers_sync(layers->dir, err) < 0)
        return -1;

    /* Without a read-only descriptor too, QEMU would keep write access after the next switch. */
    if (add_descriptor(layers, layers->count - 1, false, qmp, err) < 0 ||
        add_descriptor(layers, layers->count - 1, true, qmp, err) < 0)
        return -1;

    json_t *options = chain_blockdev(layers, layers->count - 1);
    json_object_set_new(options, "backing", json_null());
    return qmp_do(qmp, "blockdev-add", options, err);
}

int chain_switch(struct layers *layers, struct qmp *qmp, struct error *err)
{
    return qmp_do(qmp, "blockdev-snapshot",
                  json_pack("{s:o, s:o}", "node", node_json(layers->numbers[layers->count - 2]),
                            "overlay", node_json(layers_top(layers))),
                  err);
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
    layers_remove(layers, index);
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
    while (layers_top(layers) > in_use)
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
                         node_json(layers_top(layers)), "base-node",
                         node_json(layers->numbers[base]), "backing-file",
                         layers_file_name(layers->numbers[base]).text),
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
    int base = layers_choose_merge(layers);

    if (base < 0)
        return 0;

    /* If a daemon died during an earlier merge, QEMU may already have dropped the chosen base. */
    if (merge_above(layers, base, qmp, err) < 0 &&
        (base == 0 || err->kind != ERROR_INTERNAL || merge_above(layers, 0, qmp, err) < 0))
        return error_wrap(err, "merge the disk's layers");
    return 0;
}
