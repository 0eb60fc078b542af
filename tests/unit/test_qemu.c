#include "base/file.h"
#include "base/io.h"
#include "support.h"
#include "vmm/layers.h"
#include "vmm/qcow2.h"
#include "vmm/qcow2_chain.h"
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

static struct qcow2_chain *open_chain(int dir, bool writable)
{
    struct layers layers;
    struct error err;
    int fds[LAYERS_MAX];

    assert_ok(layers_scan(&layers, dir, &err), err);
    assert_ok(layers_open_all(&layers, writable, fds, &err), err);

    struct qcow2_chain *chain = qcow2_chain_open(fds, layers.count, &err);
    assert_ok(chain ? 0 : -1, err);
    return chain;
}

static void test_a_chain_is_flattened_as_qemu_reads_it(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(5);
    struct error err;

    g_free(shell("mkdir from to; cd from; yes | head -c 1M >disk.0; truncate -s 1025M disk.0;"
                 "qemu-img create -q -f qcow2 -F raw -b disk.0 disk.1;"
                 "qemu-io -c 'write -q -P 1 100k 200k' -c 'write -q -P 2 1024M 1M' disk.1;"
                 "qemu-img create -q -f qcow2 -F qcow2 -b disk.1 disk.5;"
                 "qemu-io -c 'write -qz 128k 64k' -c 'discard -q 512k 128k' -c 'write -q -P 3 1k "
                 "1k' disk.5"));
    AUTO(closep) int from = dir_open(AT_FDCWD, "from", &err);
    AUTO(closep) int to = dir_open(AT_FDCWD, "to", &err);
    AUTO(closep) int flat = layers_flatten(from, to, &err);
    assert_ok(flat, err);
    assert_shell("qemu-img compare from/disk.5 to/disk.0", "Images are identical.");
    assert_shell("test $(du -m to | cut -f1) -lt 5", "");

    /* A table with wild offsets is either read as data or refused, and the disk keeps its size. */
    AUTO(closep) int layer = openat(from, "disk.5", O_RDWR | O_CLOEXEC);
    for (int round = 0; round < 200; round++) {
        uint8_t byte = (uint8_t)g_rand_int(rand);

        io_pwrite_all(layer, &byte, 1,
                      (3L + round % 2) * 65536 + g_rand_int_range(rand, round % 2 ? 0 : 16, 128));
        AUTO(qcow2_chain_closep) struct qcow2_chain *chain = open_chain(from, false);
        qcow2_chain_apply(chain, flat);
        assert_int_equal(lseek(flat, 0, SEEK_END), 1025L << 20);
    }
}

/* Writes at random places near the start and near the end of the disk, and the same to `model`. */
static void write_randomly(GRand *rand, struct qcow2_chain *chain, int model)
{
    enum { MAX_BYTES = 200 * 1000, NEAR_BYTES = 2 << 20 };
    g_autofree uint8_t *data = g_malloc(MAX_BYTES);
    g_autofree uint8_t *read = g_malloc(MAX_BYTES);

    for (int i = 0; i < 24; i++) {
        size_t size = (size_t)g_rand_int_range(rand, 1, i % 3 ? 5000 : MAX_BYTES);
        uint64_t near = (uint64_t)g_rand_int_range(rand, 0, NEAR_BYTES);
        uint64_t at = g_rand_boolean(rand) ? near : qcow2_chain_size(chain) - size - near * (i > 1);

        if (i % 2) {
            fill_random(rand, data, size);
            assert_int_equal(qcow2_chain_write(chain, at, data, size), 0);
            assert_int_equal(io_pwrite_all(model, data, size, (off_t)at), 0);
        }
        assert_int_equal(io_pread_all(model, data, size, (off_t)at), size);
        assert_int_equal(qcow2_chain_read(chain, at, read, size), 0);
        assert_memory_equal(read, data, size);
    }
}

static void test_qemu_reads_the_layers_that_we_write_and_merge(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(6);
    struct layers layers;
    struct error err;

    g_free(shell("yes | head -c 1M >disk.0; truncate -s 1025M disk.0;"
                 "qemu-img create -q -f qcow2 -F raw -b disk.0 disk.1;"
                 "qemu-io -c 'write -q -P 1 100k 200k' -c 'write -qz 512k 256k' disk.1;"
                 "qemu-img convert -O raw disk.1 model"));
    AUTO(closep) int dir = dir_open(AT_FDCWD, ".", &err);
    AUTO(closep) int model = open("model", O_RDWR | O_CLOEXEC);
    assert_ok(layers_scan(&layers, dir, &err), err);

    for (int round = 0; round < 6; round++) {
        /* Every other round goes on with the same top layer. */
        if (round % 2 == 0)
            assert_ok(layers_push(&layers, &err), err);

        /* A layer's second block of reference counts begins at 2 GiB. */
        if (round == 5)
            assert_int_equal(truncate("disk.4", (2L << 30) - 3L * 65536), 0);

        AUTO(qcow2_chain_closep) struct qcow2_chain *chain = open_chain(dir, true);
        write_randomly(rand, chain, model);
        for (uint64_t at = 0; round == 5 && at < qcow2_chain_size(chain);) {
            assert_int_equal(qcow2_chain_merge(chain, 0, &at), 0);
            write_randomly(rand, chain, model);
        }
        assert_int_equal(qcow2_chain_flush(chain), 0);
    }
    assert_shell("for i in 2 3 4; do qemu-img check -q disk.$i; done;"
                 "qemu-img rebase -u -F raw -b disk.0 disk.4; qemu-img compare disk.4 model",
                 "Images are identical.");
}

static void test_a_failed_sync_is_never_forgotten(void **state G_GNUC_UNUSED)
{
    struct layers layers;
    struct error err;
    int fds[2];

    assert_shell("truncate -s 1M disk.0", "");
    AUTO(closep) int dir = dir_open(AT_FDCWD, ".", &err);
    assert_true(layers_scan(&layers, dir, &err) == 0 && layers_push(&layers, &err) == 0);
    assert_ok(layers_open_all(&layers, true, fds, &err), err);

    AUTO(qcow2_chain_closep) struct qcow2_chain *chain = qcow2_chain_open(fds, 2, &err);
    AUTO(closep) int top = dup(fds[1]);
    AUTO(closep) int cannot_sync = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int fails = 0; fails <= 1; fails++) {
        assert_int_equal(qcow2_chain_write(chain, 0, "data", 4), 0);
        dup2(fails ? cannot_sync : top, fds[1]);
        assert_int_equal(qcow2_chain_flush(chain), -fails);
        dup2(top, fds[1]);
        assert_int_equal(qcow2_chain_flush(chain), -fails);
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
        in_folder(test_a_chain_is_flattened_as_qemu_reads_it),
        in_folder(test_a_failed_sync_is_never_forgotten),
        in_folder(test_only_plain_layers_pass_the_check),
        in_folder(test_qemu_accepts_our_qcow2_files),
        in_folder(test_qemu_reads_the_layers_that_we_write_and_merge),
        cmocka_unit_test(test_the_monitor_takes_only_the_reply_to_its_own_command),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
