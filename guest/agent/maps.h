/* What the lines of /proc/PID/maps say about the generators in a process. */
#pragma once

#include "agent/survey.h"

struct maps {
    uint32_t facts;
    uint64_t tables[SURVEY_MAX_TABLES];
    bool has_lone_page; /* such as libraries ask to have wiped on a fork */
};

/* Changes `text`. */
void maps_parse(char *text, struct maps *out);

/* From the name of a program or a library. */
uint32_t maps_name_facts(const char *path);

/* How many mappings in /proc/PID/smaps a fork would wipe, the kernel's droppable ones aside. */
int maps_count_wiped(const char *smaps);
