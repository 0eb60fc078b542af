/*
 * What the daemon and an unpacker say to each other on their stream socket. The daemon sends a job,
 * and the unpacker answers with records:
 *
 *   (ENTRY (DATA | HOLE)* CLOSE)* END
 *
 * A record is its type (1 byte), its size (4) and fields as proto/frame.h writes them. FAILED may
 * take the place of any record, and is the last. After END, the daemon may send another job.
 */
#pragma once

#include <stdint.h>

enum { UNPACKER_FD_SOCKET = 0, UNPACKER_FD_PROGRAM = 3, UNPACKER_FD_COUNT };

enum unpack_format {
    UNPACK_TAR,     /* which may be compressed */
    UNPACK_LISTING, /* the same, without the files' contents */
    UNPACK_RAW,     /* one entry of unknown size, which is the decompressed input, or none */
    UNPACK_GZIP,    /* DATA records alone. Anything but whole gzip members fails. */
    UNPACK_PACKAGE, /* the files of a .deb */
    UNPACK_KERNEL,  /* UNPACKED_ELF and UNPACKED_RELEASE, and the next two where they apply */
    UNPACK_MODULE,  /* UNPACKED_ELF and UNPACKED_DEPENDS */
};

#define UNPACKED_ELF "elf"
#define UNPACKED_RELEASE "release"
#define UNPACKED_CONFIG "config"
#define UNPACKED_PVH_ENTRY "pvh"   /* empty */
#define UNPACKED_DEPENDS "depends" /* names, separated by commas */

/* The input is a range of the file that is sent along. Without a file, the unpacker asks for it. */
struct unpack_job {
    uint64_t format;
    uint64_t offset;
    uint64_t size;
};

enum unpack_record {
    /*
     * u8 flags, text path, text hard link, text link, u32 mode, u64 uid, gid, mtime, device, size
     * and offset, and then a text and bytes for each extended attribute
     */
    RECORD_ENTRY = 1,
    RECORD_DATA, /* the bytes alone, and at least one */
    RECORD_HOLE, /* u64 size */
    RECORD_CLOSE,
    RECORD_END,
    RECORD_FAILED, /* u8 error kind, text */
    /* May come between any two. The daemon sends a native u32 size and bytes, and 0 at the end. */
    RECORD_NEEDS_INPUT,
};

enum {
    ENTRY_IS_HARD_LINK = 1 << 0,
    ENTRY_HAS_ACL = 1 << 1,
    ENTRY_IS_COMPRESSED = 1 << 2,
};

enum {
    RECORD_HEADER_BYTES = 5,
    RECORD_MAX_BYTES = 4 * 1024 * 1024,
    UNPACK_BLOCK_BYTES = 256 * 1024, /* the most input in one answer */
};

#define KERNEL_MAX_BYTES ((size_t)1 << 30)

enum { KERNEL_MODULE_MAX_BYTES = 256 * 1024 * 1024, KERNEL_CONFIG_MAX_BYTES = 4 * 1024 * 1024 };
