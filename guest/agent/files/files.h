/* The helpers that proto/files.h describes. Each takes the arguments after its name. */
#pragma once

#include "base/error.h"

typedef int files_helper(char **argv, struct error *err);

/* tree.c */
files_helper files_stat, files_list, files_mkdir, files_move, files_remove;
/* contents.c */
files_helper files_read, files_write;
/* watch.c */
files_helper files_watch;
