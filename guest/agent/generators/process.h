/* One process of the workload, and the state of its scan. Recognizers use scan.h instead. */
#pragma once

#include "guest/agent/generators/module_files.h"
#include "guest/agent/generators/patches.h"

enum { PROCESS_NAME_BYTES = 16, PROCESS_MAX_FINDINGS = 24, SMALL_MAPPING_PAGES = 4 };

struct region {
    struct range range;
    bool is_data;
};

struct loaded_module {
    struct module_file *file;
    uint64_t base;
    struct range mapping;
};

/* A page that fork(2) wipes is an anonymous mapping of its own, or of a few such neighbours. */
struct small_mapping {
    struct range range;
    enum { PAGES_NOT_ASKED, PAGES_WIPED, PAGES_COPIED } on_fork;
};

/* What /proc/PID/maps gives. It holds for as long as the process has no page fault. */
struct layout {
    struct writer regions;        /* struct region, in rising order */
    struct writer modules;        /* struct loaded_module: those that a recognizer matched */
    struct writer small_mappings; /* struct small_mapping */
    const struct finding *unread; /* if some of its code could not be examined */
};

/* A state that scan_left_alone watches. */
struct watched_state {
    uint64_t address;
    pid_t thread;
    uint64_t hash;
    uint64_t ticks; /* the thread's CPU time when the state first had that hash */
};

struct process {
    pid_t pid;
    pid_t thread; /* one that is alive */
    char name[PROCESS_NAME_BYTES];
    uint64_t thread_count;
    uint64_t started;
    uint64_t activity; /* changes with each page fault, and with the size of its mappings */
    struct layout layout;
    struct writer watched; /* struct watched_state */

    const struct finding *findings[PROCESS_MAX_FINDINGS];
    size_t finding_count;
    struct patches patches;
    bool needs_retry; /* a recognizer asked for a retry */
};

/* The items of a writer that holds an array. */
#define ITEMS(type, writer) ((type *)(writer).data)
#define ITEM_COUNT(type, writer) ((writer).size / sizeof(type))

/* Reads the status. False for a process that has ended. */
bool process_identify(struct process *process);

/* Takes over what an earlier scan learnt, as far as that still holds. */
void process_inherit(struct process *process, struct process *earlier);

void process_report(struct process *process, const struct finding *finding);
bool process_shares_keys(const struct process *process);
void process_clear(struct process *process);
void layout_clear(struct layout *layout);
