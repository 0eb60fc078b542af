/* The handlers of the API's routes, by file. src/daemon/routes.c has the table of routes. */
#pragma once

#include "api/http/request.h"

#define NEXT_TOKEN_HEADER "X-Next-Token"
enum { PAGE_MAX = 100 };

/* sandboxes.c */
handler handle_create, handle_pool_list, handle_pool_set, handle_spares, handle_spares_clear,
    handle_connect, handle_resume, handle_info, handle_kill, handle_timeout, handle_refresh,
    handle_retention, handle_logs, handle_pause, handle_sandbox_audit;

/* forks.c */
handler handle_fork;

/* listing.c */
handler handle_list, handle_list_running;

/* usage.c, metrics.c and events.c */
handler handle_usage, handle_usage_of_many, handle_metrics, handle_events;

/* stats.c */
handler handle_stats, handle_sandbox_stats, handle_peer_stats;

/* history.c and tree.c */
handler handle_history, handle_history_export, handle_history_checkpoint, handle_tree;

/* webhooks.c and lifecycle_events.c */
handler handle_webhook_create, handle_webhook_list, handle_webhook_info, handle_webhook_update,
    handle_webhook_remove, handle_peer_deliveries, handle_lifecycle_events,
    handle_peer_lifecycle_events;

/* snapshots.c */
handler handle_snapshot_create, handle_rollback, handle_snapshot_list, handle_snapshot_info,
    handle_snapshot_name, handle_snapshot_remove, handle_snapshot_verify, handle_snapshot_export,
    handle_snapshot_import, handle_df, handle_gc;
receiver receive_snapshot;

/* network.c */
handler handle_network, handle_egress, handle_port_open, handle_port_close, handle_engine_open;

/* processes.c */
handler handle_process_start, handle_process_connect, handle_process_list, handle_environment,
    handle_process_input, handle_process_input_stream, handle_process_close_stdin,
    handle_process_signal, handle_process_update;
receiver receive_process_input;

/* files.c */
handler handle_download, handle_upload, handle_archive_get, handle_archive_put;
receiver receive_upload, receive_archive;

/* diff.c */
handler handle_diff, handle_peer_diff;

/* filesystem.c */
handler handle_stat, handle_list_dir, handle_make_dir, handle_move, handle_remove;

/* watchers.c */
handler handle_watch, handle_watcher_create, handle_watcher_events, handle_watcher_remove;

/* templates.c */
handler handle_build_add, handle_build_start, handle_build_status, handle_build_files,
    handle_build_upload, handle_template_alias, handle_tags_assign, handle_tags_remove,
    handle_tags_list;

/* template_lists.c */
handler handle_template_list, handle_template_info, handle_build_list;

/* logs.c */
handler handle_build_log, handle_sandbox_log, handle_sandbox_log_lines;

/* images.c */
handler handle_image_list, handle_image_remove, handle_image_import, handle_image_upload,
    handle_image_export, handle_snapshot_image;

/* admin.c */
handler handle_version, handle_doctor, handle_setup, handle_audit, handle_kernel_add,
    handle_kernel_list, handle_kernel_remove, handle_shutdown;

/* keys.c */
handler handle_key_create, handle_key_list, handle_key_update, handle_key_remove;

/* dockerfiles.c */
handler handle_dockerfile_build;
receiver receive_dockerfile_build;
