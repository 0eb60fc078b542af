#include "base/file.h"
#include "jail/apparmor.h"
#include "jail/jail.h"
#include "jail/tool.h"
#include "support.h"

#include <fcntl.h>

/* Whether a script, jailed by these mechanisms, can write to a file that it was given to read. */
static bool can_write(uint32_t wanted, uint32_t *mechanisms)
{
    struct error err;
    char how[64];

    assert_shell("rm -f shared; touch shared; printf '#!/bin/sh\\nchmod 600 /proc/self/fd/3\\n"
                 "echo >/proc/self/fd/3' >script; chmod +x script",
                 "");
    g_autofree char *script = g_canonicalize_filename("script", NULL);
    AUTO(closep) int shared = file_open(AT_FDCWD, "shared", &err);
    AUTO(closep) int cwd = dir_open(AT_FDCWD, ".", &err);
    AUTO(process_kill) struct process child = PROCESS_NONE;
    const struct process_spec spec = { .path = script,
                                       .argv = (const char *[]){ script, NULL },
                                       .fds = (int[]){ -1, -1, -1, shared },
                                       .fd_count = 4,
                                       .cwd = cwd };

    /* The script's children have no /proc/self/fd of their own, and see the script's. */
    jail_configure(JAIL_NAMESPACES | wanted);
    assert_ok(jail_spawn(&(struct jail_spec){ 0 }, &spec, &child, mechanisms, &err), err);
    assert_true(process_ended(&child, 30000, how, sizeof(how)));
    return lseek(shared, 0, SEEK_END) > 0;
}

static void test_seccomp_and_landlock_each_keep_a_descriptor_read_only(void **state G_GNUC_UNUSED)
{
    uint32_t mechanisms;

    assert_true(can_write(0, &mechanisms));
    assert_false(can_write(JAIL_SECCOMP, &mechanisms));

    bool written = can_write(JAIL_LANDLOCK, &mechanisms);
    assert_int_equal(written, !(mechanisms & JAIL_LANDLOCK));
}

/* Whether a command succeeds that is followed by the id of another process in the same jail. */
static bool can_do(uint32_t wanted, const char *command)
{
    const char *script = "#!/bin/sh\nsleep 60 &\n$1 $!\n";
    g_autofree char *path = g_canonicalize_filename("script", NULL);
    struct error err;
    AUTO(closep) int cwd = dir_open(AT_FDCWD, ".", &err);
    AUTO(process_kill) struct process child = PROCESS_NONE;
    const struct process_spec spec = { .path = path,
                                       .argv = (const char *[]){ path, command, NULL },
                                       .fds = (int[]){ -1, -1, -1 },
                                       .fd_count = 3,
                                       .cwd = cwd };
    char how[64];

    assert_true(g_file_set_contents_full(path, script, -1, G_FILE_SET_CONTENTS_NONE, 0700, NULL));
    jail_configure(JAIL_NAMESPACES | wanted);
    assert_ok(jail_spawn(&(struct jail_spec){ 0 }, &spec, &child, &wanted, &err), err);
    assert_true(process_ended(&child, 30000, how, sizeof(how)));
    return process_succeeded(&child);
}

static void test_a_jailed_process_cannot_stop_another(void **state G_GNUC_UNUSED)
{
    assert_true(can_do(0, "kill -STOP"));
    assert_false(can_do(JAIL_SECCOMP, "kill -STOP"));
    assert_true(can_do(JAIL_SECCOMP, "kill -CONT") && can_do(JAIL_SECCOMP, "kill -34"));
    assert_true(can_do(0, "/usr/bin/prlimit --nofile=1 --pid"));
    assert_false(can_do(JAIL_SECCOMP, "/usr/bin/prlimit --nofile=1 --pid"));
    assert_true(can_do(JAIL_SECCOMP, "/usr/bin/prlimit --nofile=9 /bin/true"));
}

/* Runs a tool in the folder "work", and checks what is then there. */
static void assert_tool_leaves(uint32_t wanted, const char *expected)
{
    g_autofree char *script = g_canonicalize_filename("script", NULL);
    struct error err;

    assert_shell("rm -rf work; mkdir work; touch secret\n"
                 "printf '#!/bin/sh\n: >own; test -e ../secret && : >seen; ln -s / link\n"
                 "echo why >&2; exit 3' >script; chmod +x script",
                 "");
    AUTO(closep) int work = dir_open(AT_FDCWD, "work", &err);
    const struct jail_tool tool = { .argv = (const char *[]){ script, NULL },
                                    .file = -1,
                                    .folder = work,
                                    .wait = wait_for_ms(30000) };

    jail_configure(wanted);
    assert_fails(jail_tool_run(&tool, &err) < 0, err, "exited with status 3");
    assert_non_null(strstr(err.message, "why"));
    assert_shell("echo $(ls work)", expected);
}

static void test_a_tool_makes_only_plain_files_in_its_own_folder(void **state G_GNUC_UNUSED)
{
    assert_tool_leaves(0, "link own seen");
    assert_tool_leaves(JAIL_NAMESPACES | JAIL_SECCOMP | JAIL_LANDLOCK, "own");
}

static void test_a_path_stays_a_path_in_an_apparmor_profile(void **state G_GNUC_UNUSED)
{
    g_autofree char *name = NULL;
    struct error err;
    g_autofree char *profile = apparmor_profile("/opt/my tools/ramet", &name, &err);

    assert_non_null(strstr(profile, " \"/opt/my tools/ramet\" "));
    assert_fails(!apparmor_profile("/tmp/**", &name, &err), err, "wildcards");
    assert_fails(!apparmor_profile("/tmp/a\" {\n", &name, &err), err, "quotation marks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_seccomp_and_landlock_each_keep_a_descriptor_read_only),
        in_folder(test_a_jailed_process_cannot_stop_another),
        in_folder(test_a_tool_makes_only_plain_files_in_its_own_folder),
        cmocka_unit_test(test_a_path_stays_a_path_in_an_apparmor_profile),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
