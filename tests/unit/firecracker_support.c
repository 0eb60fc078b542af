#include "firecracker_support.h"

#include "base/file.h"
#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"
#include "vmm/firecracker/firecracker.h"
#include "vmm/patch.h"

#include <fcntl.h>

/* The fake Firecracker needs no /dev/kvm. */
struct machine machine = {
    .ops = &firecracker_ops,
    .accel = ACCEL_TCG,
    .hardware = VMM_HARDWARE_VERSION,
    .cpus = 2,
    .memory_bytes = 128 * MIB,
};

int new_folder(void)
{
    g_autofree char *name = text_random_hex(4);
    struct error err;

    return dir_ensure(AT_FDCWD, name, &err);
}

void state_clear(struct vmm_state *state)
{
    closep(&state->layers);
    g_clear_pointer(&state->memory, memory_image_unref);
    g_clear_pointer(&state->devices, g_bytes_unref);
}

struct vmm_state state_new(void)
{
    struct error err;

    return (struct vmm_state){ .layers = new_folder(),
                               .memory = memory_image_new(machine.memory_bytes, &err) };
}

struct vmm *start(const struct vmm_state *from, enum way way)
{
    struct error err;
    AUTO(closep) int dir = new_folder();
    AUTO(closep) int image = file_open(AT_FDCWD, "image", &err);
    AUTO(closep) int kernel = way == BOOT ? file_open(AT_FDCWD, "kernel", &err) : -1;
    AUTO(closep) int initramfs = file_anonymous("initramfs", "initramfs", 9, &err);
    AUTO(memory_image_unrefp)
    struct memory_image *nothing = memory_image_new(machine.memory_bytes, &err);
    const struct vmm_launch launch = { .machine = &machine,
                                       .dir = dir,
                                       .image = image,
                                       .layers = way == SPARE ? -1 : from->layers,
                                       .memory = way == SPARE ? nothing : from->memory,
                                       .spare_disk_bytes = way == SPARE ? DISK_BYTES : 0,
                                       .without_network = true,
                                       .kernel = kernel,
                                       .initramfs = initramfs,
                                       .arguments = "" };

    struct vmm *vmm = firecracker_ops.start(&launch, &err);
    assert_ok(vmm ? 0 : -1, err);
    if (way == SPARE)
        assert_ok(firecracker_ops.assign(vmm, from->memory, from->layers, &err), err);
    return vmm;
}

const char *ask(const struct vmm *vmm, const char *command)
{
    static char answer[16];
    g_autofree char *line = g_strconcat(command, "\n", NULL);
    struct wait wait = wait_for_ms(30000);
    struct error err;
    int length = -1;
    char byte;

    socket_send(vmm->agent, line, strlen(line), -1, wait, &err);
    while (wait_fd(wait, vmm->agent, POLLIN, &err) == 0 && read(vmm->agent, &byte, 1) == 1 &&
           (length < 0 || byte != '\n'))
        if (length >= 0)
            answer[length++] = byte;
        else if (byte == '=')
            length = 0;
    answer[MAX(length, 0)] = '\0';
    return answer;
}

bool agent_answers(struct vmm *vmm)
{
    return *ask(vmm, "hello");
}

uint64_t copied_bytes(struct memory_image *image)
{
    return memory_image_base(image) == image ? memory_image_written(image) : patch_size(image);
}

struct vmm_state captured(struct vmm *vmm, uint64_t *changed)
{
    struct vmm_state state = state_new();
    struct error err;

    assert_ok(firecracker_ops.prepare_capture(vmm, &err), err);
    assert_ok(firecracker_ops.capture(vmm, &state, &err), err);
    if (changed)
        *changed = copied_bytes(state.memory);
    if (!state.memory_whole) {
        assert_ok(memory_image_inherit(state.memory, vmm->memory,
                                       vmm->mapped_at ? MEMORY_SEGMENTED : MEMORY_FLAT, &err),
                  err);
        assert_ok(memory_image_seal(state.memory, &err), err);
    }
    return state;
}

void capture_and_drop(struct vmm *vmm, uint64_t *changed)
{
    struct vmm_state state = captured(vmm, changed);

    state_clear(&state);
}

struct vmm *child_of(const struct vmm_state *from, enum way way)
{
    struct vmm *vmm = start(from, way);
    struct error err;

    assert_ok(firecracker_ops.resume(vmm, from->devices, &err), err);
    return vmm;
}

struct vmm_state boot_snapshot(const char *fault)
{
    AUTO(state_clear) struct vmm_state empty = state_new();
    struct error err;
    AUTO(closep) int disk = file_create(empty.layers, VMM_BASE_DISK, &err);

    assert_shell("rm -f kernel image; printf kernel >kernel; touch image", "");
    assert_true(io_write_all(disk, "disk", 4) == 0 && ftruncate(disk, DISK_BYTES) == 0);
    assert_ok(memory_image_seal(empty.memory, &err), err);

    AUTO(vmm_destroyp) struct vmm *first = start(&empty, BOOT);
    assert_true(agent_answers(first));

    struct vmm_state booted = captured(first, NULL);
    g_autoptr(GBytes) saved = booted.devices;
    char *text = g_strdup_printf("{\"fault\": \"%s\", %s", fault,
                                 (const char *)g_bytes_get_data(saved, NULL) + 1);
    booted.devices = g_bytes_new_take(text, strlen(text));
    return booted;
}

struct vmm *restored(const char *fault)
{
    AUTO(state_clear) struct vmm_state booted = boot_snapshot(fault);
    struct vmm *vmm = child_of(&booted, RESTORE);

    assert_true(agent_answers(vmm));
    return vmm;
}

struct vmm *adopted(struct vmm *vmm)
{
    struct error err;
    AUTO(closep) int dir = dir_open(vmm->dir, ".", &err);

    firecracker_ops.release(vmm);
    vmm = firecracker_ops.adopt(dir, &err);
    if (!vmm)
        g_error("%s", err.message);
    return vmm;
}
