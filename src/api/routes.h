/* Every route of the API. docs/api.md describes them. */
#pragma once

#include "api/request.h"

/* Fills request->route and request->parameter. `path` is as it came, not decoded. */
int routes_match(struct request *request, const char *method, const char *path, struct error *err);

typedef int handler(struct request *request, struct error *err);

/* sandboxes.c */
handler handle_create, handle_connect, handle_info, handle_kill, handle_timeout, handle_fork,
    handle_logs, handle_pause, handle_pool_list, handle_pool_set;

/* snapshots.c */
handler handle_snapshot_create, handle_snapshot_list, handle_snapshot_info, handle_snapshot_name,
    handle_snapshot_remove, handle_snapshot_verify, handle_snapshot_export, handle_snapshot_import,
    handle_df, handle_gc;
int receive_snapshot(struct request *request, const void *data, size_t size, struct error *err);

/* network.c */
handler handle_network, handle_egress, handle_port_open, handle_port_close;

/* listing.c */
handler handle_list;

/* processes.c */
handler handle_process_start, handle_process_connect, handle_process_list, handle_process_input,
    handle_process_close_stdin, handle_process_signal;

/* archives.c */
handler handle_archive_get, handle_archive_put;
int receive_archive(struct request *request, const void *data, size_t size, struct error *err);

/* admin.c */
handler handle_version, handle_doctor, handle_setup, handle_audit, handle_kernel_add,
    handle_kernel_list, handle_kernel_remove, handle_image_list, handle_image_remove,
    handle_shutdown;
