/*
 * A write through a shared mapping leaves a file's ctime alone if the page is dirty already. So two
 * copies of a guest can change such a file, and keep equal stamps. Each freeze notes those files.
 * The notes are on the disk, outside the root, so a VM that only reads the disk has them too.
 *
 * A container sees a file under another path, so the notes have a file's name and its inode, and
 * either one matches. A false match only costs a hash.
 */
#pragma once

#include "proto/frame.h"

#include <stdbool.h>

/* At boot, borrows a descriptor of the disk's top folder for good. */
void mapped_files_prepare(int fd);

/*
 * For the agent, while the disk takes writes. `files` has an inode and a path for each file. A
 * failure is only logged.
 */
void mapped_files_note(const struct writer *files);

/* For a helper: reads the notes. `disk_mount` is the disk's top folder. */
int mapped_files_load(int disk_mount, struct error *err);

/* Whether the file is in the notes that this process has read. */
bool mapped_files_have(const char *path, uint64_t inode);
