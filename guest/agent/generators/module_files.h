/*
 * What is known of the programs and libraries that the workload has loaded. Each file is read once,
 * and known by its contents: which recognizers' markers and symbols it holds.
 */
#pragma once

#include "guest/agent/elf_file.h"
#include "guest/agent/generators/markers.h"
#include "guest/agent/maps.h"

enum { MODULE_FILE_BUCKETS = 256, MODULE_FILE_MAX_CODE = 4, MATCHED_SYMBOL = 0x80 };

/* How a thread's copy of the file's thread-local variables is found. */
struct thread_block {
    enum {
        BLOCK_NONE,
        BLOCK_OF_PROGRAM, /* it ends at the thread pointer */
        BLOCK_BY_ID,      /* `slot` holds the module's index in each thread's vector of blocks */
        BLOCK_BY_OFFSET,  /* `slot` holds a variable's distance from the thread pointer */
        BLOCK_BY_DESCRIPTOR,
    } kind;
    uint64_t size;
    uint64_t slot;   /* in the global offset table */
    uint64_t addend; /* that variable's place in the block */
};

/* Its addresses are the file's own, before the module's base is added. */
struct module_file {
    enum { FILE_OTHER, FILE_ELF, FILE_ELF_32, FILE_UNREADABLE } kind;
    bool matched;                     /* by any recognizer */
    uint8_t matches[RECOGNIZERS_MAX]; /* for each: its markers, and MATCHED_SYMBOL */
    uint64_t *notes[RECOGNIZERS_MAX]; /* for each that matched */
    struct range span;
    struct range data;
    struct range bss;
    struct thread_block thread_block;
    Elf64_Phdr code[MODULE_FILE_MAX_CODE];

    struct module_file *next;
    uint64_t key;     /* from the mapping */
    uint64_t version; /* from the file's status */
    uint64_t checked_in;
};

struct module_files {
    struct markers markers;
    struct module_file *buckets[MODULE_FILE_BUCKETS];
    size_t count;
    uint64_t round;
};

/* Makes an empty cache. It borrows `recognizers`, which ends with NULL. */
void module_files_init(struct module_files *files, const struct recognizer *const *recognizers);

/* Files may have changed since the last round. */
void module_files_begin_round(struct module_files *files);

/* Frees files that this round has neither got nor kept, if there are many. */
void module_files_end_round(struct module_files *files);

/* The file behind an executable mapping of a frozen process. */
struct module_file *module_files_get(struct module_files *files, pid_t pid,
                                     const struct mapping *mapping);
void module_files_keep(const struct module_files *files, struct module_file *file);

/* Opens the file behind a mapping, even one that is deleted or outside our root. */
int module_file_open(pid_t pid, struct range mapping);

/* False if the mapping is not one of the file's code segments. */
bool module_file_base(const struct module_file *file, const struct mapping *mapping,
                      uint64_t *base);
