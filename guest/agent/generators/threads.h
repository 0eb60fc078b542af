/* The threads of a scanned process: where each stopped, its local storage, and stopping it. */
#pragma once

#include "guest/agent/generators/scan.h"
#include "proto/frame.h"

#include <sys/user.h>

struct thread {
    pid_t id;
    /* The thread is in user code or a brief system call, so it may be in the middle of a draw. */
    bool busy;
    /* The thread is in a call that starts a process, and may be waiting for that process's exec. */
    bool spawning;
    uint64_t stack_pointer;
    uint64_t program_counter;
};

/* Lists the threads at the first call. The array lasts as long as the scan. */
struct thread *scan_threads(struct scan *scan, size_t *count);
const struct thread *scan_busy_thread(struct scan *scan); /* any busy thread, or NULL */

/* Returns a thread's copy of the module's thread-local variables, or an empty range. */
struct range scan_thread_block(struct scan *scan, struct thread *thread,
                               const struct module *module);

/* Visits the pointers in a thread's copy of the module's thread-local variables. */
void scan_thread_locals(struct scan *scan, struct thread *thread, const struct module *module,
                        pointer_visitor *visit, void *context);

/* Visits what a thread has stored with pthread_setspecific. */
void scan_thread_keys(struct scan *scan, struct thread *thread, pointer_visitor *visit,
                      void *context);

/*
 * Says that this busy thread is outside any refill. The thread is then kept stopped while the
 * workload runs on for a retry, so that many busy threads need not all be at rest at one moment.
 */
void scan_keep_stopped(struct scan *scan, const struct thread *thread);

/*
 * Watches a state that looks the same at rest and in the middle of a change. Returns true once the
 * thread has run for far longer than a change takes, while every scan saw these bytes at this
 * address. Until then the thread is not kept stopped, and the recognizer should call scan_retry.
 */
bool scan_left_alone(struct scan *scan, const struct thread *thread, uint64_t address,
                     const void *state, size_t size);

/*
 * Appends to `out`, as pid_t, the threads to keep stopped during a retry: all busy threads if
 * `all_busy`, and otherwise those given to scan_keep_stopped.
 */
void threads_list_stoppable(struct scan *scan, bool all_busy, struct writer *out);

/*
 * Stops a frozen thread with ptrace, so that it stays stopped through a thaw. Blocks for up to a
 * second. Returns false if the thread has ended, has a tracer already, or did not stop in time.
 */
bool thread_stop(pid_t thread);
void thread_resume(pid_t thread);

/* Reads the registers of a stopped or frozen thread. It stops a frozen one briefly to do so. */
bool thread_read_registers(pid_t thread, struct user_regs_struct *out);
