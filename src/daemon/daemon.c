#include "daemon/daemon.h"

#include "api/cluster/replies.h"
#include "api/handlers/metrics.h"
#include "audit/doctor.h"
#include "base/io.h"
#include "base/log.h"
#include "cluster/cluster.h"
#include "daemon/endpoints.h"
#include "sandbox/lifecycle.h"
#include "template/builds.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define DEFAULT_LINK "0.0.0.0:7071"

/* Returns a descriptor that reports the signals which end the daemon. */
static int prepare_process(struct error *err)
{
    struct rlimit files;
    sigset_t stopping;

    umask(077);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, no child's status could be read */
    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    sigprocmask(SIG_BLOCK, &stopping, NULL);

    int fd = signalfd(-1, &stopping, SFD_CLOEXEC);
    return fd < 0 ? error_sys(err, errno, "watch for signals") : fd;
}

/* systemd's protocol for Type=notify. */
static void tell_manager_ready(const char *address)
{
    struct sockaddr_un to = { .sun_family = AF_UNIX };
    size_t length = g_strlcpy(to.sun_path, address, sizeof(to.sun_path));
    AUTO(closep) int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    if (address[0] == '@')
        to.sun_path[0] = '\0';
    if (length >= sizeof(to.sun_path) ||
        sendto(fd, "READY=1", strlen("READY=1"), MSG_NOSIGNAL, (struct sockaddr *)&to,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        log_warn("the service manager could not be told that the daemon is ready");
}

static void service_clear(struct service *service)
{
    if (service->endpoints)
        endpoints_close(service->endpoints);
    builds_free(service->builds);
    replies_free(service->replies);
    metrics_free(service->metrics);
    closep(&service->stop);
}

/* Returns the socket for the link. Calls wait in its queue until the daemon serves. */
static int join(struct cluster *cluster, struct error *err)
{
    AUTO(listener_clear) struct listener listener = { 0 };
    const char *address = cluster->config->listen ? cluster->config->listen : DEFAULT_LINK;
    g_autofree char *url = NULL;

    if (listener_parse(address, &listener, err) < 0)
        return error_wrap(err, "listen under [cluster] in config.ini");
    if (listener.path)
        return error_set(err, ERROR_INVALID,
                         "listen under [cluster] in config.ini must be HOST:PORT");

    AUTO(closep) int fd = listener_open(&listener, &url, err);
    if (fd < 0)
        return error_wrap(err, "the link for other nodes");
    return cluster_join(cluster, strrchr(url, ':') + 1, err) < 0 ? -1 : take_fd(&fd);
}

static int serve(struct host *host, struct cluster *cluster, int link, struct listener *extra,
                 int signals, int *ready, struct error *err)
{
    AUTO(service_clear)
    struct service service = { .host = host,
                               .cluster = cluster,
                               .metrics = metrics_new(),
                               .replies = replies_new(),
                               .builds = builds_new(host),
                               .stop = eventfd(0, EFD_CLOEXEC) };
    struct pollfd stopping[] = { { .fd = signals, .events = POLLIN },
                                 { .fd = service.stop, .events = POLLIN } };
    struct machine machine;

    io_random(service.ticket_key, sizeof(service.ticket_key));
    if (service.stop < 0)
        return error_sys(err, errno, "create an eventfd");
    if (endpoints_open(&service, extra, link, err) < 0)
        return -1;
    if (machine_choose(NULL, NULL, 1, &machine, err) == 0 && machine.accel == ACCEL_TCG)
        log_warn(EMULATION_NOTICE);
    log_info("ramet " RAMET_VERSION " is serving %s", host->home->path);
    if (*ready < 0 && g_getenv("NOTIFY_SOCKET"))
        tell_manager_ready(g_getenv("NOTIFY_SOCKET"));
    closep(ready);
    return wait_poll(wait_until_hangup(-1), stopping, COUNT_OF(stopping), err);
}

int daemon_run(struct listener *extra, int *ready, struct error *err)
{
    AUTO(closep) int signals = prepare_process(err);
    g_autofree char *path = home_path();
    AUTO(host_closep) struct host *host = signals < 0 ? NULL : host_open(path, err);

    if (!host)
        return -1;
    AUTO(cluster_closep)
    struct cluster *cluster = host->config.cluster.etcd ? cluster_open(host, err) : NULL;
    int link = cluster ? join(cluster, err) : -1;
    /* To a client that starts the daemon, a conflict means that another one has the home. */
    if (host->config.cluster.etcd ? link < 0 : host_start(host, err) < 0)
        return err->kind == ERROR_CONFLICT ? error_as(err, ERROR_INVALID) : -1;

    /* One that a client started must not keep that client's folder busy. */
    if (*ready >= 0 && chdir("/") < 0)
        return error_sys(err, errno, "leave the working directory");

    int result = serve(host, cluster, link, extra, signals, ready, err);
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(host->sandboxes);
    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];
        if (sandbox->bound)
            lifecycle_remove(host, sandbox, "the daemon was shut down");
    }
    log_info("stopped");
    return result;
}
