#include "daemon/routes.h"

#include "api/http/spool.h"

static int handle_health(struct request *request, struct error *err)
{
    (void)err;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

static const struct route routes[] = {
    { "POST", "/sandboxes", PLANE_CONTROL, handle_create, NULL },
    { "POST", "/v2/sandboxes", PLANE_CONTROL, handle_create, NULL },
    { "GET", "/v2/sandboxes", PLANE_CONTROL, handle_list, NULL },
    { "GET", "/sandboxes", PLANE_CONTROL, handle_list_running, NULL },
    { "GET", "/sandboxes/metrics", PLANE_CONTROL, handle_usage_of_many, NULL },
    { "GET", "/sandboxes/*", PLANE_CONTROL, handle_info, NULL },
    { "DELETE", "/sandboxes/*", PLANE_CONTROL, handle_kill, NULL },
    { "POST", "/sandboxes/*/connect", PLANE_CONTROL, handle_connect, NULL },
    { "POST", "/v2/sandboxes/*/connect", PLANE_CONTROL, handle_connect, NULL },
    { "POST", "/sandboxes/*/resume", PLANE_CONTROL, handle_resume, NULL },
    { "POST", "/sandboxes/*/refreshes", PLANE_CONTROL, handle_refresh, NULL },
    { "PUT", "/sandboxes/*/paused-retention", PLANE_CONTROL, handle_retention, NULL },
    { "GET", "/sandboxes/*/metrics", PLANE_CONTROL, handle_usage, NULL },
    { "POST", "/sandboxes/*/timeout", PLANE_CONTROL, handle_timeout, NULL },
    { "POST", "/sandboxes/*/fork", PLANE_CONTROL, handle_fork, NULL },
    { "POST", "/sandboxes/*/pause", PLANE_CONTROL, handle_pause, NULL },
    { "POST", "/sandboxes/*/snapshots", PLANE_CONTROL, handle_snapshot_create, NULL },
    { "PUT", "/sandboxes/*/network", PLANE_CONTROL, handle_network, NULL },
    { "GET", "/snapshots", PLANE_CONTROL, handle_snapshot_list, NULL },

    { "POST", "/v3/templates", PLANE_CONTROL, handle_build_add, NULL },
    { "GET", "/templates/*/files/*", PLANE_CONTROL, handle_build_files, NULL },
    { "PUT", "/ramet/v1/uploads/*", PLANE_TICKET, handle_build_upload, spool_receive },
    { "POST", "/v2/templates/*/builds/*", PLANE_CONTROL, handle_build_start, NULL },
    { "GET", "/templates/*/builds/*/status", PLANE_CONTROL, handle_build_status, NULL },
    { "GET", "/templates/aliases/*", PLANE_CONTROL, handle_template_alias, NULL },
    { "GET", "/templates/*/tags", PLANE_CONTROL, handle_tags_list, NULL },
    { "POST", "/templates/tags", PLANE_CONTROL, handle_tags_assign, NULL },
    { "DELETE", "/templates/tags", PLANE_CONTROL, handle_tags_remove, NULL },
    { "DELETE", "/templates/*", PLANE_CONTROL, handle_snapshot_remove, NULL },

    { "GET", "/health", PLANE_DATA, handle_health, NULL },
    { "POST", "/process.Process/Start", PLANE_STREAM, handle_process_start, NULL },
    { "POST", "/process.Process/Connect", PLANE_STREAM, handle_process_connect, NULL },
    { "POST", "/process.Process/List", PLANE_RPC, handle_process_list, NULL },
    { "POST", "/process.Process/SendInput", PLANE_RPC, handle_process_input, NULL },
    { "POST", "/process.Process/CloseStdin", PLANE_RPC, handle_process_close_stdin, NULL },
    { "POST", "/process.Process/SendSignal", PLANE_RPC, handle_process_signal, NULL },
    { "POST", "/process.Process/Update", PLANE_RPC, handle_process_update, NULL },
    { "POST", "/process.Process/StreamInput", PLANE_STREAM, handle_process_input_stream,
      receive_process_input },
    { "GET", "/envs", PLANE_DATA, handle_environment, NULL },

    { "GET", "/files", PLANE_DATA, handle_download, NULL },
    { "POST", "/files", PLANE_DATA, handle_upload, receive_upload },
    { "POST", "/filesystem.Filesystem/Stat", PLANE_RPC, handle_stat, NULL },
    { "POST", "/filesystem.Filesystem/ListDir", PLANE_RPC, handle_list_dir, NULL },
    { "POST", "/filesystem.Filesystem/MakeDir", PLANE_RPC, handle_make_dir, NULL },
    { "POST", "/filesystem.Filesystem/Move", PLANE_RPC, handle_move, NULL },
    { "POST", "/filesystem.Filesystem/Remove", PLANE_RPC, handle_remove, NULL },
    { "POST", "/filesystem.Filesystem/WatchDir", PLANE_STREAM, handle_watch, NULL },
    { "POST", "/filesystem.Filesystem/CreateWatcher", PLANE_RPC, handle_watcher_create, NULL },
    { "POST", "/filesystem.Filesystem/GetWatcherEvents", PLANE_RPC, handle_watcher_events, NULL },
    { "POST", "/filesystem.Filesystem/RemoveWatcher", PLANE_RPC, handle_watcher_remove, NULL },

    { "GET", "/ramet/v1/archive", PLANE_DATA, handle_archive_get, NULL },
    { "PUT", "/ramet/v1/archive", PLANE_DATA, handle_archive_put, receive_archive },

    { "GET", "/ramet/v1/sandboxes/*/logs", PLANE_CONTROL, handle_logs, NULL },
    { "POST", "/ramet/v1/sandboxes/*/audit", PLANE_CONTROL, handle_sandbox_audit, NULL },
    { "GET", "/ramet/v1/sandboxes/*/egress", PLANE_CONTROL, handle_egress, NULL },
    { "POST", "/ramet/v1/sandboxes/*/ports", PLANE_CONTROL, handle_port_open, NULL },
    { "DELETE", "/ramet/v1/sandboxes/*/ports", PLANE_CONTROL, handle_port_close, NULL },
    { "PUT", "/ramet/v1/snapshots", PLANE_CONTROL, handle_snapshot_import, receive_snapshot },
    { "GET", "/ramet/v1/snapshots/*", PLANE_CONTROL, handle_snapshot_info, NULL },
    { "GET", "/ramet/v1/snapshots/*/available", PLANE_CONTROL, handle_snapshot_name, NULL },
    { "GET", "/ramet/v1/snapshots/*/export", PLANE_CONTROL, handle_snapshot_export, NULL },
    { "POST", "/ramet/v1/snapshots/*/verify", PLANE_CONTROL, handle_snapshot_verify, NULL },
    { "GET", "/ramet/v1/pool", PLANE_CONTROL, handle_pool_list, NULL },
    { "PUT", "/ramet/v1/pool", PLANE_CONTROL, handle_pool_set, NULL },
    { "GET", "/ramet/v1/images", PLANE_CONTROL, handle_image_list, NULL },
    { "POST", "/ramet/v1/images", PLANE_CONTROL, handle_image_import, NULL },
    { "PUT", "/ramet/v1/images", PLANE_CONTROL, handle_image_upload, spool_receive },
    { "DELETE", "/ramet/v1/images/*", PLANE_CONTROL, handle_image_remove, NULL },
    { "GET", "/ramet/v1/nodes", PLANE_CONTROL, handle_node_list, NULL },
    { "POST", "/ramet/v1/nodes/*/drain", PLANE_CONTROL, handle_node_drain, NULL },
    { "DELETE", "/ramet/v1/nodes/*/drain", PLANE_CONTROL, handle_node_undrain, NULL },
    { "POST", "/ramet/v1/drain", PLANE_CONTROL, handle_node_drain, NULL },
    { "DELETE", "/ramet/v1/drain", PLANE_CONTROL, handle_node_undrain, NULL },
    { "GET", "/ramet/v1/df", PLANE_CONTROL, handle_df, NULL },
    { "POST", "/ramet/v1/gc", PLANE_CONTROL, handle_gc, NULL },
    { "GET", "/ramet/v1/kernels", PLANE_CONTROL, handle_kernel_list, NULL },
    { "POST", "/ramet/v1/kernels", PLANE_CONTROL, handle_kernel_add, NULL },
    { "DELETE", "/ramet/v1/kernels/*", PLANE_CONTROL, handle_kernel_remove, NULL },
    { "POST", "/ramet/v1/setup", PLANE_CONTROL, handle_setup, NULL },
    { "POST", "/ramet/v1/audit", PLANE_CONTROL, handle_audit, NULL },
    { "GET", "/metrics", PLANE_CONTROL, handle_metrics, NULL },
    { "GET", "/ramet/v1/events", PLANE_CONTROL, handle_events, NULL },
    { "PUT", "/ramet/v1/loopback", PLANE_CONTROL, handle_loopback_open, NULL },
    { "DELETE", "/ramet/v1/loopback", PLANE_CONTROL, handle_loopback_close, NULL },
    { "GET", "/ramet/v1/doctor", PLANE_CONTROL, handle_doctor, NULL },
    { "GET", "/ramet/v1/version", PLANE_CONTROL, handle_version, NULL },
    { "POST", "/ramet/v1/shutdown", PLANE_CONTROL, handle_shutdown, NULL },
};

/* Only on the link between nodes, and no part of the API. */
static const struct route link_routes[] = {
    { "POST", PEER_ROUTES "room", PLANE_CONTROL, handle_peer_room, NULL },
    { "POST", PEER_ROUTES "children", PLANE_CONTROL, handle_peer_children, NULL },
    { "POST", PEER_ROUTES "undo", PLANE_CONTROL, handle_peer_undo, NULL },
    { "POST", PEER_ROUTES "audit", PLANE_CONTROL, handle_peer_audit, NULL },
    { "POST", PEER_ROUTES "sandboxes/*/resume", PLANE_CONTROL, handle_peer_resume, NULL },
    { "GET", PEER_ROUTES "sandboxes/*/ports/*", PLANE_CONTROL, handle_peer_port, NULL },
};

/* Sets `first` and `second` for up to two "*", and neither unless all of it matches. */
static bool matches(const char *pattern, const char *path, char **first, char **second)
{
    const char *star = first ? strchr(pattern, '*') : NULL;

    if (!star)
        return strcmp(pattern, path) == 0;
    if (strncmp(pattern, path, (size_t)(star - pattern)) != 0)
        return false;

    const char *start = path + (star - pattern);
    const char *end = strchrnul(start, '/');
    g_autofree char *text = end == start ? NULL : g_uri_unescape_segment(start, end, NULL);
    if (!text || !matches(star + 1, end, second, NULL))
        return false;
    *first = TAKE(text);
    return true;
}

int routes_match(struct request *request, const char *method, const char *path, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(routes) + (request->from_node ? COUNT_OF(link_routes) : 0);
         i++) {
        const struct route *route =
            i < COUNT_OF(routes) ? &routes[i] : &link_routes[i - COUNT_OF(routes)];

        if (strcmp(route->method, method) == 0 &&
            matches(route->pattern, path, &request->parameter, &request->second_parameter)) {
            request->route = route;
            return 0;
        }
    }
    /* Not 404, which clients take to mean that a sandbox or a file does not exist. */
    return error_set(err, ERROR_UNSUPPORTED, "ramet has no route %.16s %.200s", method, path);
}
