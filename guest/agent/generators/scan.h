/*
 * The scan of one frozen process, as a recognizer sees it. A recognizer finds the random generators
 * of one library in the process's memory, reports each, and queues the writes that renew it.
 *
 * The scan runs once, in the parent, before its memory is captured. The queued writes are then made
 * in the parent and in every child, each time with new random bytes. So a recognizer only reads.
 *
 * Rules for a recognizer:
 * - It starts from roots (a module's data, a thread's locals) and follows pointers. It does not
 *   search a heap, whose size has no bound. java.c has the one exception.
 * - It queues a write only for what it has positively recognized, and never for a generator that
 *   the program seeded on purpose.
 * - The memory is hostile, and the agent is process 1: every loop over it has a limit.
 */
#pragma once

#include "proto/protocol.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct scan;

enum { PAGE_BYTES = 4096, MODULE_NOTE_WORDS = 16, RECOGNIZER_MARKERS = 4, MARKER_MIN_BYTES = 15 };

struct range {
    uint64_t start;
    uint64_t end;
};

static inline bool range_holds(struct range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

/* An ELF file that the process has loaded: its program, or a library. */
struct module {
    uint64_t base;     /* add it to an address in the file; 0 for a program at a fixed address */
    struct range span; /* all of its segments */
    struct range data; /* its writable variables: .data and .bss */
    struct range bss;  /* those of them that begin as zeros */
    unsigned markers;  /* bit N is set if it holds the recognizer's marker N */

    /*
     * The recognizer's own notes on the file, zero at first, such as the offset at which it found a
     * root. They serve every process that loads the same file, in this scan and in later ones.
     */
    uint64_t *notes;

    const struct loaded_module *loaded; /* private to the scan */
};

struct thread {
    pid_t id;
    bool busy;     /* in its own code or a brief system call, so perhaps in the middle of a draw */
    bool spawning; /* in a call that starts a process, and perhaps waiting for that one's exec */
    uint64_t stack_pointer;
    uint64_t program_counter;
};

/* What is said about one kind of generator. Define each once, as a constant. */
struct finding {
    const char *generator; /* such as "OpenSSL" or "Go's math/rand" */
    bool makes_keys;
    enum fork_outcome outcome;
    const char *reason; /* why it is shared or suspected, as a clause; otherwise NULL */
};

struct recognizer {
    /*
     * Texts of at least MARKER_MIN_BYTES. `examine` is called for each module whose read-only data
     * holds one of them, or which exports `symbol`. Either may be left out.
     */
    const char *markers[RECOGNIZER_MARKERS];
    const char *symbol;
    void (*examine)(struct scan *scan, const struct module *module);
    const struct finding *finding; /* without `examine`, what is reported for such a module */
};

/* The process. */

pid_t scan_own_pid(struct scan *scan); /* what getpid() returns to the process */
struct thread *scan_threads(struct scan *scan, size_t *count);
const struct thread *scan_busy_thread(struct scan *scan); /* any one, or NULL */

/* The start of /proc/PID/`file`, with a NUL after it. It lasts until the next call. */
const char *scan_proc_file(struct scan *scan, const char *file, size_t *size);

/* The address of a symbol that the module exports, or 0. It reads the file, so note the result. */
uint64_t scan_symbol(struct scan *scan, const struct module *module, const char *name);

/*
 * The address of a variable that is not exported, or 0. It is the operand of the first instruction
 * near the start of an exported function that has this two-byte opcode, then an offset from the
 * program counter, and then an immediate of this size. Note the result.
 */
uint64_t scan_operand(struct scan *scan, const struct module *module, const char *function,
                      const char opcode[2], size_t immediate_bytes);

/* A section of the module by its name, or an empty range. It reads the file too. */
struct range scan_section(struct scan *scan, const struct module *module, const char *name);

/* Its memory. Each read is a system call. */

bool scan_read(struct scan *scan, uint64_t address, void *data, size_t size);
uint64_t scan_word(struct scan *scan, uint64_t address); /* 0 if it cannot be read */

/* Whether the address lies in private writable memory. It makes no system call. */
bool scan_is_data(const struct scan *scan, uint64_t address);

/* The mapping that holds the address, or an empty range. It makes no system call. */
struct range scan_mapping(const struct scan *scan, uint64_t address);

typedef void range_visitor(struct scan *scan, struct range range, void *context);

/* Visits the parts of a range whose pages have been touched. The others were never written. */
void scan_touched(struct scan *scan, struct range range, range_visitor *visit, void *context);

/* Gets a pointer into private writable memory, and the address at which it is stored. */
typedef void pointer_visitor(struct scan *scan, uint64_t slot, uint64_t pointer, void *context);

/* Visits the aligned pointers in a range, such as a module's data. Unwritten pages cost nothing. */
void scan_pointers(struct scan *scan, struct range range, pointer_visitor *visit, void *context);

/* A thread's copy of the module's thread-local variables. It is empty if there is none yet. */
struct range scan_thread_block(struct scan *scan, struct thread *thread,
                               const struct module *module);

/* Visits the pointers in a thread's copy of the module's thread-local variables. */
void scan_thread_locals(struct scan *scan, struct thread *thread, const struct module *module,
                        pointer_visitor *visit, void *context);

/* Visits what a thread has stored with pthread_setspecific. */
void scan_thread_keys(struct scan *scan, struct thread *thread, pointer_visitor *visit,
                      void *context);

/* The results. */

/* Repeats are dropped. */
void scan_report(struct scan *scan, const struct finding *finding);

/* True the first time that it gets this address in this process. For what two paths can reach. */
bool scan_first_visit(struct scan *scan, uint64_t address);

void scan_write(struct scan *scan, uint64_t address, const void *data, size_t size);
void scan_write_random(struct scan *scan, uint64_t address, size_t size);

/* For a state whose parts must agree. At each renewal `renew` changes a copy of `data` in place. */
void scan_write_with(struct scan *scan, uint64_t address, const void *data, size_t size,
                     void (*renew)(void *data, size_t size));

/* For two variables that must agree. `renew` fills `size` bytes, and half of them go to each. */
void scan_write_pair(struct scan *scan, uint64_t first, uint64_t second, size_t size,
                     void (*renew)(void *data, size_t size));

/*
 * Says that a generator is in the middle of a change that would undo a renewal, such as a refill
 * from a key that is already in registers. The workload then runs on for a moment and is scanned
 * again. If the generator never comes to rest, `otherwise` is reported.
 */
void scan_retry(struct scan *scan, const struct finding *otherwise);

/*
 * Says that this busy thread is at a good place. It stays stopped while the workload runs on for
 * another generator's sake, so that many busy threads need not reach good places at one moment.
 */
void scan_hold(struct scan *scan, const struct thread *thread);

/*
 * For a state that looks the same at rest and in the middle of a change. True once the thread has
 * run for far longer than a change takes, between scans that all saw these bytes at this address.
 * Until then the thread is not held, and the recognizer should ask for a retry.
 */
bool scan_left_alone(struct scan *scan, const struct thread *thread, uint64_t address,
                     const void *state, size_t size);
