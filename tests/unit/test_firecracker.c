/* Tests the Firecracker backend, in its jail, against fake_firecracker.py. */
#include "base/file.h"
#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"
#include "firecracker_support.h"
#include "resources/host_stats.h"
#include "vm/vm.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/firecracker.h"
#include "vmm/patch.h"

#include <fcntl.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/stat.h>

/* What the layers in `dir` take that no other folder shares. */
static uint64_t own_disk_bytes(int dir)
{
    struct layers layers;
    struct error err;
    struct stat status;
    uint64_t bytes = 0;

    assert_ok(layers_scan(&layers, dir, &err), err);
    for (int i = 0; i < layers.count; i++)
        if (fstatat(dir, layers_file_name(layers.numbers[i]).text, &status, 0) == 0 &&
            status.st_nlink == 1)
            bytes += (uint64_t)status.st_blocks * 512;
    return bytes;
}

/* Returns the bytes that a repeated capture and a child take, of a guest with 40 MiB in each. */
static uint64_t fork_a_large_parent(enum way way)
{
    AUTO(vmm_destroyp) struct vmm *parent = restored("");

    assert_done(parent, "poke 12000 full 10240");
    assert_done(parent, "write 65530 full 10485760");
    capture_and_drop(parent, NULL);
    assert_done(parent, "poke 20000 more");
    assert_done(parent, "poke 1 anew");
    assert_done(parent, "write 65534 more");

    AUTO(state_clear) struct vmm_state second = captured(parent, NULL);
    AUTO(vmm_destroyp) struct vmm *child = child_of(&second, way);
    assert_done(parent, "poke 12001 late");
    assert_done(parent, "write 65530 late");
    assert_done(child, "poke 12002 mine");
    assert_done(child, "write 65538 mine");

    static const char *const seen[][3] = {
        { "loaded", "boot", "anew" },     { "peek 12001", "late", "full" },
        { "peek 12002", "full", "mine" }, { "peek 20000", "more", "more" },
        { "peek 22239", "full", "full" }, { "peek 22240", "....", "...." },
        { "read 0", "disk", "disk" },     { "read 65530", "late", "full" },
        { "read 65534", "more", "more" }, { "read 65538", "full", "mine" },
    };
    for (size_t i = 0; i < COUNT_OF(seen); i++) {
        assert_answer(parent, seen[i][0], seen[i][1]);
        assert_answer(child, seen[i][0], seen[i][2]);
    }
    return copied_bytes(second.memory) + own_disk_bytes(second.layers) + own_disk_bytes(child->dir);
}

static void test_a_fork_costs_what_changed(void **state G_GNUC_UNUSED)
{
    struct error err;

    assert_ok(firecracker_ops.check_host(&err), err);
    assert_in_range(fork_a_large_parent(RESTORE), 0, MIB);
    assert_in_range(fork_a_large_parent(SPARE), 0, MIB);

    /* The control has no disk server, and so copies the disk. It is right all the same. */
    jail_configure(0);
    assert_fails(firecracker_ops.check_host(&err) < 0, err, "would copy the whole disk");
    assert_in_range(fork_a_large_parent(RESTORE), 80 * MIB, DISK_BYTES);
    jail_configure(UINT32_MAX);
}

static void test_written_memory_is_held_once(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    uint64_t before = host_stats_private_bytes(vmm->process.pid);
    uint64_t changed;

    assert_done(vmm, "poke 12000 full 10240");
    assert_in_range(memory_image_waste(vmm->memory), 0, MIB);
    assert_in_range(host_stats_private_bytes(vmm->process.pid), before + 39 * MIB, UINT32_MAX);

    capture_and_drop(vmm, &changed);
    assert_in_range(changed, 40 * MIB, 41 * MIB);
    assert_in_range(host_stats_private_bytes(vmm->process.pid), 0, before + 4 * MIB);

    vmm = adopted(vmm);
    assert_done(vmm, "poke 30000 next");
    AUTO(state_clear) struct vmm_state next = captured(vmm, &changed);
    AUTO(vmm_destroyp) struct vmm *child = child_of(&next, RESTORE);
    assert_int_equal(changed, MEMORY_PAGE_BYTES);
    assert_answer(child, "peek 12000", "full");
    assert_answer(child, "peek 30000", "next");
}

static void test_memory_in_two_mappings_is_captured_whole(void **state G_GNUC_UNUSED)
{
    uint64_t usual = machine.memory_bytes;

    machine.memory_bytes = 3 * GIB + 2 * MIB;
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    assert_done(vmm, "poke 786431 both 2");

    AUTO(state_clear) struct vmm_state next = captured(vmm, NULL);
    AUTO(vmm_destroyp) struct vmm *child = child_of(&next, RESTORE);
    machine.memory_bytes = usual;
    assert_answer(child, "peek 786431", "both");
    assert_answer(child, "peek 786432", "both");
}

/*
 * Returns a guest whose shared segment has "seen" in the pages from 12000, and which has since
 * overwritten page 12160. With `as_patch` it has changed little else.
 */
static struct vmm *parent_that_wiped(bool as_patch)
{
    struct vmm *parent = restored("");

    assert_done(parent, "poke 12000 seen 8400");
    capture_and_drop(parent, NULL);
    assert_done(parent, "poke 12160 gone");
    if (!as_patch)
        assert_done(parent, "poke 24000 more 1100");
    return parent;
}

static struct vmm *forked(struct vmm *parent)
{
    AUTO(state_clear) struct vmm_state capture = captured(parent, NULL);

    return child_of(&capture, RESTORE);
}

/* The control is a VMM without the jail. */
static void test_a_vmm_cannot_read_what_its_parent_overwrote(void **state G_GNUC_UNUSED)
{
    for (int as_patch = 0; as_patch <= 1; as_patch++) {
        AUTO(vmm_destroyp) struct vmm *parent = parent_that_wiped(as_patch);

        for (int jailed = 0; jailed <= 1; jailed++) {
            jail_configure(jailed ? UINT32_MAX : 0);

            AUTO(vmm_destroyp) struct vmm *child = forked(parent);
            const char *found = jailed ? "-" : "seen";

            assert_int_equal(child->patched->len > 0, as_patch);
            assert_answer(child, "peek 12160", "gone");
            assert_answer(child, "descriptors 12160 seen", found);
            if (as_patch)
                assert_answer(child, "drop 12160", jailed ? "...." : "seen");
            assert_answer(child, "widen 12160", found);
        }
    }
}

/* The control is a daemon that forgets where the patch was. */
static void test_a_capture_never_takes_the_page_under_a_patch(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *parent = parent_that_wiped(true);
    AUTO(vmm_destroyp) struct vmm *rogue = adopted(forked(parent));
    g_autofree char *window = g_malloc(MEMORY_WINDOW_BYTES);
    struct error err;

    assert_done(rogue, "disguise 12160");
    for (int forgets = 0; forgets <= 1; forgets++) {
        if (forgets)
            g_array_set_size(rogue->patched, 0);

        AUTO(vmm_destroyp) struct vmm *child = forked(rogue);
        AUTO(memory_image_unrefp) struct memory_image *paused = changed_pages_overlay(rogue, &err);

        assert_answer(child, "peek 12160", forgets ? "seen" : "....");
        assert_answer(child, "peek 12161", "seen");
        assert_ok(memory_image_read(paused, 12160 / MEMORY_WINDOW_PAGES, window, &err), err);
        assert_string_equal(window, forgets ? "seen" : "");
    }
}

/* The control is the guest's own page, which the VMM does find in what it was sent. */
static void test_a_guest_that_moves_gets_only_its_own_segment(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *parent = parent_that_wiped(false);
    AUTO(vmm_destroyp) struct vmm *rogue = forked(parent);
    int segments[MEMORY_MAX_SEGMENTS];

    assert_done(rogue, "intercept");
    assert_done(rogue, "poke 22000 mine 8400");
    capture_and_drop(rogue, NULL);
    assert_true(memory_image_segments(rogue->memory, segments) > 1);
    assert_answer(rogue, "descriptors 22000 mine", "mine");
    assert_answer(rogue, "descriptors 12160 seen", "-");

    /* The VMM has not mapped its new image, which is a right base all the same. */
    assert_done(rogue, "poke 22001 late");
    AUTO(vmm_destroyp) struct vmm *child = forked(rogue);
    assert_answer(child, "peek 12160", "gone");
    assert_answer(child, "peek 22000", "mine");
    assert_answer(child, "peek 22001", "late");
}

static int layer_count(const struct vmm *vmm)
{
    struct layers layers;
    struct error err;

    assert_ok(layers_scan(&layers, vmm->dir, &err), err);
    return layers.count;
}

static void test_layers_are_merged_and_survive_adoption(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    struct layers layers;
    struct error err;

    for (int i = 0; i < 2 * LAYERS_MAX; i++) {
        g_autofree char *write = g_strdup_printf("write %d %04d", i * 50000, i);
        int count = layer_count(vmm);

        /* Only a guest that has written needs a new layer. */
        if (i % 2 == 0)
            assert_done(vmm, write);
        capture_and_drop(vmm, NULL);
        assert_in_range(layer_count(vmm), 2, i % 2 ? count : 13);
    }

    /* A daemon dies with a new layer ready, and the next one with a layer half made. */
    for (int half_made = 0; half_made <= 1; half_made++) {
        assert_done(vmm, half_made ? "write 4 more" : "write 8 last");
        assert_ok(layers_scan(&layers, vmm->dir, &err), err);
        assert_ok(layers_push(&layers, &err), err);
        AUTO(closep) int top = layers_open(&layers, layers.count - 1, true, &err);
        assert_true(!half_made || ftruncate(top, 10) == 0);
        vmm = adopted(vmm);
    }

    AUTO(state_clear) struct vmm_state capture = captured(vmm, NULL);
    AUTO(vmm_destroyp) struct vmm *child = child_of(&capture, SPARE);
    assert_answer(child, "read 4", "more");
    assert_answer(child, "read 8", "last");
    for (int i = 0; i < 2 * LAYERS_MAX; i += 2) {
        g_autofree char *read = g_strdup_printf("read %d", i * 50000);
        g_autofree char *expected = g_strdup_printf("%04d", i);

        assert_answer(child, read, expected);
    }
}

static pid_t disk_server_of(const struct vmm *vmm)
{
    g_autofree char *path =
        g_strdup_printf("/proc/%d/task/%d/children", vmm->process.pid, vmm->process.pid);
    char children[32];

    assert_true(io_read_text(AT_FDCWD, path, children, sizeof(children)) > 0);
    return (pid_t)strtol(children, NULL, 10);
}

static void
test_a_vm_ends_with_its_disk_server_and_keeps_what_it_flushed(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    AUTO(closep) int left = new_folder();
    AUTO(closep) int flat = new_folder();
    struct error err;
    char text[64] = "";

    assert_done(vmm, "write 4 kept");
    assert_done(vmm, "flush");
    assert_done(vmm, "write 1000000 lost");

    /* The service manager's SIGTERM reaches every process, and must not end this one. */
    assert_int_equal(kill(disk_server_of(vmm), SIGTERM), 0);
    assert_answer(vmm, "read 1000000", "lost");
    assert_int_equal(kill(disk_server_of(vmm), SIGKILL), 0);
    assert_true(process_ended(&vmm->process, 30000, text, sizeof(text)));

    assert_ok(layers_salvage(vmm->dir, DISK_BYTES, left, &err), err);
    AUTO(closep) int disk = layers_flatten(left, flat, &err);
    assert_int_equal(io_pread_all(disk, text, 8, 0), 8);
    assert_memory_equal(text, "diskkept", 8);
    assert_int_equal(io_pread_all(disk, text, 4, 1000000), 4);
    assert_memory_equal(text, "\0\0\0\0", 4);
}

static void test_a_stopped_disk_server_does_not_keep_its_vm_alive(void **state G_GNUC_UNUSED)
{
    struct vmm *vmm = restored("");
    pid_t server = disk_server_of(vmm);
    pid_t pid = vmm->process.pid;

    assert_int_equal(kill(server, SIGSTOP), 0);
    vmm_destroy(vmm);
    assert_true(kill(pid, 0) < 0 && kill(server, 0) < 0);
}

static void test_only_the_disk_server_has_the_layers(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    g_autofree char *script = g_strdup_printf(
        "for pid in %d %d; do ls -l /proc/$pid/fd | grep -c '/disk\\.' || true; done;"
        "cd /proc; grep -h ^Seccomp_filters %d/status $(dirname $(grep -l mapper "
        "%d/task/*/comm))/status |"
        "{ read -r _ jail; read -r _ mapper; echo $((mapper - jail)); }",
        vmm->process.pid, disk_server_of(vmm), disk_server_of(vmm), vmm->process.pid);

    /* The last line says that the mapper's thread has a seccomp filter beyond the jail's. */
    assert_shell(script, "0\n2\n1");
}

static void test_a_load_that_maps_no_memory_fails_with_its_cause(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = { { "refusal", "wrong checksum" },
                                            { "shared", "in an unknown way" } };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(state_clear) struct vmm_state booted = boot_snapshot(cases[i][0]);
        AUTO(vmm_destroyp) struct vmm *vmm = start(&booted, RESTORE);

        assert_fails(firecracker_ops.resume(vmm, booted.devices, &err) < 0, err, cases[i][1]);
    }
}

static void test_each_capture_has_the_pages_since_the_restore(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    struct error err;
    uint64_t changed;

    assert_true(vmm->jail & JAIL_SECCOMP);
    for (int i = 0; i < 2; i++) {
        capture_and_drop(vmm, &changed);
        g_autofree char *log = vmm_log_text(vmm->dir);

        assert_int_equal(changed, MEMORY_PAGE_BYTES);
        assert_string_equal(log, "");
        assert_true(agent_answers(vmm));
    }
    assert_fails(fc_api_do(vmm, "PATCH", "/vm", json_pack("{s:s, s:i}", "state", "Paused", "x", 1),
                           &err) < 0,
                 err, "wrong members");
}

static void test_a_failed_capture_leaves_the_guest_reachable(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = { { "full", "No space left" },
                                            { "memory first", "saves no state without memory" },
                                            { "garbage", "no proper answer" } };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(vmm_destroyp) struct vmm *vmm = restored(cases[i][0]);
        AUTO(state_clear) struct vmm_state capture = state_new();

        assert_done(vmm, "write 0 kept");
        assert_fails(firecracker_ops.capture(vmm, &capture, &err) < 0, err, cases[i][1]);
        assert_int_equal(layer_count(vmm), 2);
        assert_answer(vmm, "read 0", "kept");
        AUTO_JSON *instance = fc_api_query(vmm, "GET", "/", NULL, &err);
        assert_string_equal(json_get_text(instance, "state"), "Running");
        assert_true(agent_answers(vmm));
    }
}

/* Puts the VM through `states`, and then adopts it as a new daemon would. */
static bool answers_when_adopted(struct vmm **vmm, const char *const *states)
{
    struct error err;

    for (; *states; states++)
        assert_ok(fc_api_do(*vmm, "PATCH", "/vm", json_pack("{s:s}", "state", *states), &err), err);
    *vmm = adopted(*vmm);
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

    assert_int_equal(first->snapshot_version.major, 10);
    AUTO(vmm_destroyp) struct vmm *again = adopted(first);
    assert_int_equal(again->snapshot_version.major, 10);

    struct machine older = machine;
    AUTO(closep) int empty = new_folder();
    const struct vmm_launch launch = { .machine = &older, .dir = empty, .image = -1, .kernel = -1 };
    older.snapshot_version.major = 9;
    assert_fails(!firecracker_ops.start(&launch, &err), err, "snapshot version 9.0");
}

static void test_a_disk_limit_stays_out_of_the_saved_state(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    struct vm vm = { .vmm = vmm, .machine = machine };
    AUTO(closep) int scratch = new_folder();
    struct error err;

    throttle_choose(&vm.throttle, &(struct rates){ { 100000, 50 } }, machine.memory_bytes);
    assert_ok(throttle_enforce(&vm.throttle, vmm, &err), err);
    assert_answer(vmm, "rate bandwidth", "100000");
    assert_answer(vmm, "rate ops", "50");
    assert_answer(vmm, "burst bandwidth", "0");

    /* The control: Firecracker itself saves the limit. */
    AUTO(state_clear) struct vmm_state plain = captured(vmm, NULL);
    AUTO(vmm_destroyp) struct vmm *heir = child_of(&plain, RESTORE);
    assert_answer(heir, "rate bandwidth", "100000");

    AUTO(capture_unrefp) struct capture *capture = vm_capture(&vm, NULL, scratch, &err);
    assert_ok(capture ? capture_wait(capture, &err) : -1, err);
    assert_answer(vmm, "rate bandwidth", "100000");
    assert_answer(vmm, "burst bandwidth", "268435456");

    const struct vmm_state saved = { .layers = capture->layers.fd,
                                     .memory = capture->memory,
                                     .devices = capture->devices };
    AUTO(vmm_destroyp) struct vmm *child = child_of(&saved, SPARE);
    assert_answer(child, "rate bandwidth", "-");
    assert_answer(child, "rate ops", "-");
}

static void test_a_vm_without_a_disk_limit_is_asked_nothing(void **state G_GNUC_UNUSED)
{
    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    g_autofree char *socket = g_strdup_printf("/proc/%d/cwd/" FC_API_SOCKET, vmm->process.pid);
    struct throttle throttle = { 0 };
    struct error err;

    assert_true(unlink(socket) == 0 && symlink("nowhere", socket) == 0);
    for (int64_t iops = 0; iops <= 10; iops += 10) {
        throttle_choose(&throttle, &(struct rates){ { 0, iops, MIB } }, machine.memory_bytes);
        assert_int_equal(throttle_relax(&throttle, vmm, &err), iops ? -1 : 0);
        assert_int_equal(throttle_enforce(&throttle, vmm, &err), iops ? -1 : 0);
        assert_int_equal(throttle_begin_save(&throttle, vmm, &err), 0);
    }
}

/* The control for the tests of memory. It runs in a process of its own, which may not trace. */
static void test_without_ptrace_a_fork_copies_all_memory(void **state G_GNUC_UNUSED)
{
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ALLOW);
    struct error err;

    assert_int_equal(seccomp_rule_add(rules, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ptrace), 1,
                                      SCMP_A0(SCMP_CMP_EQ, PTRACE_SEIZE)),
                     0);
    assert_int_equal(seccomp_load(rules), 0);
    seccomp_release(rules);
    assert_fails(firecracker_ops.check_host(&err) < 0, err, "would copy all memory");
    assert_in_range(fork_a_large_parent(RESTORE), 40 * MIB, 42 * MIB);

    AUTO(vmm_destroyp) struct vmm *vmm = restored("");
    assert_done(vmm, "poke 12000 full 10240");
    assert_in_range(memory_image_waste(vmm->memory), 40 * MIB, 42 * MIB);
}

int main(int argc, char **argv G_GNUC_UNUSED)
{
    const struct CMUnitTest control[] = {
        in_folder(test_without_ptrace_a_fork_copies_all_memory),
        in_folder(test_memory_in_two_mappings_is_captured_whole),
    };
    const struct CMUnitTest tests[] = {
        in_folder(test_a_fork_costs_what_changed),
        in_folder(test_written_memory_is_held_once),
        in_folder(test_memory_in_two_mappings_is_captured_whole),
        in_folder(test_a_vmm_cannot_read_what_its_parent_overwrote),
        in_folder(test_a_capture_never_takes_the_page_under_a_patch),
        in_folder(test_a_guest_that_moves_gets_only_its_own_segment),
        in_folder(test_layers_are_merged_and_survive_adoption),
        in_folder(test_a_vm_ends_with_its_disk_server_and_keeps_what_it_flushed),
        in_folder(test_a_stopped_disk_server_does_not_keep_its_vm_alive),
        in_folder(test_only_the_disk_server_has_the_layers),
        in_folder(test_a_load_that_maps_no_memory_fails_with_its_cause),
        in_folder(test_each_capture_has_the_pages_since_the_restore),
        in_folder(test_a_failed_capture_leaves_the_guest_reachable),
        in_folder(test_adoption_never_resumes_without_a_snapshot),
        in_folder(test_a_link_in_a_sockets_place_is_not_followed),
        in_folder(test_a_vm_keeps_the_snapshot_version_of_its_binary),
        in_folder(test_other_hardware_versions_are_refused),
        in_folder(test_a_disk_limit_stays_out_of_the_saved_state),
        in_folder(test_a_vm_without_a_disk_limit_is_asked_nothing),
    };

    if (access("/dev/fuse", R_OK | W_OK) < 0) {
        perror("These tests need /dev/fuse, whose usual mode is 0666");
        return 1;
    }
    jail_configure(UINT32_MAX);
    return argc > 1 ? cmocka_run_group_tests(control, NULL, NULL)
                    : cmocka_run_group_tests(tests, NULL, NULL);
}
