#include "agent/port.h"

#include "base/socket.h"

#include <sys/socket.h>

enum { OPEN_TIMEOUT_MS = 120 * 1000 };

static int read_more(struct command *port, struct wait wait, GByteArray *out, struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };

    if (command_read(port, 0, wait, &output, err) < 0)
        return -1;
    g_byte_array_append(out, output.chunks[STREAM_STDOUT].data,
                        (guint)output.chunks[STREAM_STDOUT].size);
    return 0;
}

int port_read(struct command *port, int hangup_fd, GByteArray *out, struct error *err)
{
    return read_more(port, wait_until_hangup(hangup_fd), out, err);
}

int port_open(struct agent_conn *agent, int port, int hangup_fd, struct command *out,
              GByteArray *first, struct error *err)
{
    g_autofree char *number = g_strdup_printf("%d", port);
    const struct command_spec spec = { .argv = (const char *[]){ "bridge", number, NULL },
                                       .flags = START_HELPER | START_STDIN };
    struct wait wait = wait_for_ms(OPEN_TIMEOUT_MS);

    wait.hangup_fd = hangup_fd;
    if (command_start(agent, &spec, out, err) < 0)
        return -1;
    out->kill_if_abandoned = true;
    while (first->len == 0 && !out->ended)
        if (read_more(out, wait, first, err) < 0)
            return -1;
    if (first->len == 0 && port == PORT_ENGINE)
        return error_set(err, ERROR_NOT_RUNNING,
                         "no container engine listens on /run/docker.sock in the sandbox; the "
                         "template of `ramet setup --docker` has one");
    if (first->len == 0)
        return error_set(err, ERROR_NOT_RUNNING,
                         "the sandbox is running, but its port is not open: nothing listens on %d",
                         port);
    g_byte_array_remove_range(first, 0, 1);
    return 0;
}

struct inward {
    struct agent_conn *agent;
    uint32_t pid;
    int fd;
    int cancel[2]; /* shutting down cancel[1] ends every wait on cancel[0] */
};

static void *pass_inward(void *data)
{
    const struct inward *inward = data;
    g_autofree char *block = g_malloc(PROTOCOL_CHUNK_BYTES);
    struct wait wait = wait_until_hangup(inward->cancel[0]);
    struct error ignored;
    ssize_t count = 1;

    while (count != 0 && wait_fd(wait, inward->fd, POLLIN, &ignored) == 0) {
        count = recv(inward->fd, block, PROTOCOL_CHUNK_BYTES, MSG_DONTWAIT);
        if (count < 0 ? errno != EAGAIN
                      : command_write(inward->agent, inward->pid, block, (size_t)count,
                                      wait.hangup_fd, &ignored) < 0)
            break;
    }
    /* A client that has only finished sending still gets the answer. */
    command_close_stdin(inward->agent, inward->pid, &ignored);
    wait_fd(wait, inward->fd, 0, &ignored);
    shutdown(inward->cancel[1], SHUT_RDWR);
    return NULL;
}

void port_relay(struct command *port, GByteArray *first, int fd)
{
    struct inward inward = { .agent = port->agent, .pid = port->pid, .fd = fd };
    struct error ignored;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, inward.cancel) < 0)
        return;

    GThread *thread = g_thread_try_new("port", pass_inward, &inward, NULL);
    while (thread &&
           socket_send(fd, first->data, first->len, -1, wait_until_hangup(inward.cancel[0]),
                       &ignored) == 0 &&
           !port->ended) {
        g_byte_array_set_size(first, 0);
        if (port_read(port, inward.cancel[0], first, &ignored) < 0)
            break;
    }
    shutdown(inward.cancel[1], SHUT_RDWR);
    if (thread)
        g_thread_join(thread);
    closep(&inward.cancel[0]);
    closep(&inward.cancel[1]);
}
