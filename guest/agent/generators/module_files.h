/*
 * A cache of the programs and libraries that the workload has loaded. Each file is read once, to
 * learn which recognizers' markers and symbols it contains.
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
        BLOCK_OF_PROGRAM, /* the block ends at the thread pointer */
        BLOCK_BY_ID,      /* `slot` has the module's index in each thread's vector of blocks */
        BLOCK_BY_OFFSET,  /* `slot` has a variable's distance from the thread pointer */
        BLOCK_BY_DESCRIPTOR,
    } kind;
    uint64_t size;
    uint64_t slot;   /* an address in the global offset table */
    uint64_t addend; /* that variable's offset in the block, or the size of a program's block */
};

/* One file. Its addresses are the file's own, before the module's base is added. */
struct module_file {
    enum { FILE_OTHER, FILE_ELF, FILE_ELF_32, FILE_UNREADABLE } kind;
    bool matched;                     /* whether any recognizer matched */
    uint8_t matches[RECOGNIZERS_MAX]; /* by recognizer: a bit for each marker, and MATCHED_SYMBOL */
    uint64_t *notes[RECOGNIZERS_MAX]; /* by recognizer: its notes, if it matched */
    struct range span;
    struct range data;
    struct range bss;
    struct thread_block thread_block;
    Elf64_Phdr code[MODULE_FILE_MAX_CODE];

    struct module_file *next;
    uint64_t key;     /* a hash of the mapping's device, inode and path */
    uint64_t version; /* a hash of the file's size and ctime */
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

/* Begins a round, which is one process scan. Each file is checked for changes once in a round. */
void module_files_begin_round(struct module_files *files);

/* If there are many files, frees those that this round has not used. */
void module_files_end_round(struct module_files *files);

/*
 * Returns the file behind an executable mapping of a frozen process. The cache owns the result.
 * Blocks to read the file if it is new or has changed.
 */
struct module_file *module_files_get(struct module_files *files, pid_t pid,
                                     const struct mapping *mapping);

/* Marks a file as used in this round. */
void module_files_keep(const struct module_files *files, struct module_file *file);

/*
 * Opens the file behind a mapping, even if it is deleted or outside the agent's root. Returns a
 * descriptor that the caller closes, or -1.
 */
int module_file_open(pid_t pid, struct range mapping);

/* Computes the module's base. Fails if the mapping is not one of the file's code segments. */
bool module_file_base(const struct module_file *file, const struct mapping *mapping,
                      uint64_t *base);
