/* How an overlay's upper layer marks what has changed. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* An overlay keeps its own notes in attributes with this prefix. */
#define OVERLAY_ATTRIBUTES "trusted.overlay."

/* What shows through a folder of an overlay's upper layer. */
enum upper_folder {
    UPPER_MERGED,  /* the lower folder of the same name */
    UPPER_OPAQUE,  /* nothing */
    UPPER_RENAMED, /* another lower folder */
};

enum upper_folder overlay_upper_folder(int fd);

/* Whether an entry of an upper layer stands for a removal. */
bool overlay_is_whiteout(const struct stat *status);
