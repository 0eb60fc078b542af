#include "guest/agent/server.h"

#include "base/scope.h"
#include "guest/agent/boot.h"
#include "guest/agent/devices.h"
#include "guest/agent/mounts.h"
#include "guest/agent/ops.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

/* This header needs sys/socket.h before it. */
#include <linux/vm_sockets.h>

enum {
    LISTEN_BACKLOG = 8,
    READ_BYTES = 128 * 1024,
    /* To bound memory, waiting requests are not retried while this much is unsent. */
    SEND_BACKLOG_BYTES = 1024 * 1024,
};

enum { SLOT_PORT, SLOT_LISTENER, SLOT_SIGNALS, SLOT_DEVICES, SLOT_COMMANDS };

/* The byte stream to the host: a virtio-serial port, or the latest vsock connection. */
struct channel {
    int stream;   /* non-blocking; -1 between connections */
    int listener; /* -1 for a virtio-serial port */
    int changes;  /* an edge-triggered epoll of the virtio-serial port, or -1 */
};

struct waiting {
    struct waiting *next;
    uint32_t id;
    uint8_t op;
    size_t size;
    uint8_t args[];
};

struct server {
    struct channel channel;
    int signals;
    int devices;
    bool greeted; /* false from a freeze until the next hello, which makes the freeze a barrier */
    /*
     * The host has closed the virtio-serial port. Such a port always polls as ready, so
     * `channel.changes` is polled in its place.
     */
    bool host_away;
    bool chain_goes_on; /* the next request may run if it has OP_CHAINED */
    int64_t ticked_ms;  /* the time of the sample at which the periodic work was last done */
    struct guest guest;
    struct writer in;
    struct writer out;
    size_t out_sent;
    struct writer reply;
    struct waiting *waiting; /* oldest first */
    size_t waiting_count;
    struct pollfd fds[SLOT_COMMANDS + COMMANDS_MAX_LIVE * COMMAND_POLL_FDS];
};

static int open_port(struct channel *channel, struct error *err)
{
    char path[PATH_MAX];
    char device[PATH_MAX];

    if (boot_await_file("/sys/class/virtio-ports/*/name", AGENT_PORT_NAME "\n", path, sizeof(path),
                        err) < 0)
        return -1;
    *strrchr(path, '/') = '\0';
    snprintf(device, sizeof(device), "/dev%s", strrchr(path, '/'));
    channel->stream = open(device, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    if (channel->stream < 0 || (channel->changes = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        epoll_ctl(channel->changes, EPOLL_CTL_ADD, channel->stream,
                  &(struct epoll_event){ .events = EPOLLIN | EPOLLET }) < 0)
        return error_sys(err, errno, "open %s", device);
    return 0;
}

static int channel_open(struct channel *channel, struct error *err)
{
    const struct sockaddr_vm address = { .svm_family = AF_VSOCK,
                                         .svm_cid = VMADDR_CID_ANY,
                                         .svm_port = AGENT_VSOCK_PORT };

    *channel = (struct channel){ .stream = -1, .listener = -1, .changes = -1 };
    if (!boot_uses_vsock())
        return open_port(channel, err);
    channel->listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (channel->listener < 0 ||
        bind(channel->listener, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(channel->listener, LISTEN_BACKLOG) < 0)
        return error_sys(err, errno, "listen on vsock (CONFIG_VIRTIO_VSOCKETS)");
    return 0;
}

/* Call when the listener is ready. Returns true if a new connection has replaced the stream. */
static bool channel_accept(struct channel *channel)
{
    struct sockaddr_vm peer = { 0 };
    socklen_t size = sizeof(peer);
    AUTO(closep)
    int fd =
        accept4(channel->listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);

    /* Only the host may connect. With a loopback transport, any user of the guest could try. */
    if (fd < 0 || peer.svm_cid != VMADDR_CID_HOST)
        return false;
    closep(&channel->stream);
    channel->stream = take_fd(&fd);
    return true;
}

static void send_error(struct server *server, uint32_t id, const struct error *err)
{
    server->reply.size = 0;
    put_u32(&server->reply, err->kind);
    put_text(&server->reply, err->message);
    put_frame(&server->out, REPLY_ERROR, id, server->reply.data, server->reply.size);
}

/* Runs a request and queues its reply. Returns as ops_run. */
static int answer(struct server *server, const struct frame *request)
{
    struct reader args = { .data = request->data, .size = request->size };
    struct error err;

    server->reply.size = 0;
    int result = ops_run(&server->guest, request->type, &args, &server->reply, &err);
    if (result == 0)
        put_frame(&server->out, REPLY_OK, request->id, server->reply.data, server->reply.size);
    else if (result < 0)
        send_error(server, request->id, &err);
    return result;
}

static void add_waiting(struct server *server, const struct frame *request)
{
    struct waiting *entry = server->waiting_count < PROTOCOL_MAX_WAITING
                                ? malloc(sizeof(*entry) + request->size)
                                : NULL;
    struct waiting **place = &server->waiting;
    struct error err;

    if (!entry) {
        error_set(&err, ERROR_LIMIT, "%zu requests are already waiting in this sandbox",
                  server->waiting_count);
        send_error(server, request->id, &err);
        return;
    }
    *entry = (struct waiting){ .id = request->id, .op = request->type, .size = request->size };
    memcpy(entry->args, request->data, request->size);
    while (*place)
        place = &(*place)->next;
    *place = entry;
    server->waiting_count++;
}

static void remove_waiting(struct server *server, struct waiting **place)
{
    struct waiting *entry = *place;

    *place = entry->next;
    server->waiting_count--;
    free(entry);
}

static bool backlogged(const struct server *server)
{
    return server->out.size - server->out_sent > SEND_BACKLOG_BYTES;
}

static void retry_waiting(struct server *server)
{
    for (struct waiting **place = &server->waiting; *place && !backlogged(server);) {
        const struct waiting *entry = *place;
        const struct frame request = {
            .type = entry->op, .id = entry->id, .data = entry->args, .size = entry->size
        };

        if (answer(server, &request) != OP_WAITS)
            remove_waiting(server, place);
        else
            place = &(*place)->next;
    }
}

static void cancel(struct server *server, uint32_t id)
{
    for (struct waiting **place = &server->waiting; *place; place = &(*place)->next) {
        if ((*place)->id == id) {
            remove_waiting(server, place);
            return;
        }
    }
}

static void answer_hello(struct server *server, const struct frame *request)
{
    struct reader args = { .data = request->data, .size = request->size };
    size_t size;
    const uint8_t *nonce = get_bytes(&args, &size);
    uint8_t flags = get_u8(&args);

    if (args.bad)
        return;
    while (server->waiting)
        remove_waiting(server, &server->waiting);
    if (flags & HELLO_NEW_HOST)
        commands_abandon(&server->guest.commands);
    mounts_release_disk(true);
    server->greeted = true;
    server->chain_goes_on = server->guest.frozen && !server->guest.has;
    server->out.size = server->out_sent = server->reply.size = 0;

    put_raw(&server->out, nonce, size);
    put_u32(&server->reply, PROTOCOL_VERSION);
    put_u8(&server->reply, server->guest.frozen);
    put_u32(&server->reply, server->guest.has);
    put_frame(&server->out, REPLY_OK, request->id, server->reply.data, server->reply.size);
}

static void flush(struct server *server)
{
    while (server->out_sent < server->out.size) {
        ssize_t count = write(server->channel.stream, server->out.data + server->out_sent,
                              server->out.size - server->out_sent);
        if (count <= 0)
            break;
        server->out_sent += (size_t)count;
    }
    if (server->out_sent >= server->out.size / 2) {
        writer_consume(&server->out, server->out_sent);
        server->out_sent = 0;
    }
}

static void run_request(struct server *server, const struct frame *request)
{
    int result =
        request->type == OP_READ && backlogged(server) ? OP_WAITS : answer(server, request);

    if (result == OP_WAITS)
        add_waiting(server, request);
    else if (request->type == OP_FREEZE)
        server->greeted = false;
    /* An empty list is only its count. */
    server->chain_goes_on =
        result == 0 && (request->type != OP_SSH_LIST || server->reply.size == sizeof(uint32_t));
}

static void run_chained(struct server *server, struct frame request)
{
    if (!server->chain_goes_on) {
        put_frame(&server->out, REPLY_SKIPPED, request.id, NULL, 0);
        return;
    }
    /* If this request hangs, the host can name it by the answers that it has. */
    flush(server);
    request.type &= (uint8_t)~OP_CHAINED;
    run_request(server, &request);
}

static void handle(struct server *server, const struct frame *request)
{
    if (request->type == OP_HELLO)
        answer_hello(server, request);
    else if (request->type == 0 || !server->greeted)
        return;
    else if (request->type == OP_CANCEL)
        cancel(server, request->id);
    else if (request->type & OP_CHAINED)
        run_chained(server, *request);
    else
        run_request(server, request);
}

static void receive(struct server *server)
{
    ssize_t count =
        read(server->channel.stream, writer_extend(&server->in, READ_BYTES), READ_BYTES);
    struct frame frame;
    struct error err;
    size_t used = 0;

    if (server->channel.listener < 0)
        server->host_away = count == 0;
    else if (count == 0 || (count < 0 && errno != EAGAIN))
        closep(&server->channel.stream);
    server->in.size -= READ_BYTES - (count > 0 ? (size_t)count : 0);
    while ((count = frame_parse(server->in.data + used, server->in.size - used, &frame, &err))) {
        /* Only a hello, after its padding, can bring the two sides back in step. */
        if (count < 0) {
            server->greeted = false;
            count = 1;
        }
        handle(server, &frame);
        used += (size_t)count;
    }
    writer_consume(&server->in, used);
}

/* Repeats until no request is answered, since a flush can end the backlog that delayed them. */
static void answer_waiting(struct server *server)
{
    size_t before;

    do {
        flush(server);
        before = server->waiting_count;
        if (server->greeted)
            retry_waiting(server);
    } while (server->waiting_count != before);
}

/* Does the periodic work that is due. Returns the milliseconds until there is more, or -1. */
static int tick(struct server *server)
{
    struct guest *guest = &server->guest;
    int timeout_ms = usage_sample_if_due(&guest->usage);

    if (guest->usage.last_ms == server->ticked_ms)
        return timeout_ms;
    server->ticked_ms = guest->usage.last_ms;

    bool trims = trim_tick(&guest->trim);
    bool reclaims = reclaim_tick(&guest->reclaim, usage_last_sample(&guest->usage));
    if (timeout_ms >= 0 || (!trims && !reclaims))
        return timeout_ms;
    guest->usage.asleep = false;
    return USAGE_INTERVAL_MS;
}

static int run_once(struct server *server, struct error *err)
{
    struct pollfd *fds = server->fds;
    struct signalfd_siginfo signal;
    int timeout_ms = server->guest.frozen ? -1 : tick(server);
    size_t count = SLOT_COMMANDS;

    fds[SLOT_PORT] = (struct pollfd){
        .fd = server->host_away ? server->channel.changes : server->channel.stream,
        .events = POLLIN | (server->out_sent < server->out.size ? POLLOUT : 0),
    };
    fds[SLOT_LISTENER] = (struct pollfd){ .fd = server->channel.listener, .events = POLLIN };
    fds[SLOT_SIGNALS] = (struct pollfd){ .fd = server->signals, .events = POLLIN };
    fds[SLOT_DEVICES] = (struct pollfd){ .fd = server->devices, .events = POLLIN };
    count += commands_fill_poll(&server->guest.commands, fds + count, &timeout_ms);
    if (poll(fds, count, timeout_ms) < 0)
        return errno == EINTR || errno == ENOMEM ? 0 : error_sys(err, errno, "poll");

    usage_wake(&server->guest.usage);
    if (fds[SLOT_DEVICES].revents)
        devices_service(server->devices);

    bool child_exited = fds[SLOT_SIGNALS].revents && read(server->signals, &signal, sizeof(signal));
    commands_service(&server->guest.commands, fds + SLOT_COMMANDS, child_exited);
    if (child_exited) {
        injector_set_running(&server->guest.runtimes.injector, !server->guest.runtimes.off);
        mounts_release_disk(false);
    }
    if (fds[SLOT_LISTENER].revents && channel_accept(&server->channel)) {
        server->greeted = false;
        server->in.size = server->out.size = server->out_sent = 0;
        receive(server);
    } else if (fds[SLOT_PORT].revents & ~POLLOUT) {
        if (server->host_away)
            epoll_wait(server->channel.changes, &(struct epoll_event){ 0 }, 1, 0);
        receive(server);
    }

    answer_waiting(server);
    if (commands_tidy(&server->guest.commands))
        answer_waiting(server);
    return 0;
}

int server_run(struct error *err)
{
    AUTO(freep) struct server *server = calloc(1, sizeof(*server));
    sigset_t children;

    if (!server)
        return error_sys(err, ENOMEM, "start the agent");
    process_scan_init(&server->guest.scan);
    signal(SIGPIPE, SIG_IGN);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, NULL);
    server->devices = devices_prepare(err);
    if (server->devices < 0 || boot_id_prepare(&server->guest.boot_id, err) < 0 ||
        channel_open(&server->channel, err) < 0)
        return -1;
    server->signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (server->signals < 0)
        return error_sys(err, errno, "watch for child processes");
    injector_set_running(&server->guest.runtimes.injector, true);

    for (;;)
        if (run_once(server, err) < 0)
            return -1;
}
