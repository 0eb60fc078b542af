#include "net/gateway.h"

#include "base/embedded.h"
#include "base/log.h"
#include "base/socket.h"
#include "jail/jail.h"
#include "net/tcp.h"
#include "net/udp.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

enum { RESTART_PAUSE_MS = 200 };

struct gateway {
    struct network *network;
    const struct vmm_ops *ops;
    int dir;
    int pidfd;
    int frames;
    int stop; /* An eventfd. */
    void (*on_loss)(void *data);
    void *data;
    GThread *thread;
};

/*
 * Starts a network process, and returns our end of its control socket. The process exits when that
 * socket closes.
 */
static int spawn(struct gateway *gateway, struct process *process, struct error *err)
{
    int program = embedded_open("ramet-net", embedded_net_stack, embedded_net_stack_end, err);
    g_autofree char *ours = g_strdup_printf("/proc/%d/fd/%d", getpid(), program);
    g_autofree char *theirs = g_strdup_printf("/proc/self/fd/%d", WIRE_FD_PROGRAM);
    uint32_t mechanisms;
    int ends[2];

    if (program < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "create a socket pair");

    AUTO(closep) int control = ends[0];
    AUTO(closep) int other = ends[1];
    const int fds[WIRE_FD_COUNT] = { -1, -1, -1, program, other, gateway->frames };
    const struct process_spec spec = { .path = theirs,
                                       .argv = (const char *[]){ "ramet-net", NULL },
                                       .fds = fds,
                                       .fd_count = WIRE_FD_COUNT,
                                       .cwd = gateway->dir };
    return jail_spawn(&(struct jail_spec){ .program_outside = ours }, &spec, process, &mechanisms,
                      err) < 0
               ? -1
               : take_fd(&control);
}

/* Waits until `fd` is readable or the time is up. Returns false if the gateway is stopping. */
static bool await(const struct gateway *gateway, int fd, int timeout_ms)
{
    struct pollfd fds[] = { { gateway->stop, POLLIN, 0 }, { fd, POLLIN, 0 } };

    poll(fds, COUNT_OF(fds), timeout_ms);
    return !fds[0].revents;
}

static void *run_flow(void *data)
{
    struct flow *flow = data;
    struct network *network = flow->network;

    (flow->request.kind == WIRE_UDP ? udp_serve : tcp_serve)(flow);
    flow_free(flow);
    network_unref(network);
    return NULL;
}

/*
 * Serves a socket from the network process on a new thread, and takes ownership of `fd`. The thread
 * is detached, because a name lookup cannot be interrupted, so it owns a reference to the network.
 */
static void start_flow(struct network *network, const struct wire_request *request, int fd)
{
    struct flow *flow = flow_new(network, request, fd);

    if (!flow)
        return;
    network_ref(network);

    GThread *thread = g_thread_try_new("flow", run_flow, flow, NULL);
    if (thread) {
        g_thread_unref(thread);
        return;
    }
    flow_refuse(flow, "the daemon cannot start another thread");
    network_unref(network);
}

/* The network process is untrusted, so the descriptor it sends is checked to be a Unix socket. */
static bool serve_request(struct gateway *gateway, int control)
{
    struct wire_request request;
    AUTO(closep) int fd = -1;
    int domain = 0;

    if (socket_receive(control, &request, sizeof(request), &fd) != sizeof(request) ||
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){ sizeof(domain) }) < 0 ||
        domain != AF_UNIX)
        return false;
    request.kind = request.kind == WIRE_UDP ? WIRE_UDP : WIRE_TCP;
    start_flow(gateway->network, &request, take_fd(&fd));
    return true;
}

static void run_process(struct gateway *gateway)
{
    AUTO(process_kill) struct process process = PROCESS_NONE;
    struct error err;
    AUTO(closep) int control = spawn(gateway, &process, &err);
    char how[64] = "broke its protocol";

    if (control < 0) {
        log_warn("start a network process: %s", err.message);
        return;
    }
    meter_set_network(network_meter(gateway->network), process.pid);
    while (await(gateway, control, -1)) {
        if (!serve_request(gateway, control)) {
            process_ended(&process, RESTART_PAUSE_MS, how, sizeof(how));
            if (!process_succeeded(&process))
                log_warn("a network process %s", how);
            break;
        }
    }
    meter_set_network(network_meter(gateway->network), 0);
}

/* Each network process gets a new frames socket, as the last may have stopped in mid-frame. */
static void *supervise(void *data)
{
    struct gateway *gateway = data;
    struct error ignored; /* open_frames fails when the VMM has ended. */

    while (await(gateway, gateway->frames, -1)) {
        if (recv(gateway->frames, &(char){ 0 }, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
            run_process(gateway);
        network_cut_all(gateway->network);
        closep(&gateway->frames);
        if (!await(gateway, -1, 0))
            break;
        gateway->on_loss(gateway->data);
        if (await(gateway, -1, RESTART_PAUSE_MS))
            gateway->frames = gateway->ops->open_frames(gateway->dir, gateway->pidfd, &ignored);
    }
    return NULL;
}

struct gateway *gateway_start(struct network *network, const struct vmm *vmm,
                              void (*on_loss)(void *data), void *data, struct error *err)
{
    struct gateway *gateway = g_new0(struct gateway, 1);

    *gateway = (struct gateway){
        .network = network_ref(network),
        .ops = vmm->ops,
        .dir = fcntl(vmm->dir, F_DUPFD_CLOEXEC, 0),
        .pidfd = fcntl(vmm->process.pidfd, F_DUPFD_CLOEXEC, 0),
        .frames = vmm->ops->open_frames(vmm->dir, vmm->process.pidfd, err),
        .stop = eventfd(0, EFD_CLOEXEC),
        .on_loss = on_loss,
        .data = data,
    };
    if (gateway->frames >= 0 && gateway->dir >= 0 && gateway->pidfd >= 0 && gateway->stop >= 0)
        gateway->thread = g_thread_try_new("gateway", supervise, gateway, NULL);
    if (gateway->thread)
        return gateway;
    if (gateway->frames >= 0)
        error_sys(err, EAGAIN, "start a thread");
    gateway_stop(gateway);
    return NULL;
}

void gateway_stop(struct gateway *gateway)
{
    if (gateway->thread) {
        eventfd_write(gateway->stop, 1);
        g_thread_join(gateway->thread);
    }
    closep(&gateway->dir);
    closep(&gateway->pidfd);
    closep(&gateway->frames);
    closep(&gateway->stop);
    network_unref(gateway->network);
    g_free(gateway);
}
