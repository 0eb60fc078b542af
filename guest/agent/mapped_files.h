/*
 * A write through a shared mapping leaves a file's ctime alone if the page is dirty already. So two
 * copies of a guest can change such a file, and keep equal stamps. Each freeze notes those files.
 */
#pragma once

#include "proto/frame.h"

#include <stdbool.h>

/* For the agent. `paths` has a NUL after each path. A failure is only logged. */
void mapped_files_note(const struct writer *paths);

/* For a helper: whether any freeze since the boot has noted the path. */
bool mapped_files_have(const char *path);
