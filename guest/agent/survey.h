/* Looks at each frozen process, for the host's report and for the tables that a reseal renews. */
#pragma once

#include "proto/frame.h"

#include <sys/types.h>

enum { SURVEY_MAX_TABLES = 2, SURVEY_NAME_BYTES = 16 };

struct surveyed {
    pid_t pid;
    pid_t thread; /* one that is alive */
    uint32_t facts;
    uint64_t tables[SURVEY_MAX_TABLES]; /* addresses; 0 for none */
    char name[SURVEY_NAME_BYTES];

    /* While these stay the same, it has loaded nothing new. */
    uint64_t started;
    uint64_t activity;
    uint32_t mapped_facts;
};

/* Start it zeroed. It lasts from one freeze to the next, and children inherit it. */
struct survey {
    struct surveyed *processes;
    size_t count;
    uint32_t facts; /* of all of them */
    struct known_program {
        uint64_t identity;
        uint32_t facts;
    } programs[64];
};

/* `pids` are in rising order. */
void survey_take(struct survey *survey, const pid_t *pids, size_t count);

/* Writes the reply to OP_FREEZE. */
void survey_put(const struct survey *survey, struct writer *reply);

/* Reads another process's memory. */
bool survey_peek(pid_t pid, uint64_t address, void *data, size_t size);
