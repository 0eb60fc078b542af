#include "daemon/daemon.h"

#include "api/handlers/idempotency.h"
#include "api/handlers/metrics.h"
#include "artifacts/gc.h"
#include "audit/doctor.h"
#include "base/io.h"
#include "base/log.h"
#include "cluster/cluster.h"
#include "daemon/endpoints.h"
#include "daemon/evictor.h"
#include "daemon/key_watcher.h"
#include "daemon/reaper.h"
#include "daemon/routes.h"
#include "daemon/sampler.h"
#include "daemon/ticker.h"
#include "net/setup.h"
#include "sandbox/lifecycle.h"
#include "sandbox/shutdown.h"
#include "sandbox/startup.h"
#include "template/builds.h"
#include "webhook/deliverer.h"

#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define DEFAULT_PEER_ADDRESS "0.0.0.0:7071"

/* A host's shutdown gives all services a minute and a half, and the pauses need most of that. */
enum { SHUTDOWN_HOOKS_MS = 10 * 1000 };

enum { WEBHOOKS_INTERVAL_MS = 500, TRIM_INTERVAL_MS = 10 * 1000 };

/* Each part uses only those before it. */
struct daemon {
    struct home *home;
    struct config config;
    struct artifacts *artifacts;
    struct supervisor *supervisor;
    struct cluster *cluster; /* NULL on a host of its own */
    struct evictor *evictor;
    struct reaper *reaper;
    struct sampler *sampler;
    struct deliverer *deliverer;
    struct ticker *deliveries; /* polls the deliverer */

    bool pause_on_signal;
    bool pauses; /* the daemon is ending, and its VMMs will not outlive it */
};

/* Returns a descriptor that reports the signals which end the daemon. */
static int prepare_process(struct error *err)
{
    struct rlimit files;
    struct sigaction hangup;
    sigset_t stopping;

    /* Each arena keeps some freed memory for good, and the default is eight for each core. */
    mallopt(M_ARENA_MAX, (int)g_get_num_processors());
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
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
        sigaddset(&stopping, SIGHUP);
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
    idempotency_free(service->idempotency);
    metrics_free(service->metrics);
    closep(&service->stop);
}

static int open_home(struct daemon *daemon, struct error *err)
{
    g_autofree char *path = home_path();

    daemon->home = home_lock(path, err);
    if (!daemon->home || config_load(daemon->home->dir, &daemon->config, err) < 0)
        return -1;
    log_as_json(daemon->config.log_json);
    jail_configure(daemon->config.jail_enabled ? UINT32_MAX : 0);

    daemon->artifacts = artifacts_open(daemon->home, &daemon->config, err);
    daemon->supervisor = daemon->artifacts ? supervisor_new(daemon->artifacts, err) : NULL;
    return daemon->supervisor ? 0 : -1;
}

/* Returns the socket of the peer API. Connections wait in its queue until the daemon serves. */
static int join_cluster(struct daemon *daemon, struct error *err)
{
    AUTO(listener_clear) struct listener listener = { 0 };
    const char *address = daemon->config.cluster.listen;
    g_autofree char *url = NULL;

    daemon->cluster = cluster_open(daemon->supervisor, err);
    if (!daemon->cluster)
        return -1;
    if (listener_parse(address ? address : DEFAULT_PEER_ADDRESS, &listener, err) < 0)
        return error_wrap(err, "listen under [cluster] in config.ini");
    if (listener.path)
        return error_set(err, ERROR_INVALID,
                         "listen under [cluster] in config.ini must be HOST:PORT");

    AUTO(closep) int fd = listener_open(&listener, &url, err);
    if (fd < 0)
        return error_wrap(err, "the port for other nodes");
    return cluster_join(daemon->cluster, strrchr(url, ':') + 1, err) < 0 ? -1 : take_fd(&fd);
}

static void poll_deliverer(void *deliverer)
{
    deliverer_poll(deliverer);
}

/* Sets `*peer_socket` in a cluster. */
static int start(struct daemon *daemon, int *peer_socket, struct error *err)
{
    if (daemon->config.cluster.etcd && (*peer_socket = join_cluster(daemon, err)) < 0)
        return -1;
    if (network_setup(daemon->config.network, daemon->artifacts->catalog, err) < 0 ||
        supervisor_start(daemon->supervisor, err) < 0)
        return -1;
    gc_start(daemon->artifacts);
    daemon->evictor = evictor_start(daemon->supervisor);
    daemon->reaper = reaper_start(daemon->supervisor);
    daemon->sampler = sampler_start(daemon->supervisor);
    daemon->deliverer = deliverer_new(daemon->artifacts);
    daemon->deliveries =
        ticker_start("webhooks", WEBHOOKS_INTERVAL_MS, poll_deliverer, daemon->deliverer);
    if (daemon->cluster)
        cluster_start(daemon->cluster);
    return 0;
}

/* Sandboxes run on. Every thread ends before the cluster closes, since any thread may use it. */
static void daemon_clear(struct daemon *daemon)
{
    g_clear_pointer(&daemon->deliveries, ticker_stop);
    g_clear_pointer(&daemon->deliverer, deliverer_free);
    if (daemon->cluster)
        cluster_stop(daemon->cluster);
    g_clear_pointer(&daemon->reaper, reaper_stop);
    g_clear_pointer(&daemon->evictor, evictor_stop);
    g_clear_pointer(&daemon->sampler, sampler_stop);
    if (daemon->supervisor)
        supervisor_stop(daemon->supervisor);
    if (daemon->artifacts)
        gc_stop(daemon->artifacts);
    g_clear_pointer(&daemon->cluster, cluster_close);
    g_clear_pointer(&daemon->supervisor, supervisor_free);
    g_clear_pointer(&daemon->artifacts, artifacts_close);
    config_clear(&daemon->config);
    g_clear_pointer(&daemon->home, home_free);
}

static void pause_sandboxes(const struct daemon *daemon)
{
    struct error ignored; /* each failure is logged */

    shutdown_pause_all(daemon->supervisor, MIN(daemon->config.hook_timeout_ms, SHUTDOWN_HOOKS_MS),
                       &ignored);
}

/* Meanwhile returns the memory that bursts of work have freed, which malloc would keep. */
static int await_stop(struct pollfd *stopping, int count, struct error *err)
{
    while (wait_poll(wait_for_ms(TRIM_INTERVAL_MS), stopping, count, err) < 0) {
        if (err->kind != ERROR_TIMEOUT)
            return -1;
        malloc_trim(0);
    }
    return 0;
}

static int serve(struct daemon *daemon, int peer_socket, struct listener *extra, int signals,
                 int *ready, struct error *err)
{
    AUTO(service_clear)
    struct service service = { .supervisor = daemon->supervisor,
                               .cluster = daemon->cluster,
                               .routes = api_routes,
                               .peer_routes = peer_routes,
                               .metrics = metrics_new(),
                               .idempotency = idempotency_new(),
                               .builds = builds_new(daemon->supervisor),
                               .stop = eventfd(0, EFD_CLOEXEC) };
    struct pollfd stopping[] = { { .fd = signals, .events = POLLIN },
                                 { .fd = service.stop, .events = POLLIN } };
    AUTO(key_watcher_stopp) struct key_watcher *watcher G_GNUC_UNUSED = key_watcher_start(&service);
    struct machine machine;

    io_random(service.ticket_key, sizeof(service.ticket_key));
    if (service.stop < 0)
        return error_sys(err, errno, "create an eventfd");
    if (endpoints_open(&service, extra, peer_socket, err) < 0)
        return -1;
    if (machine_choose(NULL, NULL, 1, &machine, err) == 0 && machine.accel == ACCEL_TCG)
        log_warn(EMULATION_NOTICE);
    log_info("ramet " RAMET_VERSION " is serving %s", daemon->home->path);
    if (*ready < 0 && g_getenv("NOTIFY_SOCKET"))
        tell_manager_ready(g_getenv("NOTIFY_SOCKET"));
    closep(ready);
    if (await_stop(stopping, COUNT_OF(stopping), err) < 0)
        return -1;

    /* The pauses do not wait for the requests under way, which a guest could draw out. */
    daemon->pauses =
        stopping[0].revents && (daemon->pause_on_signal || shutdown_ends_vmms(daemon->supervisor));
    if (daemon->pauses) {
        log_info("pausing the running sandboxes");
        pause_sandboxes(daemon);
    }
    return 0;
}

static void remove_ephemeral(struct supervisor *supervisor)
{
    g_autoptr(GPtrArray) sandboxes = sandbox_table_list(supervisor->sandboxes);

    for (guint i = 0; i < sandboxes->len; i++) {
        struct sandbox *sandbox = sandboxes->pdata[i];

        if (sandbox->record.ephemeral)
            lifecycle_remove(supervisor, sandbox, "the daemon was shut down");
    }
}

int daemon_run(struct listener *extra, bool pause_on_signal, int *ready, struct error *err)
{
    AUTO(closep) int signals = prepare_process(err);
    AUTO(daemon_clear) struct daemon daemon = { .pause_on_signal = pause_on_signal };
    AUTO(closep) int peer_socket = -1;

    if (signals < 0 || open_home(&daemon, err) < 0)
        return -1;

    /* To a client that starts the daemon, a conflict means that another daemon has the home. */
    if (start(&daemon, &peer_socket, err) < 0)
        return err->kind == ERROR_CONFLICT ? error_as(err, ERROR_INVALID) : -1;

    /* A daemon that a client started must not keep that client's folder busy. */
    if (*ready >= 0 && chdir("/") < 0)
        return error_sys(err, errno, "leave the working directory");

    int result = serve(&daemon, take_fd(&peer_socket), extra, signals, ready, err);
    remove_ephemeral(daemon.supervisor);
    if (daemon.pauses)
        pause_sandboxes(&daemon); /* those that the last requests started */
    log_info("stopped");
    return result;
}
