#include "vmm/meter.h"

#include "base/lock.h"
#include "resources/host_stats.h"

#include <math.h>
#include <stdatomic.h>
#include <sys/pidfd.h>

enum {
    /* Memory grows only as a process runs, and by no more than some megabytes in this time. */
    RAN_NS = 5 * 1000 * 1000,
    GUEST_FRESH_MS = 500,
};

enum part { PART_VMM, PART_DISK_SERVER, PART_NETWORK, PART_COUNT };

struct meter {
    atomic_llong sent_bytes;
    atomic_llong received_bytes;

    GMutex lock; /* protects the rest */
    int64_t cpu_ns;
    int64_t peak_memory_bytes;
    int64_t started_ms;
    int64_t ended_ms;

    /* The VMM that the stored totals name, until one is attached. */
    int64_t earlier_pid;
    int64_t earlier_cpu_ns;

    struct metered_vmm vmm; /* zeroed without one */
    pid_t disk_server;
    pid_t network;
    int64_t counted_ns[PART_COUNT]; /* each process's clock, as far as `cpu_ns` has it */

    struct segment_use segments[MEMORY_MAX_SEGMENTS];
    int segment_count; /* 0 until the image has been looked at */
    int64_t private_bytes;
    int64_t memory_cpu_ns; /* `cpu_ns` when the memory was last read */

    int64_t tick_us;
    int64_t tick_cpu_ns;
    double cpu_percent;

    int64_t guest_bytes;
    int64_t guest_ms; /* 0 until it has been counted */
    int64_t guest_cpu_ns;
};

json_t *meter_totals_to_json(const struct meter_totals *totals)
{
    return json_pack(
        "{s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "cpu_ns", (json_int_t)totals->cpu_ns,
        "peak_memory_bytes", (json_int_t)totals->peak_memory_bytes, "sent_bytes",
        (json_int_t)totals->sent_bytes, "received_bytes", (json_int_t)totals->received_bytes,
        "started_ms", (json_int_t)totals->started_ms, "ended_ms", (json_int_t)totals->ended_ms,
        "vmm_pid", (json_int_t)totals->vmm_pid, "vmm_cpu_ns", (json_int_t)totals->vmm_cpu_ns);
}

struct meter_totals meter_totals_from_json(const json_t *stored)
{
    return (struct meter_totals){
        .cpu_ns = json_get_int(stored, "cpu_ns"),
        .peak_memory_bytes = json_get_int(stored, "peak_memory_bytes"),
        .sent_bytes = json_get_int(stored, "sent_bytes"),
        .received_bytes = json_get_int(stored, "received_bytes"),
        .started_ms = json_get_int(stored, "started_ms"),
        .ended_ms = json_get_int(stored, "ended_ms"),
        .vmm_pid = json_get_int(stored, "vmm_pid"),
        .vmm_cpu_ns = json_get_int(stored, "vmm_cpu_ns"),
    };
}

json_t *meter_totals_describe(const struct meter_totals *totals)
{
    return json_pack(
        "{s:f, s:I, s:I, s:I}", "cpu_seconds", round((double)totals->cpu_ns / 1e6) / 1e3,
        "peak_memory_bytes", (json_int_t)totals->peak_memory_bytes, "sent_bytes",
        (json_int_t)totals->sent_bytes, "received_bytes", (json_int_t)totals->received_bytes);
}

struct meter *meter_new(const struct meter_totals *totals, bool has_vmm)
{
    struct meter *meter = g_atomic_rc_box_new0(struct meter);

    g_mutex_init(&meter->lock);
    meter->sent_bytes = totals->sent_bytes;
    meter->received_bytes = totals->received_bytes;
    meter->cpu_ns = totals->cpu_ns;
    meter->peak_memory_bytes = totals->peak_memory_bytes;
    meter->started_ms = totals->started_ms;
    meter->ended_ms = totals->ended_ms;
    meter->earlier_pid = has_vmm ? totals->vmm_pid : 0;
    meter->earlier_cpu_ns = has_vmm ? totals->vmm_cpu_ns : 0;
    return meter;
}

struct meter *meter_ref(struct meter *meter)
{
    return g_atomic_rc_box_acquire(meter);
}

static void clear(void *data)
{
    struct meter *meter = data;

    g_clear_pointer(&meter->vmm.memory, memory_image_unref);
    g_mutex_clear(&meter->lock);
}

void meter_unref(struct meter *meter)
{
    g_atomic_rc_box_release_full(meter, clear);
}

/*
 * Gives 0 for a process that is gone. Another process reaps an adopted VMM, and the kernel reaps a
 * disk server, so their pids may have been given out again.
 */
static void find_processes(const struct meter *meter, pid_t pids[PART_COUNT])
{
    const struct metered_vmm *vmm = &meter->vmm;
    bool exists = vmm->process.pid && pidfd_send_signal(vmm->process.pidfd, 0, NULL, 0) == 0;

    pids[PART_VMM] = exists ? vmm->process.pid : 0;
    pids[PART_DISK_SERVER] =
        exists && meter->disk_server && getpgid(meter->disk_server) == vmm->process.pid
            ? meter->disk_server
            : 0;
    pids[PART_NETWORK] = meter->network;
}

static void find_segments(struct meter *meter)
{
    if (meter->vmm.memory && !meter->segment_count)
        meter->segment_count = memory_image_describe(meter->vmm.memory, meter->segments);
}

static void sample(struct meter *meter, bool with_memory)
{
    pid_t pids[PART_COUNT];

    find_processes(meter, pids);
    for (int i = 0; i < PART_COUNT; i++) {
        int64_t now_ns = MAX(meter->counted_ns[i], pids[i] ? host_stats_cpu_ns(pids[i]) : 0);

        meter->cpu_ns += now_ns - meter->counted_ns[i];
        meter->counted_ns[i] = now_ns;
    }
    if (!with_memory && meter->cpu_ns - meter->memory_cpu_ns < RAN_NS)
        return;

    meter->memory_cpu_ns = meter->cpu_ns;
    meter->private_bytes = 0;
    for (int i = 0; i < PART_COUNT; i++)
        meter->private_bytes += pids[i] ? (int64_t)host_stats_private_bytes(pids[i]) : 0;

    int64_t bytes = meter->private_bytes;
    find_segments(meter);
    for (int i = 0; i < meter->segment_count; i++)
        bytes += (int64_t)meter->segments[i].used_bytes;
    meter->peak_memory_bytes = MAX(meter->peak_memory_bytes, bytes);
}

static void set_memory(struct meter *meter, struct memory_image *memory)
{
    struct memory_image *old = meter->vmm.memory;

    meter->vmm.memory = memory ? memory_image_ref(memory) : NULL;
    meter->segment_count = 0;
    memory_image_unrefp(&old);
}

static void forget_vmm(struct meter *meter)
{
    if (!meter->vmm.process.pid)
        return;
    sample(meter, true);
    meter->ended_ms = clock_wall_ms();
    set_memory(meter, NULL);
    meter->vmm = (struct metered_vmm){ 0 };
    meter->counted_ns[PART_VMM] = meter->counted_ns[PART_DISK_SERVER] = 0;
    meter->cpu_percent = 0;
    meter->guest_bytes = meter->guest_ms = 0;
}

void meter_attach(struct meter *meter, const struct metered_vmm *vmm)
{
    LOCKED(&meter->lock);

    if (meter->vmm.process.pid == vmm->process.pid) {
        if (meter->vmm.memory != vmm->memory)
            set_memory(meter, vmm->memory);
        return;
    }
    forget_vmm(meter);
    meter->vmm = *vmm;
    meter->vmm.memory = memory_image_ref(vmm->memory);
    meter->disk_server = host_stats_first_child(vmm->process.pid);

    /* The first sample adds both clocks whole. */
    if (meter->earlier_pid == vmm->process.pid) {
        int64_t before_ns = meter->cpu_ns;

        meter->cpu_ns -= meter->earlier_cpu_ns;
        sample(meter, true);
        meter->cpu_ns = MAX(meter->cpu_ns, before_ns);
    } else {
        sample(meter, true);
        meter->started_ms = clock_wall_ms();
    }
    meter->ended_ms = 0;
    meter->earlier_pid = meter->earlier_cpu_ns = 0;
    meter->tick_us = clock_monotonic_us();
    meter->tick_cpu_ns = meter->cpu_ns;
}

void meter_detach(struct meter *meter, pid_t pid)
{
    LOCKED(&meter->lock);

    if (pid && meter->vmm.process.pid == pid)
        forget_vmm(meter);
}

void meter_set_network(struct meter *meter, pid_t pid)
{
    LOCKED(&meter->lock);

    if (meter->network)
        sample(meter, false);
    meter->network = pid;
    meter->counted_ns[PART_NETWORK] = 0;
}

void meter_add_traffic(struct meter *meter, size_t sent, size_t received)
{
    meter->sent_bytes += (long long)sent;
    meter->received_bytes += (long long)received;
}

void meter_tick(struct meter *meter)
{
    LOCKED(&meter->lock);
    int64_t now_us = clock_monotonic_us();

    /* The clocks of running threads lag by some milliseconds, which would swamp a short span. */
    if (!meter->vmm.process.pid || now_us - meter->tick_us < G_USEC_PER_SEC / 4)
        return;
    sample(meter, false);
    meter->cpu_percent =
        (double)(meter->cpu_ns - meter->tick_cpu_ns) / 10 / (double)(now_us - meter->tick_us);
    meter->tick_us = now_us;
    meter->tick_cpu_ns = meter->cpu_ns;
}

struct meter_totals meter_totals(struct meter *meter)
{
    LOCKED(&meter->lock);

    return (struct meter_totals){
        .cpu_ns = meter->cpu_ns,
        .peak_memory_bytes = meter->peak_memory_bytes,
        .sent_bytes = meter->sent_bytes,
        .received_bytes = meter->received_bytes,
        .started_ms = meter->started_ms,
        .ended_ms = meter->ended_ms,
        .vmm_pid = meter->earlier_pid ? meter->earlier_pid : meter->vmm.process.pid,
        .vmm_cpu_ns = meter->earlier_cpu_ns + meter->counted_ns[PART_VMM] +
                      meter->counted_ns[PART_DISK_SERVER],
    };
}

void meter_read(struct meter *meter, bool segments_only, struct meter_reading *out)
{
    LOCKED(&meter->lock);

    *out = (struct meter_reading){ 0 };
    if (!meter->vmm.process.pid)
        return;
    if (!segments_only) {
        sample(meter, true);
        out->cpu_percent = meter->cpu_percent;
        out->private_bytes = meter->private_bytes;
        memory_image_remeasure(meter->vmm.memory, meter->segments);
    }
    find_segments(meter);
    memcpy(out->segments, meter->segments, sizeof(out->segments));
    out->segment_count = meter->segment_count;
}

int64_t meter_guest_bytes(struct meter *meter, guest_counter *count, bool may_refresh)
{
    g_mutex_lock(&meter->lock);
    const struct metered_vmm vmm = meter->vmm;
    int64_t now_ms = clock_monotonic_ms();
    int64_t cpu_ns = meter->cpu_ns;
    int64_t bytes = meter->guest_bytes;
    bool is_stale =
        cpu_ns - meter->guest_cpu_ns >= RAN_NS && now_ms - meter->guest_ms >= GUEST_FRESH_MS;
    AUTO(memory_image_unrefp)
    struct memory_image *memory = vmm.memory && (!meter->guest_ms || (is_stale && may_refresh))
                                      ? memory_image_ref(vmm.memory)
                                      : NULL;
    g_mutex_unlock(&meter->lock);

    if (!memory)
        return bytes;
    bytes = count(vmm.process.pid, vmm.mapped_at, memory);

    LOCKED(&meter->lock);
    if (meter->vmm.memory == memory && meter->vmm.process.pid == vmm.process.pid) {
        meter->guest_bytes = bytes;
        meter->guest_ms = now_ms;
        meter->guest_cpu_ns = cpu_ns;
    }
    return bytes;
}

int64_t meter_guest_counted_ms(struct meter *meter)
{
    LOCKED(&meter->lock);
    return meter->guest_ms;
}
