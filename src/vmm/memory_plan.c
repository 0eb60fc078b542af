#include "vmm/memory_plan.h"

#include "base/file.h"
#include "vmm/disk_conn.h"
#include "vmm/patch.h"

#include <assert.h>

enum {
    KEPT_PLAN,
    KEPT_SEGMENTS,
    PLAN_MAX_BYTES =
        sizeof(struct mapper_plan) +
        (MEMORY_MAX_RUNS + PATCH_MAX_BYTES / MEMORY_PAGE_BYTES) * sizeof(struct memory_run),
};

static_assert(KEPT_SEGMENTS + MEMORY_MAX_SEGMENTS <= DISK_MAX_FILES, "one message has all files");

int memory_plan_write(const struct vmm *vmm, const GArray *runs, struct error *err)
{
    const struct mapper_plan plan = { vmm->mapped_at, memory_image_size(vmm->memory), runs->len };
    g_autoptr(GByteArray) bytes = g_byte_array_new();

    g_byte_array_append(bytes, (const void *)&plan, sizeof(plan));
    g_byte_array_append(bytes, (const void *)runs->data, runs->len * sizeof(struct memory_run));
    g_byte_array_append(bytes, (const void *)vmm->patched->data,
                        vmm->patched->len * sizeof(struct memory_run));
    return file_anonymous("memory plan", bytes->data, bytes->len, err);
}

int memory_plan_keep(const struct vmm *vmm, struct error *err)
{
    g_autoptr(GArray) runs = memory_image_runs(vmm->memory);
    AUTO(closep) int plan = memory_plan_write(vmm, runs, err);
    int fds[KEPT_SEGMENTS + MEMORY_MAX_SEGMENTS] = { [KEPT_PLAN] = plan };
    int count = KEPT_SEGMENTS + memory_image_segments(vmm->memory, fds + KEPT_SEGMENTS);

    return plan < 0
               ? -1
               : disk_conn_ask(vmm, &(struct disk_request){ .op = DISK_KEEP }, fds, count, err);
}

/* The plan and the segments, as their keeper has handed them over. */
struct kept {
    int fds[KEPT_SEGMENTS + MEMORY_MAX_SEGMENTS];
    int count;
};

static void kept_close(struct kept *kept)
{
    while (kept->count > 0)
        closep(&kept->fds[--kept->count]);
}

static int take_from_server(const struct vmm *vmm, struct kept *kept, struct error *err)
{
    for (; kept->count < (int)COUNT_OF(kept->fds); kept->count++)
        if ((kept->fds[kept->count] = disk_conn_recall(vmm, kept->count, err)) < 0)
            return err->errnum == ENOENT ? 0 : -1;
    return 0;
}

static int take_from_mapper(const struct vmm *vmm, const struct mapper_reply *reply,
                            struct kept *kept, struct error *err)
{
    int segments = MIN(reply->segment_count, MEMORY_MAX_SEGMENTS);

    for (; segments > 0 && kept->count < KEPT_SEGMENTS + segments; kept->count++) {
        int number =
            kept->count == KEPT_PLAN ? reply->plan : reply->segments[kept->count - KEPT_SEGMENTS];

        if ((kept->fds[kept->count] = vmm_open_descriptor(vmm, number, err)) < 0)
            return -1;
    }
    return 0;
}

static bool add_patched(struct vmm *vmm, const struct memory_run *runs, size_t count)
{
    uint64_t size = memory_image_size(vmm->memory);

    for (const struct memory_run *run = runs; run < runs + count; run++)
        if ((run->offset | run->size) % MEMORY_PAGE_BYTES || run->offset > size ||
            run->size > size - run->offset)
            return false;
    g_array_append_vals(vmm->patched, runs, (guint)count);
    return true;
}

static int adopt_segments(struct vmm *vmm, struct kept *kept, struct error *err)
{
    lseek(kept->fds[KEPT_PLAN], 0, SEEK_SET);

    g_autoptr(GBytes) bytes =
        file_read_fd(kept->fds[KEPT_PLAN], "the plan of its memory", PLAN_MAX_BYTES, err);
    if (!bytes)
        return -1;

    size_t size = 0;
    const struct mapper_plan *plan = g_bytes_get_data(bytes, &size);
    size_t all = size > sizeof(*plan) ? (size - sizeof(*plan)) / sizeof(plan->runs[0]) : 0;
    if (all == 0 || plan->run_count > all)
        return error_set(err, ERROR_INTERNAL, "the plan of its memory is damaged");

    vmm->mapped_at = plan->address;
    vmm->memory = memory_image_adopt(kept->fds + KEPT_SEGMENTS, kept->count - KEPT_SEGMENTS,
                                     plan->runs, plan->run_count, err);
    kept->count = KEPT_SEGMENTS;
    if (vmm->memory && !add_patched(vmm, plan->runs + plan->run_count, all - plan->run_count))
        return error_set(err, ERROR_INTERNAL, "the plan of its memory is damaged");
    return vmm->memory ? 0 : -1;
}

static int adopt_flat(struct vmm *vmm, int number, struct error *err)
{
    int fd = vmm_open_descriptor(vmm, number, err);

    vmm->memory = fd < 0 ? NULL : memory_image_adopt(&fd, 1, NULL, 0, err);
    return vmm->memory ? 0 : -1;
}

int memory_plan_adopt(struct vmm *vmm, const struct mapper_reply *reply, int flat,
                      struct error *err)
{
    AUTO(kept_close) struct kept kept = { .count = 0 };

    if ((vmm->disk_server >= 0 ? take_from_server(vmm, &kept, err)
                               : take_from_mapper(vmm, reply, &kept, err)) < 0)
        return -1;
    return kept.count > KEPT_SEGMENTS ? adopt_segments(vmm, &kept, err)
                                      : adopt_flat(vmm, flat, err);
}
