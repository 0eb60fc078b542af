/* The helpers that proto/files.h describes. Each takes the arguments after its name. */
#pragma once

#include "base/error.h"

typedef int files_helper(char **argv, struct error *err);

files_helper files_stat, files_list, files_mkdir, files_move, files_remove, files_read;
files_helper files_write; /* defined in upload.c */
files_helper files_watch; /* defined in watch.c */
