#include "daemon/endpoints.h"

#include "api/handlers/caller.h"
#include "api/handlers/ui.h"
#include "api/http/own_certificate.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/socket.h"
#include "cluster/cluster.h"
#include "daemon/server.h"

#define LOOPBACK_SETTING "loopback_port"

struct binding {
    struct server *server;
    char *url;
    char *key; /* NULL on a Unix socket */
};

struct endpoints {
    struct service *service;
    struct binding home;
    struct binding extra;
    struct binding peer;
    GMutex lock; /* for `loopback` */
    struct binding loopback;
};

static void binding_close(struct binding *binding)
{
    g_clear_pointer(&binding->server, server_stop);
    g_clear_pointer(&binding->url, g_free);
    g_clear_pointer(&binding->key, g_free);
}

static bool is_plain_loopback(const char *url)
{
    return url && (g_str_has_prefix(url, "http://127.") || g_str_has_prefix(url, "http://[::1]"));
}

static char *read_key(const struct home *home, enum server_kind kind, struct error *err)
{
    if (listener_make_api_key(home->dir, NULL, err) < 0)
        return NULL;

    g_autofree char *api_key = listener_api_key(home->dir, err);

    return api_key && kind == SERVER_OWN_USER ? listener_loopback_key(api_key) : TAKE(api_key);
}

/* Gives a listener beyond loopback a certificate, unless it has one or a proxy ends TLS. */
static int secure(struct artifacts *artifacts, struct listener *listener, char **url,
                  struct error *err)
{
    if (!g_str_has_prefix(*url, "http://") || is_plain_loopback(*url) ||
        artifacts->config->proxy_ends_tls)
        return 0;
    if (own_certificate_issue(artifacts, listener, err) < 0)
        return -1;
    log_info("clients must trust the authority in %s/" OWN_AUTHORITY_FILE, artifacts->home->path);

    g_autofree char *plain = *url;
    *url = g_strconcat("https", plain + strlen("http"), NULL);
    return 0;
}

static int binding_open(struct service *service, struct listener *listener, enum server_kind kind,
                        struct binding *out, struct error *err)
{
    const struct home *home = service->supervisor->artifacts->home;

    out->key = listener->path ? NULL : read_key(home, kind, err);

    AUTO(closep) int fd = listener->path || out->key ? listener_open(listener, &out->url, err) : -1;
    if (fd >= 0 && secure(service->supervisor->artifacts, listener, &out->url, err) == 0)
        out->server = server_start(service, take_fd(&fd), kind, out->key,
                                   listener->tls.key ? &listener->tls : NULL, err);
    if (!out->server) {
        binding_close(out);
        return -1;
    }
    log_info("listening on %s", out->url);
    if (out->key && kind == SERVER_OPEN)
        log_info("clients need the key in %s/" HOME_API_KEY, home->path);
    return 0;
}

static int open_port(struct endpoints *endpoints, const char *port, struct error *err)
{
    AUTO(listener_clear) struct listener listener = { 0 };

    if (listener_parse(port, &listener, err) < 0)
        return -1;
    return binding_open(endpoints->service, &listener, SERVER_OWN_USER, &endpoints->loopback, err);
}

/* Takes from config.ini the settings that the command line did not give. */
static int complete(struct listener *extra, const struct config *config, struct error *err)
{
    if (!extra->path && !extra->host && config->listen &&
        listener_parse(config->listen, extra, err) < 0)
        return error_wrap(err, "listen under [api] in config.ini");
    if (extra->host && !extra->tls.key && (config->tls_certificate || config->tls_key) &&
        tls_load(config->tls_certificate, config->tls_key, &extra->tls, err) < 0)
        return error_wrap(err, "[api] in config.ini");
    if (extra->tls.key && config->proxy_ends_tls)
        return error_set(err, ERROR_INVALID,
                         "give either a certificate or tls = proxy under [api] in config.ini");
    if (extra->tls.key && !extra->host)
        return error_set(err, ERROR_INVALID, "TLS needs an address to listen on, as HOST:PORT");
    return 0;
}

int endpoints_open(struct service *service, struct listener *extra, int peer, struct error *err)
{
    struct endpoints *endpoints = service->endpoints = g_new0(struct endpoints, 1);
    struct supervisor *supervisor = service->supervisor;
    AUTO_JSON *port =
        catalog_get(supervisor->artifacts->catalog, CATALOG_SETTINGS, LOOPBACK_SETTING, err);

    endpoints->service = service;
    /* A full disk must not keep a daemon from starting. Whatever needs the key reports it. */
    listener_make_api_key(
        supervisor->artifacts->home->dir,
        service->cluster ? cluster_secrets(service->cluster).api_key_digits : NULL, err);
    if (peer >= 0 && !(endpoints->peer.server = server_start_peer(service, peer, err)))
        return -1;
    if (complete(extra, supervisor->config, err) < 0 ||
        ((extra->path || extra->host) &&
         binding_open(service, extra, SERVER_OPEN, &endpoints->extra, err) < 0))
        return -1;
    if (port && open_port(endpoints, json_get_text(port, "value"), err) < 0)
        log_warn("the port of `ramet env` stays closed: %s", err->message);

    /* We hold the home's lock, so a socket that is there was left by a daemon that died. */
    unlinkat(supervisor->artifacts->home->dir, HOME_SOCKET, 0);
    int fd = socket_listen(supervisor->artifacts->home->dir, HOME_SOCKET, err);
    return fd >= 0 && (endpoints->home.server =
                           server_start(service, fd, SERVER_OPEN, NULL, NULL, err))
               ? 0
               : -1;
}

void endpoints_close(struct endpoints *endpoints)
{
    if (endpoints->home.server)
        unlinkat(endpoints->service->supervisor->artifacts->home->dir, HOME_SOCKET, 0);
    binding_close(&endpoints->home);
    binding_close(&endpoints->extra);
    binding_close(&endpoints->peer);
    binding_close(&endpoints->loopback);
    g_free(endpoints);
}

static int open_lasting_port(struct endpoints *endpoints, struct error *err)
{
    if (open_port(endpoints, "0", err) < 0)
        return -1;

    AUTO_JSON *setting = json_pack("{s:s, s:s}", "name", LOOPBACK_SETTING, "value",
                                   strrchr(endpoints->loopback.url, ':') + 1);
    if (catalog_put(endpoints->service->supervisor->artifacts->catalog, CATALOG_SETTINGS, setting,
                    true, err) == 0)
        return 0;
    binding_close(&endpoints->loopback);
    return -1;
}

static json_t *open_loopback(struct endpoints *endpoints, struct error *err)
{
    LOCKED(&endpoints->lock);
    const struct binding *open = &endpoints->loopback;

    if (!open->server && open_lasting_port(endpoints, err) < 0)
        return NULL;
    return json_pack("{s:s, s:s}", "url", open->url, "api_key", open->key);
}

static int close_loopback(struct endpoints *endpoints, struct error *err)
{
    LOCKED(&endpoints->lock);
    binding_close(&endpoints->loopback);
    return catalog_delete(endpoints->service->supervisor->artifacts->catalog, CATALOG_SETTINGS,
                          LOOPBACK_SETTING, true, err);
}

int handle_loopback_open(struct request *request, struct error *err)
{
    json_t *port = caller_require_local(request, "a port can only be opened", err) < 0
                       ? NULL
                       : open_loopback(request->service->endpoints, err);

    return port ? reply_json(request, MHD_HTTP_OK, port) : -1;
}

int handle_ui_link(struct request *request, struct error *err)
{
    if (!request->local)
        return ui_reply_link(request, request->admin_key, NULL, err);

    AUTO_JSON *port = open_loopback(request->service->endpoints, err);
    return port ? ui_reply_link(request, json_get_text(port, "api_key"), json_get_text(port, "url"),
                                err)
                : -1;
}

int handle_loopback_close(struct request *request, struct error *err)
{
    if (caller_require_local(request, "a port can only be closed", err) < 0 ||
        close_loopback(request->service->endpoints, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}
