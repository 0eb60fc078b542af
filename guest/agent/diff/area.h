/* The layers of one area of a diff, and the rest that its helpers share. See proto/diff.h. */
#pragma once

#include "proto/frame.h"

#include <stdbool.h>

enum layer { LAYER_NOW, LAYER_LOWER, LAYER_UPPER, LAYER_COUNT };

/* All of it lasts until the helper ends. */
struct area {
    const char *path;
    bool is_root;
    int layers[LAYER_COUNT]; /* their top folders; a read-only mount has no upper layer */
    const char **mounts;
    struct reader input; /* what follows the mounts */
};

int area_read_input(struct reader *input, struct error *err);

/* `argv` starts with the helper's AREA. */
int area_open(char **argv, struct area *area, struct error *err);

/* Opens a folder of the area for reading. Sets errno on failure; see area_lacks. */
int area_open_folder(const struct area *area, enum layer layer, const char *path);

/* Whether errno says only that the path is not there. */
bool area_lacks(void);

/* Whether `path` is `folder` or lies below it. */
bool area_path_is_within(const char *path, const char *folder);

/* Whether a diff leaves the path out, as another mount covers it or ramet writes it. */
bool area_hides(const struct area *area, const char *path);

/* Whether ramet would make this folder if it were missing. */
bool area_makes_folder(const struct area *area, const char *path);

/* The helper "diff-resolve". */
int area_resolve(char **argv, struct error *err);
