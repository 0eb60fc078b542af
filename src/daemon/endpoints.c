#include "daemon/endpoints.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/socket.h"
#include "cluster/cluster.h"
#include "daemon/server.h"

#define LOOPBACK_SETTING "loopback_port"

struct outlet {
    struct server *server;
    char *url;
    char *key; /* NULL on a Unix socket */
};

struct endpoints {
    struct service *service;
    struct outlet home;
    struct outlet extra;
    struct outlet agent;
    GMutex lock; /* for the next */
    struct outlet loopback;
};

static void outlet_close(struct outlet *outlet)
{
    g_clear_pointer(&outlet->server, server_stop);
    g_clear_pointer(&outlet->url, g_free);
    g_clear_pointer(&outlet->key, g_free);
}

static bool is_plain_loopback(const char *url)
{
    return url && (g_str_has_prefix(url, "http://127.") || g_str_has_prefix(url, "http://[::1]"));
}

static int outlet_open(struct service *service, struct listener *listener, struct outlet *out,
                       struct error *err)
{
    const struct home *home = service->host->home;

    out->key = listener->path ? NULL : listener_api_key(home->dir, err);

    int fd = listener->path || out->key ? listener_open(listener, &out->url, err) : -1;
    if (fd >= 0)
        out->server =
            server_start(service, fd, out->key, listener->tls.key ? &listener->tls : NULL, err);
    if (!out->server) {
        outlet_close(out);
        return -1;
    }
    log_info("listening on %s", out->url);
    if (out->key)
        log_info("clients need the key in %s/" HOME_API_KEY, home->path);
    if (g_str_has_prefix(out->url, "http://") && !is_plain_loopback(out->url))
        log_warn("without TLS, the key and all data cross the network in the clear");
    return 0;
}

static int open_port(struct endpoints *endpoints, const char *port, struct error *err)
{
    AUTO(listener_clear) struct listener listener = { 0 };

    if (listener_parse(port, &listener, err) < 0)
        return -1;
    return outlet_open(endpoints->service, &listener, &endpoints->loopback, err);
}

/* What the command line leaves unsaid comes from config.ini. */
static int complete(struct listener *extra, const struct config *config, struct error *err)
{
    if (!extra->path && !extra->host && config->listen &&
        listener_parse(config->listen, extra, err) < 0)
        return error_wrap(err, "listen under [api] in config.ini");
    if (extra->host && !extra->tls.key && (config->tls_certificate || config->tls_key) &&
        tls_load(config->tls_certificate, config->tls_key, &extra->tls, err) < 0)
        return error_wrap(err, "[api] in config.ini");
    if (extra->tls.key && !extra->host)
        return error_set(err, ERROR_INVALID, "TLS needs an address to listen on, as HOST:PORT");
    return 0;
}

int endpoints_open(struct service *service, struct listener *extra, int agent, struct error *err)
{
    struct endpoints *endpoints = service->endpoints = g_new0(struct endpoints, 1);
    struct host *host = service->host;
    AUTO_JSON *port = catalog_get(host->catalog, CATALOG_SETTINGS, LOOPBACK_SETTING, err);

    endpoints->service = service;
    /* A full disk must not keep a daemon from starting. Whatever needs the key reports it. */
    listener_make_api_key(host->home->dir, service->cluster ? service->cluster->keys.api.hex : NULL,
                          err);
    if (agent >= 0 && !(endpoints->agent.server = server_start_peer(service, agent, err)))
        return -1;
    if (complete(extra, &host->config, err) < 0 ||
        ((extra->path || extra->host) && outlet_open(service, extra, &endpoints->extra, err) < 0))
        return -1;
    if (port && open_port(endpoints, json_get_text(port, "value"), err) < 0)
        log_warn("the port of `ramet env` stays closed: %s", err->message);

    /* We hold the home's lock, so a socket that is there was left by a daemon that died. */
    unlinkat(host->home->dir, HOME_SOCKET, 0);
    int fd = socket_listen(host->home->dir, HOME_SOCKET, err);
    return fd >= 0 && (endpoints->home.server = server_start(service, fd, NULL, NULL, err)) ? 0
                                                                                            : -1;
}

void endpoints_close(struct endpoints *endpoints)
{
    if (endpoints->home.server)
        unlinkat(endpoints->service->host->home->dir, HOME_SOCKET, 0);
    outlet_close(&endpoints->home);
    outlet_close(&endpoints->extra);
    outlet_close(&endpoints->agent);
    outlet_close(&endpoints->loopback);
    g_free(endpoints);
}

static int open_lasting_port(struct endpoints *endpoints, struct error *err)
{
    if (open_port(endpoints, "0", err) < 0)
        return -1;

    AUTO_JSON *setting = json_pack("{s:s, s:s}", "name", LOOPBACK_SETTING, "value",
                                   strrchr(endpoints->loopback.url, ':') + 1);
    if (catalog_put(endpoints->service->host->catalog, CATALOG_SETTINGS, setting, true, err) == 0)
        return 0;
    outlet_close(&endpoints->loopback);
    return -1;
}

json_t *endpoints_open_loopback(struct endpoints *endpoints, struct error *err)
{
    LOCKED(&endpoints->lock);
    const struct outlet *open =
        is_plain_loopback(endpoints->extra.url) ? &endpoints->extra : &endpoints->loopback;

    if (!open->server && open_lasting_port(endpoints, err) < 0)
        return NULL;
    return json_pack("{s:s, s:s}", "url", open->url, "api_key", open->key);
}

int endpoints_close_loopback(struct endpoints *endpoints, struct error *err)
{
    LOCKED(&endpoints->lock);
    outlet_close(&endpoints->loopback);
    return catalog_delete(endpoints->service->host->catalog, CATALOG_SETTINGS, LOOPBACK_SETTING,
                          true, err);
}
