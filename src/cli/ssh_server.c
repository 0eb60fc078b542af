#include "cli/ssh_server.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "cli/ssh_channel.h"

#include <libssh/callbacks.h>
#include <libssh/server.h>
#include <sys/socket.h>

enum { BLOCK_BYTES = 64 * 1024 };

DEFINE_CLEANUP(ssh_bind, ssh_bind_free)
DEFINE_CLEANUP(ssh_session, ssh_free)
DEFINE_CLEANUP(ssh_event, ssh_event_free)

struct server {
    const char *sandbox;
    char *user; /* NULL until the client has logged in */
    GPtrArray *channels;
    struct ssh_counter_struct counter;
};

static void server_clear(struct server *server)
{
    g_ptr_array_unref(server->channels);
    g_free(server->user);
}

static void copy_all(int from, int to)
{
    g_autofree char *block = g_malloc(BLOCK_BYTES);
    struct error ignored;
    ssize_t count;

    while (wait_fd(wait_until_hangup(-1), from, POLLIN, &ignored) == 0 &&
           (count = read(from, block, BLOCK_BYTES)) > 0 &&
           wait_write_all(to, block, (size_t)count, &ignored) == 0)
        continue;
}

static void *pass_input(void *socket)
{
    copy_all(STDIN_FILENO, GPOINTER_TO_INT(socket));
    shutdown(GPOINTER_TO_INT(socket), SHUT_RDWR);
    return NULL;
}

static void *pass_output(void *socket)
{
    copy_all(GPOINTER_TO_INT(socket), STDOUT_FILENO);
    shutdown(GPOINTER_TO_INT(socket), SHUT_RDWR);
    return NULL;
}

/* libssh needs a socket. The threads and their end of it last as long as this process. */
static int socket_for_stdio(struct error *err)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_sys(err, errno, "create a socket pair");
    g_thread_unref(g_thread_new("ssh-input", pass_input, GINT_TO_POINTER(ends[0])));
    g_thread_unref(g_thread_new("ssh-output", pass_output, GINT_TO_POINTER(ends[0])));
    return ends[1];
}

/* Returns 1 to have libssh give its default answer, which is a refusal for all but a service. */
static int on_message(ssh_session session, ssh_message message, void *data)
{
    struct server *server = data;

    (void)session;
    if (ssh_message_type(message) == SSH_REQUEST_AUTH && !server->user) {
        server->user = g_strdup(ssh_message_auth_user(message));
        ssh_message_auth_reply_success(message, 0);
        return 0;
    }
    if (ssh_message_type(message) != SSH_REQUEST_CHANNEL_OPEN || !server->user)
        return 1;

    struct channel *channel = sshd_channel_accept(
        message, server->sandbox, strcmp(server->user, SSH_DEFAULT_USER) ? server->user : NULL);
    if (channel)
        g_ptr_array_add(server->channels, channel);
    return !channel;
}

static void free_channel(void *channel)
{
    sshd_channel_free(channel);
}

static void serve(struct server *server, ssh_session session, ssh_event event)
{
    g_autoptr(GArray) fds = g_array_new(FALSE, FALSE, sizeof(struct pollfd));

    while (ssh_event_dopoll(event, 0) != SSH_ERROR && ssh_is_connected(session)) {
        uint64_t packets = server->counter.in_packets;

        g_array_set_size(fds, 0);
        for (guint i = server->channels->len; i-- > 0;)
            if (!sshd_channel_service(server->channels->pdata[i], fds))
                g_ptr_array_remove_index(server->channels, i);

        /* libssh also receives while it sends, and what it got may be for an earlier channel. */
        bool sending = ssh_get_poll_flags(session) & SSH_WRITE_PENDING;
        const struct pollfd own = { ssh_get_fd(session), sending ? POLLIN | POLLOUT : POLLIN, 0 };
        g_array_append_val(fds, own);
        if (packets == server->counter.in_packets && own.fd >= 0)
            poll(&g_array_index(fds, struct pollfd, 0), fds->len, 1000);
    }
}

int ssh_server_run(const char *sandbox, struct error *err)
{
    struct ssh_server_callbacks_struct none = { 0 };
    AUTO(ssh_bind_freep) ssh_bind listener = ssh_bind_new();
    AUTO(ssh_freep) ssh_session session = ssh_new();
    AUTO(ssh_event_freep) ssh_event event = ssh_event_new();
    AUTO(server_clear)
    struct server server = { .sandbox = sandbox,
                             .channels = g_ptr_array_new_with_free_func(free_channel) };
    ssh_key key = NULL;
    int socket = socket_for_stdio(err);

    if (socket < 0)
        return -1;
    /* The connection never leaves the client's own pipe, so the host key proves nothing. */
    ssh_bind_options_set(listener, SSH_BIND_OPTIONS_PROCESS_CONFIG, &(bool){ false });
    if (ssh_pki_generate(SSH_KEYTYPE_ED25519, 0, &key) != SSH_OK ||
        ssh_bind_options_set(listener, SSH_BIND_OPTIONS_IMPORT_KEY, key) != SSH_OK ||
        ssh_bind_accept_fd(listener, session, socket) != SSH_OK)
        return error_set(err, ERROR_INTERNAL, "start SSH: %s", ssh_get_error(listener));
    ssh_set_counters(session, NULL, &server.counter);
    /* libssh calls a channel's callbacks only if the server has a table of its own. */
    ssh_callbacks_init(&none);
    ssh_set_server_callbacks(session, &none);
    ssh_set_message_callback(session, on_message, &server);
    if (ssh_handle_key_exchange(session) != SSH_OK)
        return error_set(err, ERROR_INVALID, "SSH's key exchange: %s", ssh_get_error(session));
    ssh_event_add_session(event, session);
    serve(&server, session, event);
    ssh_event_remove_session(event, session);
    return 0;
}
