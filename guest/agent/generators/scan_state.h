/* What a scan keeps while it examines one process. To recognizers, `struct scan` is opaque. */
#pragma once

#include "guest/agent/generators/process.h"

struct thread_state {
    uint64_t pointer; /* the thread pointer; 0 if it is not known */
    bool asked;
    bool is_glibc;
    bool may_stop;
    bool must_run;
};

struct scan {
    struct process *process;
    pid_t own_pid;
    struct writer threads;       /* struct thread */
    struct writer thread_states; /* struct thread_state, one for each thread */
    struct writer visited;       /* an open-addressed set of addresses */
    size_t visited_count;
    size_t read_count;
    struct writer text;
    int pagemap;
};
