#include "base/file.h"
#include "base/io.h"
#include "support.h"
#include "vmm/qcow2.h"
#include "vmm/qemu/qmp.h"

#include <fcntl.h>
#include <sys/socket.h>

static void test_qemu_accepts_our_qcow2_files(void **state G_GNUC_UNUSED)
{
    static const uint64_t sizes[] = { 16 << 20, (UINT64_C(10) << 30) + (1 << 20),
                                      UINT64_C(1) << 40 };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        AUTO(closep) int fd = file_create(AT_FDCWD, "layer", &err);
        g_autofree char *expected = g_strdup_printf("\"virtual-size\": %lu,", sizes[i]);
        g_autofree char *script = g_strdup_printf(
            "qemu-img check -q layer; qemu-io -f qcow2 -c 'write -q -P 7 %lu 4k' layer;"
            "qemu-io -f qcow2 -c 'read -q -P 7 %lu 4k' -c 'read -q -P 0 0 4k' layer;"
            "qemu-img check -q layer; qemu-img info --output=json layer; rm layer",
            sizes[i] - 4096, sizes[i] - 4096);

        assert_ok(qcow2_format(fd, sizes[i], &err), err);
        g_autofree char *info = shell(script);
        assert_non_null(strstr(info, expected));
        assert_null(strstr(info, "backing"));
    }
}

static void test_only_plain_layers_pass_the_check(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "-o data_file=secret", "features that ramet never uses" },
        { "-o extended_l2=on", "features that ramet never uses" },
        { "-o cluster_size=4096", "wrong sizes" },
        { "-o compat=0.10", "no qcow2 file of version 3" },
        { "", NULL },
    };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_autofree char *script =
            g_strdup_printf("qemu-img create -q -f qcow2 %s layer 16M", cases[i][0]);

        g_free(shell(script));
        AUTO(closep) int fd = file_open(AT_FDCWD, "layer", &err);
        if (cases[i][1])
            assert_fails(qcow2_check(fd, 16 << 20, &err) < 0, err, cases[i][1]);
        else
            assert_ok(qcow2_check(fd, 16 << 20, &err), err);
    }
}

/* Runs one command against a monitor that greets, says `reply`, and then no more. */
static int ask(const char *reply, struct error *err)
{
    static const char greeting[] = "{\"QMP\": {}}\r\n{\"return\": {}, \"id\": 1}\r\n";
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    io_write_all(ends[1], greeting, strlen(greeting));
    io_write_all(ends[1], reply, strlen(reply));
    shutdown(ends[1], SHUT_WR);

    struct qmp *qmp = qmp_new(ends[0]);
    int result = qmp_do(qmp, "stop", NULL, err);
    qmp_free(qmp);
    close(ends[1]);
    return result;
}

static void test_the_monitor_takes_only_the_reply_to_its_own_command(void **state G_GNUC_UNUSED)
{
    struct error err;

    assert_ok(
        ask("{\"event\": \"STOP\"}\n{\"error\": {}, \"id\": 1}\n{\"return\": {}, \"id\": 2}\n",
            &err),
        err);
    assert_fails(ask("{\"return\": {}, \"id\": 1}\n", &err) < 0, err, "closed its monitor");
    assert_fails(ask("{\"error\": {\"desc\": \"no\"}, \"id\": 2}\n", &err) < 0, err,
                 "refused stop: no");
    assert_fails(ask("{\"error\": 5, \"id\": 2}\n", &err) < 0, err, "no reason");
    assert_fails(ask("garbage\n", &err) < 0, err, "bad JSON");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_only_plain_layers_pass_the_check),
        in_folder(test_qemu_accepts_our_qcow2_files),
        cmocka_unit_test(test_the_monitor_takes_only_the_reply_to_its_own_command),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
