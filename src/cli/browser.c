#include "cli/browser.h"

#include "api/http/listener.h"
#include "api/http/peer_user.h"
#include "base/process.h"
#include "base/scope.h"
#include "base/text.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <sys/eventfd.h>

enum { PATIENCE_MS = 30 * 1000 };

struct redirect {
    const char *url;
    const char *path; /* random, so that no web page that probes the ports is redirected */
    int sent;         /* an eventfd */
};

bool browser_is_at_hand(void)
{
    const char *x11 = g_getenv("DISPLAY");
    const char *wayland = g_getenv("WAYLAND_DISPLAY");

    return !g_getenv("SSH_CONNECTION") && ((x11 && *x11) || (wayland && *wayland));
}

static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *upload,
                                  size_t *upload_size, void **context)
{
    struct redirect *redirect = data;
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct error refusal;

    (void)method;
    (void)version;
    (void)upload;
    *upload_size = 0;
    if (strcmp(path, redirect->path) != 0 || peer_user_check(socket, &refusal) < 0)
        return MHD_NO;

    struct MHD_Response *response =
        MHD_create_response_from_buffer(0, NULL, MHD_RESPMEM_PERSISTENT);
    MHD_add_response_header(response, MHD_HTTP_HEADER_LOCATION, redirect->url);

    enum MHD_Result queued = MHD_queue_response(connection, MHD_HTTP_SEE_OTHER, response);
    MHD_destroy_response(response);
    *context = redirect;
    return queued;
}

static void on_completed(void *data, struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode reason)
{
    const struct redirect *redirect = *context;

    (void)data;
    (void)connection;
    if (redirect && reason == MHD_REQUEST_TERMINATED_COMPLETED_OK)
        eventfd_write(redirect->sent, 1);
}

/* xdg-open may end at once, or last as long as the browser. */
static int launch_and_await(const char *address, int sent, struct error *err)
{
    g_autofree char *program = process_find("xdg-open", "xdg-utils", err);
    AUTO(closep) int root = open("/", O_PATH | O_CLOEXEC);
    g_auto(GStrv) environment =
        g_environ_unsetenv(g_environ_unsetenv(g_get_environ(), "RAMET_API_KEY"), "E2B_API_KEY");
    const struct process_spec spec = { .path = program,
                                       .argv = (const char *const[]){ program, address, NULL },
                                       .environment = environment,
                                       .fds = (const int[]){ -1, -1, -1 },
                                       .fd_count = 3,
                                       .cwd = root,
                                       .outlive = true };
    struct wait wait = wait_for_ms(PATIENCE_MS);
    struct process opener;

    if (!program || process_spawn(&spec, &opener, err) < 0)
        return -1;

    AUTO(closep) int pidfd = opener.pidfd;
    struct pollfd fds[] = { { .fd = sent, .events = POLLIN }, { .fd = pidfd, .events = POLLIN } };
    if (wait_poll(wait, fds, COUNT_OF(fds), err) == 0 && !fds[0].revents &&
        !process_succeeded(&opener))
        return error_set(err, ERROR_UNAVAILABLE, "xdg-open found no browser");
    if (wait_fd(wait, sent, POLLIN, err) < 0)
        return error_set(err, ERROR_TIMEOUT, "no browser has asked for it");
    return 0;
}

int browser_open(const char *url, struct error *err)
{
    AUTO(listener_clear) struct listener listener = { 0 };
    AUTO(closep) int sent = eventfd(0, EFD_CLOEXEC);
    g_autofree char *random = text_random_hex(16);
    g_autofree char *base = NULL;

    if (sent < 0)
        return error_sys(err, errno, "create an eventfd");

    int fd = listener_parse("0", &listener, err) < 0 ? -1 : listener_open(&listener, &base, err);
    if (fd < 0)
        return -1;

    g_autofree char *address = g_strconcat(base, "/", random, NULL);
    struct redirect redirect = { url, address + strlen(base), sent };
    struct MHD_Daemon *server =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request,
                         &redirect, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_NOTIFY_COMPLETED,
                         on_completed, NULL, MHD_OPTION_END);
    if (!server)
        return error_sys(err, errno, "serve a port on loopback");

    int result = launch_and_await(address, sent, err);
    MHD_stop_daemon(server);
    return result;
}
