#include "cli/ssh_channel.h"

#include "base/scope.h"
#include "base/wait.h"
#include "cli/output.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <libssh/callbacks.h>
#include <libssh/server.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* As sshd does, this runs a command in the user's home, and without the login profiles. */
#define RUN_COMMAND \
    "cd 2>/dev/null; [ -x /bin/bash ] && exec /bin/bash -c \"$0\"; exec /bin/sh -c \"$0\""

enum { BLOCK_BYTES = 64 * 1024, CLOSE_GRACE_MS = 10 * 1000 };

struct channel {
    ssh_channel ssh;
    struct ssh_channel_callbacks_struct callbacks;
    GPtrArray *argv; /* of `ramet exec`, as far as the requests have come */
    int terminal;    /* the child's end of a terminal, until the child starts */

    bool is_forward;
    GPid pid;
    int input;
    int outputs[STREAM_COUNT];
    GByteArray *received; /* from the client; `input` has taken the first `passed` bytes */
    size_t passed;
    int64_t closed_ms; /* when the client closed the channel, or 0 */
};

static void add_word(struct channel *channel, const char *word)
{
    g_ptr_array_add(channel->argv, g_strdup(word));
}

/*
 * `ramet exec` follows the size of its controlling terminal. Any signal but SIGKILL would have it
 * kill all that the command has started, so it gets a session of its own, and ends when we do.
 */
static void prepare_child(void *unused)
{
    (void)unused;
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGHUP, SIG_IGN);
    ioctl(STDIN_FILENO, TIOCSCTTY, 0);
}

/* Returns 0, or 1 as libssh's callbacks do for a refusal. */
static int start(struct channel *channel, const char *const *words)
{
    AUTO(closep) int terminal = take_fd(&channel->terminal);
    bool piped = terminal < 0;
    g_autoptr(GError) error = NULL;

    if (channel->pid)
        return 1;
    for (; *words; words++)
        add_word(channel, *words);
    g_ptr_array_add(channel->argv, NULL);
    if (!g_spawn_async_with_pipes_and_fds(
            NULL, (const char *const *)channel->argv->pdata, NULL,
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_CLOEXEC_PIPES,
            prepare_child, NULL, terminal, terminal, terminal, NULL, NULL, 0, &channel->pid,
            piped ? &channel->input : NULL, piped ? &channel->outputs[STREAM_STDOUT] : NULL,
            piped ? &channel->outputs[STREAM_STDERR] : NULL, &error)) {
        output_notice("%s", error->message);
        return 1;
    }
    fcntl(channel->input, F_SETFL, O_NONBLOCK);
    for (int i = 0; i < STREAM_COUNT; i++)
        fcntl(channel->outputs[i], F_SETFL, O_NONBLOCK);
    return 0;
}

static int on_variable(ssh_session session, ssh_channel ssh, const char *name, const char *value,
                       void *data)
{
    struct channel *channel = data;

    (void)session;
    (void)ssh;
    /* Clients send their locale unasked, and few images have it. */
    if (channel->pid || strcmp(name, "LANG") == 0 || g_str_has_prefix(name, "LC_"))
        return 1;
    g_ptr_array_add(channel->argv, g_strconcat("--env=", name, "=", value, NULL));
    return 0;
}

static int on_resize(ssh_session session, ssh_channel ssh, int columns, int rows, int width,
                     int height, void *data)
{
    const struct winsize size = { .ws_row = (uint16_t)rows, .ws_col = (uint16_t)columns };

    (void)session;
    (void)ssh;
    (void)width;
    (void)height;
    return ioctl(((struct channel *)data)->input, TIOCSWINSZ, &size);
}

static int on_terminal(ssh_session session, ssh_channel ssh, const char *type, int columns,
                       int rows, int width, int height, void *data)
{
    struct channel *channel = data;
    struct termios raw;

    if (channel->input >= 0 || openpty(&channel->input, &channel->terminal, NULL, NULL, NULL) < 0)
        return -1;
    /* The terminal in the guest does the echoing and the editing. */
    tcgetattr(channel->terminal, &raw);
    cfmakeraw(&raw);
    tcsetattr(channel->terminal, TCSANOW, &raw);
    channel->outputs[STREAM_STDOUT] = fcntl(channel->input, F_DUPFD_CLOEXEC, 0);
    add_word(channel, "--tty");
    if (*type)
        on_variable(session, ssh, "TERM", type, channel);
    return on_resize(session, ssh, columns, rows, width, height, channel);
}

static int on_shell(ssh_session session, ssh_channel ssh, void *data)
{
    struct channel *channel = data;

    (void)session;
    (void)ssh;
    /* With a terminal and no command, `ramet exec` opens a login shell. */
    if (channel->terminal >= 0)
        return start(channel, (const char *[]){ NULL });
    return start(channel,
                 (const char *[]){ "--", "/bin/sh", "-c", RUN_COMMAND, "exec \"$0\"", NULL });
}

static int on_command(ssh_session session, ssh_channel ssh, const char *command, void *data)
{
    (void)session;
    (void)ssh;
    return start(data, (const char *[]){ "--", "/bin/sh", "-c", RUN_COMMAND, command, NULL });
}

static int on_subsystem(ssh_session session, ssh_channel ssh, const char *name, void *data)
{
    (void)session;
    (void)ssh;
    if (strcmp(name, "sftp") != 0)
        return 1;
    return start(data, (const char *[]){ "--", RUNTIME_DIR "/sftp-server", NULL });
}

static struct channel *sshd_channel_new(const char *sandbox, const char *user)
{
    struct channel *channel = g_new0(struct channel, 1);

    channel->terminal = channel->input = -1;
    channel->outputs[STREAM_STDOUT] = channel->outputs[STREAM_STDERR] = -1;
    channel->received = g_byte_array_new();
    channel->argv = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *word = (const char *[]){ "/proc/self/exe", "ramet", "exec", sandbox,
                                                     "--interactive", "--hang-up", NULL };
         *word; word++)
        add_word(channel, *word);
    if (user)
        g_ptr_array_add(channel->argv, g_strconcat("--user=", user, NULL));
    return channel;
}

static int start_forward(struct channel *channel, ssh_message request)
{
    const char *host = ssh_message_channel_request_open_destination(request);
    g_autofree char *port =
        g_strdup_printf("%d", ssh_message_channel_request_open_destination_port(request));

    return start(channel, (const char *[]){ "--", (RUNTIME_DIR "/connect"), host, port, NULL });
}

struct channel *sshd_channel_accept(ssh_message request, const char *sandbox, const char *user)
{
    bool forwards = ssh_message_subtype(request) == SSH_CHANNEL_DIRECT_TCPIP;

    if (!forwards && ssh_message_subtype(request) != SSH_CHANNEL_SESSION)
        return NULL;

    struct channel *channel = sshd_channel_new(sandbox, user);
    if ((forwards && start_forward(channel, request) != 0) ||
        !(channel->ssh = ssh_message_channel_request_open_reply_accept(request))) {
        sshd_channel_free(channel);
        return NULL;
    }
    if (forwards) {
        channel->is_forward = true;
        return channel;
    }
    channel->callbacks = (struct ssh_channel_callbacks_struct){
        .userdata = channel,
        .channel_env_request_function = on_variable,
        .channel_pty_request_function = on_terminal,
        .channel_pty_window_change_function = on_resize,
        .channel_shell_request_function = on_shell,
        .channel_exec_request_function = on_command,
        .channel_subsystem_request_function = on_subsystem,
    };
    ssh_callbacks_init(&channel->callbacks);
    ssh_set_channel_callbacks(channel->ssh, &channel->callbacks);
    return channel;
}

static void wait_for(GArray *fds, int fd, short events)
{
    const struct pollfd entry = { .fd = fd, .events = events };

    g_array_append_val(fds, entry);
}

/*
 * libssh 0.10 opens the client's window at each read, however much is still unread. So each read
 * takes all, and a slow command then holds the client back.
 */
static bool receive(struct channel *channel)
{
    int size = ssh_channel_poll(channel->ssh, 0);

    g_byte_array_set_size(channel->received, (guint)MAX(size, 0));
    if (size > 0)
        size = ssh_channel_read(channel->ssh, channel->received->data, (uint32_t)size, 0);
    g_byte_array_set_size(channel->received, (guint)MAX(size, 0));
    channel->passed = 0;
    return size > 0;
}

static void pass_input(struct channel *channel, GArray *fds)
{
    const GByteArray *received = channel->received;

    while (channel->passed < received->len || receive(channel)) {
        size_t left = received->len - channel->passed;
        ssize_t count = write(channel->input, received->data + channel->passed, left);

        if (count < 0 && errno == EAGAIN) {
            wait_for(fds, channel->input, POLLOUT);
            return;
        }
        channel->passed += count < 0 ? left : (size_t)count;
    }
    if (!channel->closed_ms && ssh_channel_is_closed(channel->ssh))
        channel->closed_ms = clock_monotonic_ms();
    if ((channel->closed_ms || ssh_channel_is_eof(channel->ssh)) && !isatty(channel->input))
        closep(&channel->input);
}

static void pass_output(struct channel *channel, int stream, GArray *fds)
{
    static char block[BLOCK_BYTES];
    int *fd = &channel->outputs[stream];
    bool closed = ssh_channel_is_closed(channel->ssh);
    size_t room =
        closed ? sizeof(block) : MIN(ssh_channel_window_size(channel->ssh), sizeof(block));

    if (*fd < 0 || room == 0)
        return;

    ssize_t count = read(*fd, block, room);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        closep(fd);
    else
        wait_for(fds, *fd, POLLIN);
    if (count <= 0 || closed)
        return;
    if (stream == STREAM_STDOUT)
        ssh_channel_write(channel->ssh, block, (uint32_t)count);
    else if (channel->is_forward)
        output_notice("%.*s", (int)count, block);
    else
        ssh_channel_write_stderr(channel->ssh, block, (uint32_t)count);
}

bool sshd_channel_service(struct channel *channel, GArray *fds)
{
    int status = 0;

    if (ssh_channel_is_closed(channel->ssh) && (!channel->pid || isatty(channel->input)))
        return false;
    if (!channel->pid)
        return true;
    pass_input(channel, fds);
    /* What the client sent just before it closed the channel still has to reach the guest. */
    if (channel->closed_ms && clock_monotonic_ms() - channel->closed_ms > CLOSE_GRACE_MS)
        return false;
    for (int i = 0; i < STREAM_COUNT; i++)
        pass_output(channel, i, fds);
    if (channel->outputs[STREAM_STDOUT] >= 0 || channel->outputs[STREAM_STDERR] >= 0)
        return true;

    waitpid(channel->pid, &status, 0);
    channel->pid = 0;
    if (!channel->is_forward && !channel->closed_ms)
        ssh_channel_request_send_exit_status(
            channel->ssh, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    return false;
}

/* The daemon closes the streams of a command whose client has gone. */
void sshd_channel_free(struct channel *channel)
{
    if (channel->pid && kill(channel->pid, SIGKILL) == 0)
        waitpid(channel->pid, NULL, 0);
    if (channel->ssh) {
        ssh_remove_channel_callbacks(channel->ssh, &channel->callbacks);
        ssh_channel_free(channel->ssh);
    }
    closep(&channel->terminal);
    closep(&channel->input);
    for (int i = 0; i < STREAM_COUNT; i++)
        closep(&channel->outputs[i]);
    g_byte_array_unref(channel->received);
    g_ptr_array_unref(channel->argv);
    g_free(channel);
}
