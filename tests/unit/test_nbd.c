#include "base/file.h"
#include "base/io.h"
#include "proto/frame.h"
#include "support.h"
#include "vmm/disk_server/nbd.h"
#include "vmm/layers.h"
#include "vmm/qcow2.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#define CLUSTER QCOW2_CLUSTER_BYTES
#define DISK_BYTES (16 * CLUSTER)

enum { READ, WRITE, DISCONNECT, FLUSH, TRIM, CACHE, WRITE_ZEROES };

struct served {
    struct nbd nbd;
    struct qcow2_chain *chain;
    int client;
};

static void served_clear(struct served *served)
{
    served->nbd.received = served->nbd.reply_bytes = 0;
    nbd_trim(&served->nbd);
    closep(&served->nbd.socket);
    closep(&served->client);
    qcow2_chain_closep(&served->chain);
}

/* The raw file is full of 'a', and a lower layer has 'b' in the second half. */
static struct served serve(void)
{
    struct layers layers;
    struct error err;
    int fds[LAYERS_MAX];
    int ends[2];

    assert_shell("rm -f disk.*; head -c 1M /dev/zero | tr '\\0' a >disk.0;"
                 "qemu-img create -q -f qcow2 -F raw -b disk.0 disk.1;"
                 "qemu-io -c 'write -q -P 98 512k 512k' disk.1",
                 "");
    AUTO(closep) int dir = dir_open(AT_FDCWD, ".", &err);
    assert_true(layers_scan(&layers, dir, &err) == 0 && layers_push(&layers, &err) == 0);
    assert_ok(layers_open_all(&layers, true, fds, &err), err);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    return (
        struct served){ { .socket = ends[0] }, qcow2_chain_open(fds, layers.count, &err), ends[1] };
}

static struct writer request(uint32_t command, uint64_t offset, uint32_t size)
{
    struct writer bytes = { 0 };

    put_u32(&bytes, 0x25609513);
    put_u32(&bytes, command);
    put_u64(&bytes, 77);
    put_u64(&bytes, offset);
    put_u32(&bytes, size);
    return bytes;
}

/* Sends a request a byte at a time, with "cccc" as a write's data. Returns the reply's error. */
static uint32_t ask(struct served *served, uint32_t command, uint64_t offset, uint32_t size)
{
    AUTO(writer_clear) struct writer bytes = request(command, offset, size);
    uint8_t header[NBD_REPLY_BYTES];
    struct reader reply = { .data = header, .size = sizeof(header) };

    if (command == WRITE)
        put_raw(&bytes, "cccc", size);
    for (size_t i = 0; i < bytes.size; i++) {
        assert_int_equal(write(served->client, bytes.data + i, 1), 1);
        nbd_serve(&served->nbd, served->chain);
    }
    assert_int_equal(recv(served->client, header, sizeof(header), MSG_DONTWAIT), sizeof(header));
    assert_int_equal(get_u32(&reply), 0x67446698);

    uint32_t error = get_u32(&reply);
    assert_int_equal(get_u64(&reply), 77);
    return error;
}

/* `expected` has the four bytes around the start of this cluster. */
static void assert_border(struct served *served, uint64_t cluster, const char *expected)
{
    char found[4];

    assert_int_equal(ask(served, READ, cluster * CLUSTER - 2, sizeof(found)), 0);
    assert_int_equal(read(served->client, found, sizeof(found)), sizeof(found));
    assert_memory_equal(found, expected, sizeof(found));
}

static void test_a_request_changes_only_its_range_of_the_top_layer(void **state G_GNUC_UNUSED)
{
    AUTO(served_clear) struct served served = serve();
    g_autofree char *lower = shell("cat disk.0 disk.1 | cksum");

    assert_int_equal(ask(&served, WRITE, 8 * CLUSTER - 1, 2), 0);
    assert_border(&served, 8, "accb");

    assert_int_equal(ask(&served, WRITE_ZEROES, CLUSTER - 1, 2 * CLUSTER + 2), 0);
    assert_border(&served, 1, "a\0\0\0");
    assert_border(&served, 3, "\0\0\0a");

    assert_int_equal(ask(&served, TRIM, 9 * CLUSTER + 1, 3 * CLUSTER - 2), 0);
    assert_border(&served, 10, "bb\0\0");
    assert_border(&served, 11, "\0\0bb");

    assert_int_equal(ask(&served, FLUSH, 0, 0), 0);
    assert_shell("cat disk.0 disk.1 | cksum; qemu-img check -q disk.2", lower);
}

static void test_a_request_beyond_the_disk_is_refused(void **state G_GNUC_UNUSED)
{
    static const uint32_t commands[] = { READ, WRITE, TRIM, WRITE_ZEROES };
    AUTO(served_clear) struct served served = serve();

    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        assert_int_equal(ask(&served, commands[i], DISK_BYTES - 3, 4), EINVAL);
        assert_int_equal(ask(&served, commands[i], UINT64_MAX - 1, 4), EINVAL);
    }
    assert_int_equal(ask(&served, CACHE, 0, 4), EINVAL);
    assert_int_equal(ask(&served, WRITE, DISK_BYTES - 4, 4), 0);

    g_clear_pointer(&served.chain, qcow2_chain_close);
    assert_int_equal(ask(&served, READ, 0, 0), EINVAL);
}

static void test_a_client_cannot_hold_the_server_up(void **state G_GNUC_UNUSED)
{
    static const struct {
        uint32_t command;
        uint32_t size;
        short awaited; /* 0 if the server hangs up. */
    } cases[] = { { READ, DISK_BYTES, POLLOUT },
                  { WRITE, DISK_BYTES, POLLIN },
                  { WRITE, NBD_MAX_DATA_BYTES + 1, 0 },
                  { DISCONNECT, 0, 0 } };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(served_clear) struct served served = serve();
        AUTO(writer_clear) struct writer bytes = request(cases[i].command, 0, cases[i].size);

        assert_int_equal(io_write_all(served.client, bytes.data, bytes.size), 0);
        nbd_serve(&served.nbd, served.chain);
        assert_int_equal(served.nbd.socket < 0 ? 0 : nbd_events(&served.nbd), cases[i].awaited);
        assert_false(nbd_can_trim(&served.nbd));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_a_request_changes_only_its_range_of_the_top_layer),
        in_folder(test_a_request_beyond_the_disk_is_refused),
        in_folder(test_a_client_cannot_hold_the_server_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
