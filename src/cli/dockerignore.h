/* The patterns of a .dockerignore, which keep files of a build's context on this host. */
#pragma once

#include "proto/tree.h"

#include <glib.h>

/* Returns the patterns in a file's bytes. Free them with g_ptr_array_unref. */
GPtrArray *dockerignore_parse(GBytes *file, struct error *err);

/* For a struct tree_filter whose `data` is the patterns. */
enum tree_choice dockerignore_choose(void *patterns, const char *path);
