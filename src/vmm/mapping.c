#include "vmm/mapping.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/io.h"
#include "base/log.h"
#include "base/socket.h"
#include "vmm/memory_plan.h"
#include "vmm/patch.h"

#include <elf.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

enum { ANSWER_MS = 120 * 1000 };

bool mapping_can_preload(const char *program)
{
    char start[SELFMAG + 1];

    io_read_text(AT_FDCWD, program, start, sizeof(start));
    return strcmp(start, ELFMAG) == 0;
}

int mapping_library(struct error *err)
{
    return embedded_open(MAPPER_NAME, embedded_mapper, embedded_mapper_end, err);
}

/* Sends a request to the mapper. Returns the connection on which the reply will come. */
static int ask(const struct vmm *vmm, char kind, const int *fds, int count, struct error *err)
{
    AUTO(closep) int connection = socket_connect(vmm->dir, MAPPING_SOCKET, err);

    if (connection < 0 ||
        socket_send_many(connection, &kind, 1, fds, count, wait_for_ms(ANSWER_MS), err) < 0)
        return -1;
    return take_fd(&connection);
}

static int await_reply(int connection, struct mapper_reply *reply, struct error *err)
{
    if (wait_fd(wait_for_ms(ANSWER_MS), connection, POLLIN, err) < 0)
        return error_wrap(err, "wait for the VMM's mapper");
    if (recv(connection, reply, sizeof(*reply), MSG_DONTWAIT) != sizeof(*reply))
        return error_set(err, ERROR_NOT_RUNNING, "the VMM's mapper did not answer");
    return 0;
}

/* Has the mapper map `runs`, of the first `segment_count` segments of vmm->memory. */
static int map_runs(struct vmm *vmm, const GArray *runs, int segment_count, int keepalive,
                    struct error *err)
{
    AUTO(closep) int plan = memory_plan_write(vmm, runs, err);
    int fds[MAPPER_SENT_MAX] = {
        [MAPPER_SENT_KEEPALIVE] = keepalive < 0 ? plan : keepalive, [MAPPER_SENT_PLAN] = plan
    };
    int count = MIN(segment_count, memory_image_segments(vmm->memory, fds + MAPPER_SENT_SEGMENTS));
    char kind = vmm->disk_server < 0 ? MAPPER_MAP_AND_KEEP : MAPPER_MAP;
    AUTO(closep)
    int connection = plan < 0 ? -1 : ask(vmm, kind, fds, MAPPER_SENT_SEGMENTS + count, err);
    struct mapper_reply reply = { 0 };

    if (connection < 0)
        return -1;
    if (await_reply(connection, &reply, err) < 0) {
        /* The mapper could still replace the memory later, and undo the guest's newer writes. */
        pidfd_send_signal(vmm->process.pidfd, SIGKILL, NULL, 0);
        return -1;
    }
    if (!reply.replaced)
        return error_set(err, ERROR_LIMIT, "the VMM could not take a memory image");
    memory_image_offer(vmm->memory);
    return 0;
}

/*
 * The VMM gets every segment, so its guest must not have run, unless it keeps them in any case.
 * Zeros go under a patch, because a VMM that drops a private page sees what is mapped below.
 */
static int map_whole(struct vmm *vmm, int keepalive, struct error *err)
{
    g_autoptr(GArray) runs = memory_image_runs(vmm->memory);

    if (vmm->disk_server >= 0)
        g_array_append_vals(runs, vmm->patched->data, vmm->patched->len);
    return map_runs(vmm, runs, MEMORY_MAX_SEGMENTS, keepalive, err);
}

/*
 * Maps a capture into the VMM that it came from. That VMM may have been taken over, so it gets only
 * segment 0, which has nothing but its guest's own memory. It has the other runs mapped already.
 */
static int map_own_segment(struct vmm *vmm, int keepalive, struct error *err)
{
    g_autoptr(GArray) runs = memory_image_runs(vmm->memory);
    struct memory_run *all = (struct memory_run *)(void *)runs->data;
    guint count = 0;

    for (guint i = 0; i < runs->len; i++)
        if (all[i].segment == 0 || all[i].segment == MEMORY_ZEROS)
            all[count++] = all[i];
    g_array_set_size(runs, count);
    return map_runs(vmm, runs, 1, keepalive, err);
}

/*
 * The image reads as the guest's memory does, so it is a right base for later captures even if the
 * VMM has not mapped it, or only in part. That is why the disk server can be told first.
 */
static int move_onto(struct vmm *vmm, struct memory_image *image, int keepalive, struct error *err)
{
    vmm_set_memory(vmm, image);
    if (vmm->disk_server < 0)
        return map_whole(vmm, keepalive, err);
    return memory_plan_keep(vmm, err) < 0 ? -1 : map_own_segment(vmm, keepalive, err);
}

/* Sends as many ranges from `*next` on as one request has room for, and advances that. */
static int put_some_files(const struct vmm *vmm, uintptr_t address, const GArray *ranges,
                          guint *next, struct error *err)
{
    g_autoptr(GArray) batch = g_array_new(FALSE, FALSE, sizeof(struct mapper_file_range));
    struct mapper_reply reply = { 0 };
    int fds[MAPPER_SENT_MAX] = { [MAPPER_SENT_PLAN] = -1 };
    int count = MAPPER_SENT_SEGMENTS;

    for (; *next < ranges->len; ++*next) {
        const struct pmem_range *range = &g_array_index(ranges, struct pmem_range, *next);

        if (range->fd != fds[count - 1] && count == MAPPER_SENT_MAX)
            break;
        if (range->fd != fds[count - 1])
            fds[count++] = range->fd;
        g_array_append_val(batch, ((struct mapper_file_range){
                                      address + range->position, range->size, range->offset,
                                      (uint64_t)(count - 1 - MAPPER_SENT_SEGMENTS) }));
    }

    AUTO(closep)
    int plan = file_anonymous("file plan", batch->data,
                              batch->len * sizeof(struct mapper_file_range), err);
    fds[MAPPER_SENT_KEEPALIVE] = fds[MAPPER_SENT_PLAN] = plan;
    AUTO(closep) int connection = plan < 0 ? -1 : ask(vmm, MAPPER_FILES, fds, count, err);
    if (connection < 0 || await_reply(connection, &reply, err) < 0)
        return -1;
    return reply.replaced ? 0
                          : error_set(err, ERROR_LIMIT, "the VMM could not take an image's files");
}

int mapping_put_files(const struct vmm *vmm, uintptr_t address, const GArray *ranges,
                      struct error *err)
{
    for (guint next = 0; next < ranges->len;)
        if (put_some_files(vmm, address, ranges, &next, err) < 0)
            return -1;
    return 0;
}

bool mapping_has_mapper(const GArray *maps)
{
    for (guint i = 0; i < maps->len; i++)
        if (process_maps_at(maps, i)->is_mapper)
            return true;
    return false;
}

int mapping_locate(struct vmm *vmm, const struct memory_image *mapped, struct error *err)
{
    g_autoptr(GArray) maps = process_maps_read(vmm->process.pid, err);
    struct changed_pages pages = CHANGED_PAGES_NONE;

    if (!maps || !mapping_has_mapper(maps))
        return maps ? 0 : -1;
    if (changed_pages_locate(&pages, maps, mapped, err) < 0)
        return -1;
    vmm->mapped_at = pages.parts[0].address;
    return 0;
}

int mapping_begin(struct vmm *vmm, struct error *err)
{
    AUTO(memory_image_unrefp) struct memory_image *patch = TAKE(vmm->patch);
    int fds[MEMORY_MAX_SEGMENTS];

    if (patch)
        patch_list(patch, vmm->patched);
    if (vmm->mapped_at) {
        if (map_whole(vmm, -1, err) < 0 || (patch && patch_apply(patch, vmm, err) < 0))
            return -1;
        return vmm->disk_server < 0 ? 0 : memory_plan_keep(vmm, err);
    }
    if (!patch && memory_image_segments(vmm->memory, fds) == 1)
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "this %s cannot map memory from several files, unlike the one that its parent "
                     "runs in; pause and resume the parent, then fork again",
                     vmm->ops->program.title);
}

int mapping_capture(struct vmm *vmm, const struct changed_pages *pages, struct vmm_state *state,
                    int keepalive, struct error *err)
{
    struct memory_image *patch = NULL;
    struct error why_not;
    int64_t cleared = changed_pages_clear(pages, vmm, state->memory, err);

    if (cleared < 0 || (!cleared && vmm->mapped_at && patch_capture(vmm, pages, &patch, err) < 0))
        return -1;
    if (patch) {
        memory_image_unref(state->memory);
        state->memory = patch;
        state->memory_whole = true;
        return 0;
    }
    if (changed_pages_copy(pages, state->memory, err) < 0)
        return -1;

    /* A move costs the guest a page fault for each page that it uses, so it has to pay off. */
    if (!vmm->mapped_at ||
        vmm->copied_bytes + memory_image_written(state->memory) + (uint64_t)cleared <
            MEMORY_SMALL_BYTES) {
        vmm->copied_bytes += memory_image_written_windows(state->memory) * MEMORY_WINDOW_BYTES;
        return 0;
    }
    vmm->copied_bytes = 0;
    if (memory_image_inherit(state->memory, vmm->memory, MEMORY_REPLACES_BASE, err) < 0 ||
        memory_image_seal(state->memory, err) < 0)
        return -1;
    state->memory_whole = true;

    /* On failure, either the guest keeps its private pages or its VMM has been killed. */
    if (move_onto(vmm, state->memory, keepalive, &why_not) < 0)
        log_warn("a guest did not move onto its capture: %s", why_not.message);
    return 0;
}

int mapping_adopt(struct vmm *vmm, int flat, struct error *err)
{
    g_autoptr(GArray) maps = process_maps_read(vmm->process.pid, err);
    struct mapper_reply reply = { 0 };

    if (!maps)
        return -1;
    if (mapping_has_mapper(maps)) {
        AUTO(closep) int connection = ask(vmm, MAPPER_MAP_AND_KEEP, NULL, 0, err);

        if (connection < 0 || await_reply(connection, &reply, err) < 0)
            return -1;
    }
    return memory_plan_adopt(vmm, &reply, flat, err);
}
