/* Tests the Firecracker backend, in its jail, against fake_firecracker.py. */
#include "base/file.h"
#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"
#include "support.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/firecracker.h"

#include <fcntl.h>

/* The fake Firecracker needs no /dev/kvm. */
static const struct machine machine = {
    .ops = &firecracker_ops,
    .accel = ACCEL_TCG,
    .hardware = VMM_HARDWARE_VERSION,
    .cpus = 2,
    .memory_bytes = 128 * MIB,
};

static int new_folder(void)
{
    g_autofree char *name = text_random_hex(4);
    struct error err;

    return dir_ensure(AT_FDCWD, name, &err);
}

static void state_clear(struct vmm_state *state)
{
    closep(&state->layers);
    g_clear_pointer(&state->memory, memory_image_unref);
    g_clear_pointer(&state->devices, g_bytes_unref);
}

static struct vmm_state state_new(void)
{
    struct error err;

    return (struct vmm_state){ .layers = new_folder(),
                               .memory = memory_image_new(machine.memory_bytes, &err) };
}

static struct vmm *start(const struct vmm_state *from, bool boot)
{
    struct error err;
    AUTO(closep) int dir = new_folder();
    AUTO(closep) int image = file_open(AT_FDCWD, "image", &err);
    AUTO(closep) int kernel = boot ? file_open(AT_FDCWD, "kernel", &err) : -1;
    AUTO(closep) int initramfs = file_anonymous("initramfs", "initramfs", 9, &err);
    const struct vmm_launch launch = { .machine = &machine,
                                       .dir = dir,
                                       .image = image,
                                       .layers = from->layers,
                                       .memory = from->memory,
                                       .without_network = true,
                                       .kernel = kernel,
                                       .initramfs = initramfs,
                                       .arguments = "" };

    assert_ok(memory_image_seal(from->memory, &err), err);
    struct vmm *vmm = firecracker_ops.start(&launch, &err);
    assert_ok(vmm ? 0 : -1, err);
    return vmm;
}

static bool agent_answers(struct vmm *vmm)
{
    AUTO(closep) int agent = take_fd(&vmm->agent);
    struct wait wait = wait_for_ms(30000);
    struct error err;
    char byte = 0;

    socket_send(agent, "?", 1, -1, wait, &err);
    while (byte != '?' && wait_fd(wait, agent, POLLIN, &err) == 0 && read(agent, &byte, 1) == 1)
        continue;
    return byte == '?';
}

/* Boots a VM, captures it, and restores the capture in a Firecracker that has this fault. */
static struct vmm *restored(const char *fault)
{
    AUTO(state_clear) struct vmm_state empty = state_new();
    AUTO(state_clear) struct vmm_state booted = state_new();
    struct error err;

    assert_shell("printf kernel >kernel; touch image", "");
    assert_ok(file_write(empty.layers, VMM_BASE_DISK, "disk", 4, false, &err), err);
    AUTO(vmm_destroyp) struct vmm *first = start(&empty, true);
    assert_true(agent_answers(first));
    assert_ok(firecracker_ops.capture(first, &booted, &err), err);

    g_autofree char *text = g_strdup_printf(
        "{\"fault\": \"%s\", %s", fault, (const char *)g_bytes_get_data(booted.devices, NULL) + 1);
    g_autoptr(GBytes) devices = g_bytes_new_static(text, strlen(text));
    struct vmm *vmm = start(&booted, false);
    assert_ok(firecracker_ops.resume(vmm, devices, &err), err);
    assert_true(agent_answers(vmm));
    return vmm;
}

static void assert_page(const struct memory_image *image, off_t page, const char *expected)
{
    char text[5] = "";

    io_pread_all(memory_image_fd(image), text, 4, page * MEMORY_PAGE_BYTES);
    assert_string_equal(text, expected);
}

static void test_each_capture_has_the_pages_since_the_restore(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    struct error err;

    assert_true(vmm->jail & JAIL_SECCOMP);
    assert_page(vmm->memory, 1, "boot");
    for (int i = 0; i < 2; i++) {
        AUTO(state_clear) struct vmm_state capture = state_new();

        assert_ok(firecracker_ops.prepare_capture(vmm, &err), err);
        assert_ok(firecracker_ops.capture(vmm, &capture, &err), err);
        assert_page(capture.memory, 1, "");
        assert_page(capture.memory, 2, "load");
        g_autoptr(GBytes) disk = file_read(capture.layers, VMM_BASE_DISK, 100, &err);
        assert_string_equal(g_bytes_get_data(disk, NULL), "disk");
        assert_true(agent_answers(vmm));
    }
    assert_fails(fc_api_do(vmm, "PATCH", "/vm", json_pack("{s:s, s:i}", "state", "Paused", "x", 1),
                           &err) < 0,
                 err, "wrong members");
}

static void test_a_failed_capture_leaves_the_guest_reachable(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = { { "full", "No space left" },
                                            { "garbage", "no proper answer" } };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_free(shell("rm -f kernel image"));
        AUTO(vmm_destroyp) struct vmm *vmm = restored(cases[i][0]);
        AUTO(state_clear) struct vmm_state capture = state_new();

        assert_fails(firecracker_ops.capture(vmm, &capture, &err) < 0, err, cases[i][1]);
        AUTO_JSON *instance = fc_api_query(vmm, "GET", "/", NULL, &err);
        assert_string_equal(json_get_text(instance, "state"), "Running");
        assert_true(agent_answers(vmm));
    }
}

/* Puts the VM through `states`, and then adopts it as a new daemon would. */
static bool answers_when_adopted(struct vmm **vmm, const char *const *states)
{
    struct error err;
    AUTO(closep) int dir = dir_open((*vmm)->dir, ".", &err);

    for (; *states; states++)
        assert_ok(fc_api_do(*vmm, "PATCH", "/vm", json_pack("{s:s}", "state", *states), &err), err);
    firecracker_ops.release(*vmm);
    *vmm = firecracker_ops.adopt(dir, &err);
    if (!*vmm)
        g_error("%s", err.message);
    return agent_answers(*vmm);
}

static void test_adoption_never_resumes_without_a_snapshot(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");

    assert_true(answers_when_adopted(&vmm, (const char *[]){ NULL }));
    assert_true(answers_when_adopted(&vmm, (const char *[]){ "Paused", NULL }));
    assert_false(answers_when_adopted(&vmm, (const char *[]){ "Paused", "Resumed", NULL }));
}

static void test_other_hardware_versions_are_refused(void **state G_GNUC_UNUSED)
{
    for (int step = -1; step <= 1; step += 2) {
        AUTO(state_clear) struct vmm_state empty = state_new();
        AUTO(closep) int dir = new_folder();
        struct machine other = machine;
        const struct vmm_launch launch = {
            .machine = &other, .dir = dir, .image = -1, .memory = empty.memory, .kernel = -1
        };
        struct error err;

        other.hardware = (step < 0 ? VMM_HARDWARE_OLDEST : VMM_HARDWARE_VERSION) + step;
        assert_fails(!firecracker_ops.start(&launch, &err), err, step < 0 ? "older" : "newer");
    }
}

static void test_a_link_in_a_sockets_place_is_not_followed(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    g_autofree char *path = g_strdup_printf("/proc/%d/cwd/link.sock", vmm->process.pid);
    struct error err;

    assert_int_equal(symlink(FC_API_SOCKET, path), 0);
    assert_fails(fc_api_find_socket(vmm, "link.sock", &err) < 0, err, "is no socket");
}

static void test_a_vm_keeps_the_snapshot_version_of_its_binary(void **state G_GNUC_UNUSED)
{
    struct vmm *first = restored("");
    struct error err;
    AUTO(closep) int dir = dir_open(first->dir, ".", &err);

    assert_int_equal(first->snapshot_version.major, 10);
    firecracker_ops.release(first);
    AUTO(vmm_destroyp) struct vmm *adopted = firecracker_ops.adopt(dir, &err);
    assert_ok(adopted ? 0 : -1, err);
    assert_int_equal(adopted->snapshot_version.major, 10);

    struct machine older = machine;
    AUTO(closep) int empty = new_folder();
    const struct vmm_launch launch = { .machine = &older, .dir = empty, .image = -1, .kernel = -1 };
    older.snapshot_version.major = 9;
    assert_fails(!firecracker_ops.start(&launch, &err), err, "snapshot version 9.0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_each_capture_has_the_pages_since_the_restore),
        in_folder(test_a_failed_capture_leaves_the_guest_reachable),
        in_folder(test_adoption_never_resumes_without_a_snapshot),
        in_folder(test_a_link_in_a_sockets_place_is_not_followed),
        in_folder(test_a_vm_keeps_the_snapshot_version_of_its_binary),
        in_folder(test_other_hardware_versions_are_refused),
    };

    jail_configure(UINT32_MAX);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
