/* What is known of one process of the workload. Recognizers use scan.h instead. */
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

/*
 * An anonymous mapping of a few pages. A page that fork(2) wipes is such a mapping, either alone or
 * merged with neighbours of its kind.
 */
struct small_mapping {
    struct range range;
    enum { PAGES_NOT_ASKED, PAGES_WIPED, PAGES_COPIED } on_fork;
};

/* What /proc/PID/maps gives. It is reused for as long as the process's `activity` is unchanged. */
struct layout {
    struct writer regions;        /* struct region, in rising order */
    struct writer modules;        /* struct loaded_module: those that a recognizer matched */
    struct writer small_mappings; /* struct small_mapping */
    const struct finding *unread; /* set if some of the code could not be examined */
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
    pid_t inner_pid; /* the pid to report, which is the one that the workload sees */
    pid_t thread;    /* the id of a thread that is alive */
    char name[PROCESS_NAME_BYTES];
    uint64_t thread_count;
    uint64_t started;
    uint64_t activity; /* changes with each page fault, and with the total size of the mappings */
    struct layout layout;
    struct writer watched; /* struct watched_state */

    const struct finding *findings[PROCESS_MAX_FINDINGS];
    size_t finding_count;
    struct patches patches;
    bool needs_retry; /* a recognizer asked for a retry */
};

/* Access to a writer that is used as an array of `type`. */
#define ITEMS(type, writer) ((type *)(writer).data)
#define ITEM_COUNT(type, writer) ((writer).size / sizeof(type))

/* Fills in the process from /proc/PID/stat. Returns false if the process has ended. */
bool process_identify(struct process *process);

/* Moves from `earlier` what the last scan learnt of the same pid, as far as that is still true. */
void process_inherit(struct process *process, struct process *earlier);

/* Adds a finding that is no repeat. Only a shared generator of keys gets into a full list. */
void process_report(struct process *process, const struct finding *finding);
bool process_shares_keys(const struct process *process);
void process_clear(struct process *process);
void layout_clear(struct layout *layout);
