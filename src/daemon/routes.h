/* Every route of the API. docs/openapi.yaml describes them. */
#pragma once

#include "api/http/request.h"

#define NEXT_TOKEN_HEADER "X-Next-Token"

enum { PAGE_MAX = 100 };

/* Fills request->route and request->parameter. `path` is as it came, not decoded. */
int routes_match(struct request *request, const char *method, const char *path, struct error *err);

typedef int handler(struct request *request, struct error *err);

typedef int receiver(struct request *request, const void *data, size_t size, struct error *err);

/* starts.c */
handler handle_create, handle_fork, handle_pool_list, handle_pool_set;

/* sandboxes.c */
handler handle_connect, handle_resume, handle_info, handle_kill, handle_timeout, handle_refresh,
    handle_retention, handle_logs, handle_pause, handle_sandbox_audit;

/* forks.c, sandboxes.c, guest_port.c and attempts.c, for other nodes alone */
handler handle_peer_room, handle_peer_children, handle_peer_audit, handle_peer_resume,
    handle_peer_port, handle_peer_undo;

/* nodes.c */
handler handle_node_list, handle_node_drain, handle_node_undrain;

/* Fails if the body names a node, and there is no cluster. */
int nodes_refuse_choice(const struct request *request, struct error *err);
int nodes_refuse_drained(const struct request *request, struct error *err);

/* usage.c, meters.c and events.c */
handler handle_usage, handle_usage_of_many, handle_metrics, handle_events;

/* snapshots.c */
handler handle_snapshot_create, handle_snapshot_list, handle_snapshot_info, handle_snapshot_name,
    handle_snapshot_remove, handle_snapshot_verify, handle_snapshot_export, handle_snapshot_import,
    handle_df, handle_gc;
receiver receive_snapshot;

/* network.c */
handler handle_network, handle_egress, handle_port_open, handle_port_close;

/* listing.c */
handler handle_list, handle_list_running;

/* Those of all nodes, the oldest first. */
GPtrArray *listing_all(const struct request *request, struct error *err);

/* The same, or NULL, for those without a key: however many ask, one listing at a time is made. */
GPtrArray *listing_shared(const struct request *request);

/* processes.c */
handler handle_process_start, handle_process_connect, handle_process_list, handle_environment;

/* process_input.c */
handler handle_process_input, handle_process_input_stream, handle_process_close_stdin,
    handle_process_signal, handle_process_update;
receiver receive_process_input;

/* archives.c */
handler handle_archive_get, handle_archive_put;
receiver receive_archive;

/* filesystem.c */
handler handle_stat, handle_list_dir, handle_make_dir, handle_move, handle_remove;

/* watchers.c */
handler handle_watch, handle_watcher_create, handle_watcher_events, handle_watcher_remove;

/* downloads.c and uploads.c */
handler handle_download, handle_upload;
receiver receive_upload;

/* templates.c */
handler handle_build_add, handle_build_start, handle_build_status, handle_build_files,
    handle_build_upload, handle_template_alias, handle_tags_assign, handle_tags_remove,
    handle_tags_list;

/* images.c */
handler handle_image_list, handle_image_remove, handle_image_import, handle_image_upload;

/* admin.c */
handler handle_version, handle_doctor, handle_setup, handle_audit, handle_kernel_add,
    handle_kernel_list, handle_kernel_remove, handle_loopback_open, handle_loopback_close,
    handle_shutdown;
