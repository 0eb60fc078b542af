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
    bool unsettled; /* a recognizer asked for a retry */
};

/* The items of a writer that holds an array. */
#define ITEMS(type, writer) ((type *)(writer).data)
#define ITEM_COUNT(type, writer) ((writer).size / sizeof(type))

struct thread_state {
    uint64_t pointer; /* the thread pointer; 0 if it is not known */
    bool asked;
    bool is_glibc;
    bool may_hold;
    bool must_run;
};

struct scan {
    struct process *process;
    pid_t own_pid;
    struct writer threads;       /* struct thread */
    struct writer thread_states; /* struct thread_state, one for each */
    struct writer visited;       /* an open-addressed set of addresses */
    size_t visited_count;
    size_t read_count;
    struct writer text;
    int pagemap;
};

/* Reads the status. False for a process that has ended. */
bool process_identify(struct process *process);

/* Takes over what an earlier scan learnt, as far as that still holds. */
void process_inherit(struct process *process, struct process *earlier);

/* Replaces its findings and patches, and adds to `holds` unless that is NULL. It must be frozen. */
void process_scan(struct process *process, struct module_files *files, struct writer *holds);

void process_report(struct process *process, const struct finding *finding);
bool process_shares_keys(const struct process *process);
void process_clear(struct process *process);
void layout_clear(struct layout *layout);

/* Whether it has made as many reads or queued as many writes as it may. All reads then fail. */
bool scan_is_exhausted(const struct scan *scan);

/* Adds the threads to keep stopped during a retry, as pid_t: those of scan_hold, or all busy ones.
 */
void threads_put_holds(struct scan *scan, bool all_busy, struct writer *holds);

/* The parts of a scan that belong to no module. */
void wiped_pages_examine(struct scan *scan);
