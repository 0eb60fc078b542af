/*
 * A meter measures, from the host's side, what one sandbox's processes use: the VMM, its disk
 * server and the network process. It outlasts each of them, and so keeps the sandbox's totals. Any
 * thread may call, under any lock, and no call waits for a guest.
 */
#pragma once

#include "base/json.h"
#include "base/process.h"
#include "memory/memory.h"

struct meter_totals {
    int64_t cpu_ns;
    int64_t peak_memory_bytes; /* as if no other sandbox shared its memory image */
    int64_t sent_bytes;
    int64_t received_bytes;

    /* When the present or the last VMM began and ended, by the wall clock. 0 if it has not. */
    int64_t started_ms;
    int64_t ended_ms;

    /* Lets the next daemon count what the same VMM has used since. 0 without a VMM. */
    int64_t vmm_pid;
    int64_t vmm_cpu_ns; /* the part of `cpu_ns` that this VMM and its disk server have used */
};

/* Convert totals to and from their stored form. NULL reads as zeros. */
json_t *meter_totals_to_json(const struct meter_totals *totals);
struct meter_totals meter_totals_from_json(const json_t *stored);

/* What users see: a new {cpu_seconds, peak_memory_bytes, sent_bytes, received_bytes}. */
json_t *meter_totals_describe(const struct meter_totals *totals);

/* The VMM that a meter follows. */
struct metered_vmm {
    struct process process; /* the descriptor is borrowed until meter_detach */
    uintptr_t mapped_at;    /* as in struct vmm */
    struct memory_image *memory;
};

struct meter_reading {
    double cpu_percent; /* of one CPU, between the last two calls of meter_tick */
    int64_t private_bytes;
    struct segment_use segments[MEMORY_MAX_SEGMENTS];
    int segment_count;
};

struct meter;

/* Goes on from `totals`. If `has_vmm` is false, the VMM that they name has ended. */
struct meter *meter_new(const struct meter_totals *totals, bool has_vmm);
struct meter *meter_ref(struct meter *meter);
void meter_unref(struct meter *meter);

/* Follows this VMM in place of any other. Call it again when the VMM gets another image. */
void meter_attach(struct meter *meter, const struct metered_vmm *vmm);

/* Takes a last sample of the VMM `pid`, unless another has replaced it. */
void meter_detach(struct meter *meter, pid_t pid);

/* Follows a network process, which must not be reaped before a second call with 0. */
void meter_set_network(struct meter *meter, pid_t pid);

void meter_add_traffic(struct meter *meter, size_t sent, size_t received);

/* Reads the CPU clocks, and the memory only if the processes have run. Call it once a second. */
void meter_tick(struct meter *meter);

/* The totals as of the last sample. Measures nothing. */
struct meter_totals meter_totals(struct meter *meter);

/* Takes a sample. With `segments_only`, it sets only the segments, which costs less. */
void meter_read(struct meter *meter, bool segments_only, struct meter_reading *out);

/* Returns the bytes of a VMM's guest memory that have contents, or -1. */
typedef int64_t guest_counter(pid_t pid, uintptr_t mapped_at, const struct memory_image *memory);

/*
 * Returns what `count` said last, or 0 without a VMM. Calls `count` if it has not yet for this VMM,
 * or if the guest has run since and `may_refresh`.
 */
int64_t meter_guest_bytes(struct meter *meter, guest_counter *count, bool may_refresh);

/* When `count` was last called, on the monotonic clock. */
int64_t meter_guest_counted_ms(struct meter *meter);
