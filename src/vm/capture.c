#include "vm/capture.h"

#include "base/lock.h"

struct capture *capture_new(const struct machine *machine, struct error *err)
{
    AUTO(capture_unrefp) struct capture *capture = g_atomic_rc_box_new0(struct capture);

    g_mutex_init(&capture->lock);
    capture->machine = *machine;
    capture->layers = SCRATCH_NONE;
    capture->shared = json_array();
    capture->warnings = json_array();
    capture->memory = memory_image_new(machine_ram_bytes(machine), err);
    return capture->memory ? TAKE(capture) : NULL;
}

struct capture *capture_ref(struct capture *capture)
{
    return g_atomic_rc_box_acquire(capture);
}

static void clear(void *data)
{
    struct capture *capture = data;
    struct error ignored;

    capture_wait(capture, &ignored);
    scratch_discard(&capture->layers);
    g_clear_pointer(&capture->memory, memory_image_unref);
    g_clear_pointer(&capture->devices, g_bytes_unref);
    json_decref(capture->shared);
    json_decref(capture->warnings);
    g_mutex_clear(&capture->lock);
}

void capture_unref(struct capture *capture)
{
    g_atomic_rc_box_release_full(capture, clear);
}

static void *run_filler(void *data)
{
    struct capture *capture = data;
    bool failed = capture->fill(capture, capture->fill_data, &capture->failure) < 0 ||
                  memory_image_seal(capture->memory, &capture->failure) < 0;

    capture->state = failed ? CAPTURE_FAILED : CAPTURE_WHOLE;
    return NULL;
}

void capture_fill(struct capture *capture, capture_filler *fill, void *data)
{
    capture->fill = fill;
    capture->fill_data = data;
    capture->state = CAPTURE_FILLING;
    capture->filler = g_thread_try_new("fill", run_filler, capture, NULL);
    if (!capture->filler)
        run_filler(capture);
}

static int inherit(struct capture *capture, void *data, struct error *err)
{
    AUTO(memory_image_unrefp) struct memory_image *base = data;

    return memory_image_inherit(capture->memory, base, capture->sharing, err);
}

void capture_complete(struct capture *capture, const struct vmm *vmm)
{
    capture->sharing = vmm->mapped_at ? MEMORY_SEGMENTED : MEMORY_FLAT;
    capture_fill(capture, inherit, memory_image_ref(vmm->memory));
}

int capture_wait(struct capture *capture, struct error *err)
{
    LOCKED(&capture->lock);
    if (capture->filler)
        g_thread_join(TAKE(capture->filler));
    if (capture->state != CAPTURE_FAILED)
        return 0;
    *err = capture->failure;
    return -1;
}
