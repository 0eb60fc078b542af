/*
 * The protocol between the daemon and the mapper in a VMM. A newer daemon talks to mappers that an
 * older daemon started, so nothing here may change.
 *
 * On each connection the daemon sends one byte, and the mapper answers with a struct mapper_reply.
 * If the byte comes with descriptors, the mapper first replaces the guest's memory according to the
 * plan among them. The byte is an enum mapper_request. The mapper serves one connection at a time.
 */
#pragma once

#include "memory/memory_run.h"

#define MAPPER_NAME "ramet-mapper"

enum { MAPPER_FD_PRELOADED_LISTENER = 11 };

enum {
    MAPPER_SENT_KEEPALIVE, /* The mapper keeps this open until the memory is in place. */
    MAPPER_SENT_PLAN,
    MAPPER_SENT_SEGMENTS,
    MAPPER_SENT_MAX = MAPPER_SENT_SEGMENTS + MEMORY_MAX_SEGMENTS,
};

struct mapper_plan {
    uint64_t address;
    uint64_t size;
    uint64_t run_count;
    struct memory_run runs[];
};

/* The mapper of release 0.1.0 takes every request for the first. */
enum mapper_request {
    MAPPER_MAP_AND_KEEP = '?',
    MAPPER_MAP = 'm',   /* Closes the descriptors before it answers. */
    MAPPER_FILES = 'f', /* Maps files for reading instead, and closes them too. */
};

/* The plan of MAPPER_FILES is an array of these. */
struct mapper_file_range {
    uint64_t address;
    uint64_t size;
    uint64_t offset;
    uint64_t file; /* Counts from MAPPER_SENT_SEGMENTS. */
};

/*
 * The mapper keeps open the files of the last MAPPER_MAP_AND_KEEP. The reply has their descriptor
 * numbers.
 */
struct mapper_reply {
    /* Whether this request replaced the memory. If not, the memory is untouched. */
    int32_t replaced;
    int32_t plan;
    int32_t segment_count; /* 0 before the first such request. */
    int32_t segments[MEMORY_MAX_SEGMENTS];
};
