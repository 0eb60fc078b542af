/* Fuzzes the parsers for a VMM's output, which is hostile once a guest has taken the VMM over. */
#include "fuzz.h"

#include "base/io.h"
#include "base/socket.h"
#include "base/text.h"
#include "proto/frame.h"
#include "vmm/console.h"
#include "vmm/disk_server/nbd.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/qcow2.h"
#include "vmm/qcow2_chain.h"
#include "vmm/qemu/qmp.h"

#include <fcntl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#define DISK_BYTES MIB

enum { CLUSTER_BYTES = 64 * 1024, CLUSTER_START_BYTES = 128 };

/* The input supplies the start of each cluster, where the headers and tables are. */
static bool qcow2(const uint8_t *data, size_t size)
{
    AUTO(closep) int layer = fuzz_file(NULL, 0);
    AUTO(closep) int raw = fuzz_file(NULL, 0);
    struct error err;

    for (size_t at = 0; at < size; at += CLUSTER_START_BYTES)
        REQUIRE(io_pwrite_all(layer, data + at, MIN(size - at, CLUSTER_START_BYTES),
                              (off_t)(at / CLUSTER_START_BYTES * CLUSTER_BYTES)) == 0);
    REQUIRE(ftruncate(raw, DISK_BYTES) == 0);

    AUTO(closep) int top = fuzz_file(NULL, 0);
    REQUIRE(qcow2_format(top, DISK_BYTES, &err) == 0);

    const int fds[] = { dup(raw), dup(layer), dup(top) };
    AUTO(qcow2_chain_closep) struct qcow2_chain *chain = qcow2_chain_open(fds, COUNT_OF(fds), &err);
    char text[4];

    if (!chain)
        return false;
    REQUIRE(qcow2_check(layer, DISK_BYTES, &err) == 0);
    if (qcow2_chain_write(chain, CLUSTER_BYTES - 2, "text", sizeof(text)) == 0)
        REQUIRE(qcow2_chain_read(chain, CLUSTER_BYTES - 2, text, sizeof(text)) == 0 &&
                memcmp(text, "text", sizeof(text)) == 0);

    bool whole = qcow2_chain_merge(chain, 0, &(uint64_t){ 0 }) == 0;
    REQUIRE((qcow2_chain_apply(chain, raw) == 0) == whole);
    REQUIRE(lseek(raw, 0, SEEK_END) == DISK_BYTES);
    return whole;
}

/* The lower layer is open for writing, so a stray write to it would show. */
static bool nbd(const uint8_t *data, size_t size)
{
    AUTO(closep) int raw = fuzz_file(NULL, 0);
    AUTO(closep) int top = fuzz_file(NULL, 0);
    AUTO(closep) int peer = -1;
    struct nbd server = { .socket = fuzz_stream(data, size, &peer) };
    char reply[CLUSTER_BYTES];
    bool answered = false;
    struct error err;

    REQUIRE(ftruncate(raw, DISK_BYTES) == 0 && qcow2_format(top, DISK_BYTES, &err) == 0);

    const int fds[] = { dup(raw), dup(top) };
    AUTO(qcow2_chain_closep) struct qcow2_chain *chain = qcow2_chain_open(fds, COUNT_OF(fds), &err);
    while (server.socket >= 0) {
        nbd_serve(&server, chain);
        answered |= recv(peer, reply, sizeof(reply), MSG_DONTWAIT) > 0;
    }
    nbd_trim(&server);
    REQUIRE(lseek(raw, 0, SEEK_DATA) < 0 && lseek(top, 0, SEEK_END) < (off_t)(2 * DISK_BYTES));
    return answered;
}

static bool qmp(const uint8_t *data, size_t size)
{
    AUTO(closep) int peer = -1;
    struct qmp *monitor = qmp_new(fuzz_stream(data, size, &peer));
    struct error err;

    qmp_expect(monitor, "STOP");

    AUTO_JSON *result = qmp_query(monitor, "stop", NULL, -1, &err);
    AUTO_JSON *event = qmp_await(monitor, wait_until_hangup(-1), &err);
    REQUIRE(!event || strcmp(json_get_text(event, "event"), "STOP") == 0);
    qmp_free(monitor);
    return result && event;
}

struct answer {
    int listener;
    const uint8_t *data;
    size_t size;
};

static void *play_firecracker(void *data)
{
    const struct answer *answer = data;
    struct error err;
    char request[1024];

    REQUIRE(wait_fd(wait_until_hangup(-1), answer->listener, POLLIN, &err) == 0);

    AUTO(closep) int client = accept4(answer->listener, NULL, NULL, SOCK_CLOEXEC);
    io_write_all(client, answer->data, answer->size);
    shutdown(client, SHUT_WR);
    io_read_all(client, request, sizeof(request));
    return NULL;
}

/* This process plays Firecracker. The input is a whole HTTP response. */
static bool firecracker(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(closep) int self = pidfd_open(getpid(), 0);
    AUTO(closep) int listener = socket_listen(AT_FDCWD, FC_API_SOCKET, &err);
    struct vmm vmm = { .process = { .pid = getpid(), .pidfd = self } };
    struct answer answer = { .listener = listener, .data = data, .size = size };

    REQUIRE(self >= 0 && listener >= 0);

    GThread *server = g_thread_new("firecracker", play_firecracker, &answer);
    AUTO_JSON *document = fc_api_query(&vmm, "GET", "/", NULL, &err);
    g_thread_join(server);
    unlink(FC_API_SOCKET);
    REQUIRE(!document || json_is_object(document));
    return document;
}

static bool console(const uint8_t *data, size_t size)
{
    AUTO(closep) int peer = -1;
    struct error err;
    struct console *drain = console_start(fuzz_stream(data, size, &peer), AT_FDCWD,
                                          (struct console_watch){ -1, -1, true }, &err);

    REQUIRE(drain);
    console_stop(drain);

    g_autofree char *text = vmm_console_text(AT_FDCWD);
    REQUIRE(fuzz_is_printable(text) && unlink(CONSOLE_FILE) == 0);
    return *text;
}

const struct fuzz_target fuzz_vmm[] = {
    { "vmm_qcow2", qcow2 },     { "vmm_nbd", nbd },
    { "vmm_qmp", qmp },         { "vmm_firecracker", firecracker },
    { "vmm_console", console }, { 0 },
};
