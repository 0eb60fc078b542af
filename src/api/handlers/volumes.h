/* The routes for volumes, for their files, and for copies of host folders. */
#pragma once

#include "api/http/request.h"

handler handle_volume_create, handle_volume_upload, handle_volume_list, handle_volume_info,
    handle_volume_remove, handle_volume_commit, handle_peer_commit, handle_folder_list,
    handle_folder_update;

handler handle_volume_describe, handle_volume_list_folder, handle_volume_read, handle_volume_write,
    handle_volume_make_folder, handle_volume_set_metadata, handle_volume_remove_path;
