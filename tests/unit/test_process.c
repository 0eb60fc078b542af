#include "base/file.h"
#include "base/process.h"
#include "support.h"

#include <fcntl.h>
#include <sys/socket.h>

static int run(const char *script, int64_t timeout_ms, int hangup_fd, struct error *err)
{
    const char *const argv[] = { "/bin/sh", "-c", script, NULL };
    const struct progress quiet = { .hangup_fd = hangup_fd };
    AUTO(closep) int cwd = dir_open(AT_FDCWD, ".", err);

    return process_run(argv, cwd, -1, timeout_ms, &quiet, err);
}

static void test_a_child_gets_only_the_descriptors_that_it_is_given(void **state G_GNUC_UNUSED)
{
    AUTO(closep) int careless = fcntl(STDERR_FILENO, F_DUPFD, 40);
    struct error err;

    assert_true(careless >= 40);
    assert_ok(run("ls /proc/self/fd >list", 10000, -1, &err), err);
    assert_shell("xargs <list", "0 1 2 3");
}

static void test_a_failure_quotes_the_tool(void **state G_GNUC_UNUSED)
{
    struct error err;

    assert_fails(run("seq 100000; echo last words >&2; exit 3", 10000, -1, &err) < 0, err,
                 "exited with status 3");
    assert_true(g_str_has_suffix(err.message, "100000\nlast words"));
    assert_fails(!process_find("no-such-tool", "its-package", &err), err,
                 "apt install its-package");
}

static void test_giving_up_ends_the_whole_group(void **state G_GNUC_UNUSED)
{
    struct error err;
    int ends[2];

    assert_fails(run("flock lock sleep 100 & wait", 300, -1, &err) < 0, err, "timed out");
    assert_shell("flock --wait 20 lock echo free", "free");

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    close(ends[1]);
    assert_fails(run("sleep 100", 60000, ends[0], &err) < 0, err, "went away");
    close(ends[0]);
}

static void
test_a_saved_process_is_not_mistaken_for_another_with_its_pid(void **state G_GNUC_UNUSED)
{
    const struct process self = { .pid = getpid() };
    struct process found = PROCESS_NONE;
    struct error err;
    char text[128];

    assert_ok(process_save(&self, text, sizeof(text), &err), err);
    assert_ok(process_adopt(text, &found, &err), err);
    closep(&found.pidfd);
    strchr(text, ' ')[1] ^= 1; /* another start time */
    assert_fails(process_adopt(text, &found, &err) < 0, err, "is gone");
    assert_fails(process_adopt("", &found, &err) < 0, err, "is gone");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_a_child_gets_only_the_descriptors_that_it_is_given),
        in_folder(test_a_failure_quotes_the_tool),
        in_folder(test_giving_up_ends_the_whole_group),
        cmocka_unit_test(test_a_saved_process_is_not_mistaken_for_another_with_its_pid),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
