/*
 * How a client brings the daemon's copy of a host folder up to date.
 *
 * It first gets the copy's listing: a text, which is the digest of that version or empty, and then
 * for each entry a text, its path, and a u64, its stamp. The fields are those of frame.h. It then
 * sends a tar archive of what differs. There a character device 0:0 removes its path, and each
 * other entry has its stamp in an extended attribute, as 8 bytes. A stamp of 0 equals no other.
 */
#pragma once

#define FOLDER_STAMP_ATTRIBUTE "ramet.stamp"

enum { VOLUME_OWNER = 1000 }; /* The user and group of what is put into a volume from outside. */
