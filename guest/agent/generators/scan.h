/*
 * The scan of one frozen process, as a recognizer sees it. threads.h has the process's threads. A
 * recognizer finds the random generators of one library in the process's memory, reports each, and
 * queues the writes that renew it.
 *
 * The scan runs once, in the parent, before its memory is captured. The queued writes are then made
 * in the parent and in every child, each time with new random bytes. So a recognizer only reads.
 *
 * Rules for a recognizer:
 * - It starts from roots (a module's data, a thread's locals) and follows pointers. It does not
 *   search a heap, whose size has no bound. java.c has the one exception.
 * - It queues a write only for what it has positively recognized, and never for a generator that
 *   the program seeded on purpose.
 * - The memory is hostile, and the agent is process 1: every loop over the memory has a limit.
 *
 * To add a recognizer, define a `struct recognizer` (types.h) and list it in recognizers.c.
 */
#pragma once

#include "guest/agent/generators/types.h"

/* The process and its files. */

pid_t scan_own_pid(struct scan *scan); /* what getpid() returns to the process */

/* Reads /proc/PID/`file`, up to a limit, and adds a NUL. The text lasts until the next call. */
const char *scan_proc_file(struct scan *scan, const char *file, size_t *size);

/*
 * Returns the address of a symbol that the module exports, or 0. This reads the file, so keep the
 * result in the module's notes.
 */
uint64_t scan_symbol(struct scan *scan, const struct module *module, const char *name);

/*
 * Returns the address of a variable that is not exported, or 0. It searches the start of an
 * exported `function` for the first instruction that consists of `opcode`, an offset from the
 * program counter, and `immediate_bytes`. That offset leads to the variable. This reads the file
 * too.
 */
uint64_t scan_operand(struct scan *scan, const struct module *module, const char *function,
                      const char opcode[2], size_t immediate_bytes);

/* Returns a section of the module by its name, or an empty range. This reads the file too. */
struct range scan_section(struct scan *scan, const struct module *module, const char *name);

/* The process's memory. Each read is a system call. */

bool scan_read(struct scan *scan, uint64_t address, void *data, size_t size);
uint64_t scan_word(struct scan *scan, uint64_t address); /* 0 if it cannot be read */

/* Whether the address lies in private writable memory. It makes no system call. */
bool scan_is_data(const struct scan *scan, uint64_t address);

/* Returns the mapping that contains the address, or an empty range. It makes no system call. */
struct range scan_mapping(const struct scan *scan, uint64_t address);

typedef void range_visitor(struct scan *scan, struct range range, void *context);

/* Visits the parts of a range whose pages have been touched. The other pages were never written. */
void scan_touched(struct scan *scan, struct range range, range_visitor *visit, void *context);

/* Gets a pointer into private writable memory, and the address at which it is stored. */
typedef void pointer_visitor(struct scan *scan, uint64_t slot, uint64_t pointer, void *context);

/* Visits the aligned pointers in a range, such as a module's data. Unwritten pages cost nothing. */
void scan_pointers(struct scan *scan, struct range range, pointer_visitor *visit, void *context);

/* The results. */

/* Reports a finding for the process. Repeats are dropped. */
void scan_report(struct scan *scan, const struct finding *finding);

/* Returns true only at the first call with this address, for objects that two paths can reach. */
bool scan_first_visit(struct scan *scan, uint64_t address);

/* Both queue a write for each renewal: of the given bytes, or of new random bytes. */
void scan_write(struct scan *scan, uint64_t address, const void *data, size_t size);
void scan_write_random(struct scan *scan, uint64_t address, size_t size);

/* Queues a write of a state whose parts must agree. `renew` changes a copy of `data` each time. */
void scan_write_with(struct scan *scan, uint64_t address, const void *data, size_t size,
                     void (*renew)(void *data, size_t size));

/* Queues writes of two variables that must agree. `renew` fills `size` bytes, half for each. */
void scan_write_pair(struct scan *scan, uint64_t first, uint64_t second, size_t size,
                     void (*renew)(void *data, size_t size));

/*
 * Says that a generator is in the middle of a change that would undo a renewal, such as a refill
 * from a key that is already in registers. The workload then runs on for a moment and is scanned
 * again. If the generator never comes to rest, `otherwise` is reported.
 */
void scan_retry(struct scan *scan, const struct finding *otherwise);

/* Whether the scan has reached its limit of reads or of queued writes. All reads then fail. */
bool scan_is_exhausted(const struct scan *scan);
