#include "sandbox/sandbox.h"

#include "agent/port.h"
#include "base/lock.h"
#include "base/text.h"
#include "history/journal.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>

static void *forward_open(void *sandbox)
{
    struct error ignored;

    return sandbox_agent(sandbox, &ignored);
}

static void forward_relay(void *agent, int port, int fd)
{
    AUTO(command_clear) struct command connection = { 0 };
    g_autoptr(GByteArray) first = g_byte_array_new();
    struct error ignored; /* the client sees its connection closed */

    if (port_open(agent, port, -1, &connection, first, &ignored) == 0)
        port_relay(&connection, first, fd);
}

static void forward_close(void *agent)
{
    agent_conn_unref(agent);
}

static const struct forward_ops forward_ops = { forward_open, forward_relay, forward_close };

struct sandbox *sandbox_new(const struct sandbox_record *record, struct config_network *settings,
                            struct network *parent, struct error *err)
{
    AUTO(sandbox_unrefp) struct sandbox *sandbox = g_atomic_rc_box_new0(struct sandbox);

    g_mutex_init(&sandbox->committing);
    g_mutex_init(&sandbox->busy);
    g_mutex_init(&sandbox->row_lock);
    g_mutex_init(&sandbox->lock);
    sandbox_record_copy(record, &sandbox->record);
    sandbox->meter = meter_new(&record->totals, record->state == SANDBOX_RUNNING);
    sandbox->stored_totals = record->totals;
    sandbox->forwards = forwards_new(&forward_ops, sandbox);
    sandbox->in_cluster = sandbox->announced = record->state != SANDBOX_STARTING;
    sandbox->network =
        network_new(settings, record->network, sandbox_record_identity(record), parent, err);
    if (!sandbox->network)
        return NULL;
    sandbox->journal = journal_new(network_egress(sandbox->network));
    network_limit(sandbox->network, record->spec.rates.per_second[RATE_NETWORK_BYTES]);
    network_set_tenant(sandbox->network, record->tenant);
    network_set_meter(sandbox->network, sandbox->meter);
    return TAKE(sandbox);
}

struct sandbox *sandbox_ref(struct sandbox *sandbox)
{
    return g_atomic_rc_box_acquire(sandbox);
}

static void clear(void *data)
{
    struct sandbox *sandbox = data;

    forwards_end(sandbox->forwards);
    forwards_unref(sandbox->forwards);
    g_clear_pointer(&sandbox->agent, agent_conn_unref);
    vm_release(&sandbox->vm);
    meter_unref(sandbox->meter);
    reservation_release(&sandbox->reservation);
    g_clear_pointer(&sandbox->key_claim, key_claim_unref);
    g_clear_pointer(&sandbox->journal, journal_free);
    g_clear_pointer(&sandbox->network, network_unref);
    sandbox_record_clear(&sandbox->record);
    g_free(sandbox->kill_reason);
    g_free(sandbox->suspension.reason);
    g_mutex_clear(&sandbox->committing);
    g_mutex_clear(&sandbox->busy);
    g_mutex_clear(&sandbox->row_lock);
    g_mutex_clear(&sandbox->lock);
}

void sandbox_unref(struct sandbox *sandbox)
{
    g_atomic_rc_box_release_full(sandbox, clear);
}

static void unref_item(void *sandbox)
{
    sandbox_unref(sandbox);
}

GPtrArray *sandbox_array_new(void)
{
    return g_ptr_array_new_with_free_func(unref_item);
}

void sandbox_copy_record(struct sandbox *sandbox, struct sandbox_record *out)
{
    LOCKED(&sandbox->lock);

    sandbox_record_copy(&sandbox->record, out);
    out->totals = meter_totals(sandbox->meter);
}

struct sandbox_info *sandbox_inspect(struct sandbox *sandbox)
{
    struct sandbox_info *info = g_new0(struct sandbox_info, 1);

    info->ports = forwards_describe(sandbox->forwards);
    info->daemon_ceiling = network_daemon_ceiling(sandbox->network);

    LOCKED(&sandbox->lock);
    sandbox_record_copy(&sandbox->record, &info->record);
    g_free(info->record.reason);
    info->record.reason = g_strdup(sandbox_reason(sandbox));
    info->waits = sandbox->suspension.reason || sandbox->record.evicted;
    info->vmm_pid = sandbox->vmm_pid;
    info->jail = sandbox->jail;
    return info;
}

void sandbox_info_free(struct sandbox_info *info)
{
    sandbox_record_clear(&info->record);
    json_decref(info->ports);
    json_decref(info->daemon_ceiling);
    g_free(info);
}

enum sandbox_state sandbox_state(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox->record.state;
}

bool sandbox_is_removed(struct sandbox *sandbox)
{
    return sandbox_state(sandbox) == SANDBOX_REMOVED;
}

bool sandbox_is_live(struct sandbox *sandbox)
{
    return sandbox_state_is_live(sandbox_state(sandbox));
}

bool sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state)
{
    if (!sandbox_state_may_change(sandbox->record.state, state))
        return false;
    sandbox->record.state = state;
    return true;
}

int sandbox_limit_disk(struct sandbox *sandbox, struct error *err)
{
    const struct spec *spec = &sandbox->record.spec;

    throttle_choose(&sandbox->vm.throttle, &spec->rates, spec->machine.memory_bytes);
    return throttle_relax(&sandbox->vm.throttle, sandbox->vm.vmm, err);
}

uint64_t sandbox_private_bytes(struct sandbox *sandbox)
{
    g_mutex_lock(&sandbox->lock);
    pid_t pid = sandbox->vmm_pid;
    pid_t next = sandbox->next_vmm ? sandbox->next_vmm->pid : 0;
    g_mutex_unlock(&sandbox->lock);

    return (pid ? host_stats_private_bytes(pid) : 0) + (next ? host_stats_private_bytes(next) : 0);
}

bool sandbox_has_vmm_locked(const struct sandbox *sandbox)
{
    return sandbox->vmm_pid && sandbox->record.state != SANDBOX_REMOVED && !sandbox->kill_reason;
}

bool sandbox_has_vmm(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox_has_vmm_locked(sandbox);
}

int sandbox_kill_vmm(struct sandbox *sandbox, const char *why)
{
    LOCKED(&sandbox->lock);
    if (!sandbox_has_vmm_locked(sandbox))
        return -1;
    sandbox->kill_reason = g_strdup(why);
    pidfd_send_signal(sandbox->vmm_pidfd, SIGKILL, NULL, 0);
    return fcntl(sandbox->vmm_pidfd, F_DUPFD_CLOEXEC, 0);
}

const char *sandbox_reason(const struct sandbox *sandbox)
{
    return sandbox->suspension.reason && sandbox->record.state != SANDBOX_REMOVED
               ? sandbox->suspension.reason
               : sandbox->record.reason;
}

void sandbox_drop_agent(struct sandbox *sandbox)
{
    if (sandbox->agent)
        agent_conn_close(sandbox->agent);
    g_clear_pointer(&sandbox->agent, agent_conn_unref);
}

void sandbox_set_node(struct sandbox *sandbox, const char *node)
{
    LOCKED(&sandbox->lock);
    g_free(sandbox->record.node);
    sandbox->record.node = g_strdup(node);
}

int64_t sandbox_end_ms(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return sandbox_record_end_ms(&sandbox->record);
}

/* The present or the last VM. A pause has told of that VM's time already. */
static json_t *describe_run(const struct sandbox_record *record, const struct meter_totals *totals)
{
    int64_t started_ms = totals->started_ms ? totals->started_ms : record->created_ms;
    int64_t ended_ms = totals->ended_ms ? totals->ended_ms : clock_wall_ms();
    bool counts =
        totals->started_ms && !(record->state == SANDBOX_REMOVED && record->manifest.hex[0]);
    g_autofree char *started = text_timestamp(started_ms);

    return json_pack("{s:s, s:I, s:i, s:I}", "started_at", started, "duration_ms",
                     (json_int_t)(counts ? MAX(ended_ms - started_ms, 0) : 0), "cpus",
                     record->spec.machine.cpus, "memory_bytes",
                     (json_int_t)record->spec.machine.memory_bytes);
}

json_t *sandbox_event(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    const struct sandbox_record *record = &sandbox->record;
    const struct meter_totals totals = meter_totals(sandbox->meter);

    return json_pack("{s:s, s:s*, s:s*, s:s, s:s*, s:s*, s:O, s:o, s:o}", "sandbox", record->id,
                     "name", record->name, "parent", record->parent, "from", record->spec.from,
                     "reason", sandbox_reason(sandbox), "key", record->tenant, "labels",
                     record->spec.labels, "run", describe_run(record, &totals), "totals",
                     meter_totals_describe(&totals));
}

static int require_running(const struct sandbox_record *record, struct error *err)
{
    const char *id = record->id;

    switch (record->state) {
    case SANDBOX_RUNNING:
        return 0;
    case SANDBOX_REMOVED:
        return error_set(err, ERROR_NOT_RUNNING, "sandbox %s was not found: %s", id,
                         record->reason);
    case SANDBOX_FAILED:
    case SANDBOX_RECOVERING:
        if (!sandbox_record_has_run(record))
            return error_set(err, ERROR_NOT_RUNNING, "sandbox %s has failed: %s", id,
                             record->reason);
        return error_set(
            err, ERROR_NOT_RUNNING,
            "sandbox %s has failed: %s; boot its disk with: ramet resume %s --boot-disk", id,
            record->reason, id);
    case SANDBOX_PAUSED:
    case SANDBOX_RESUMING:
        if (record->evicted)
            return error_set(err, ERROR_LIMIT, "sandbox %s is waiting: %s", id, record->reason);
        return error_set(err, ERROR_NOT_RUNNING,
                         "sandbox %s is paused%s%s; continue it with: ramet resume %s", id,
                         record->reason ? ": " : "", record->reason ? record->reason : "", id);
    case SANDBOX_REBOOTING:
        return error_set(err, ERROR_UNAVAILABLE, "the guest of sandbox %s has rebooted", id);
    default:
        return error_set(err, ERROR_NOT_RUNNING, "sandbox %s is still being resealed", id);
    }
}

int sandbox_require_running(struct sandbox *sandbox, struct error *err)
{
    LOCKED(&sandbox->lock);
    return require_running(&sandbox->record, err);
}

struct agent_conn *sandbox_agent(struct sandbox *sandbox, struct error *err)
{
    LOCKED(&sandbox->lock);

    if (sandbox->agent && sandbox->record.state != SANDBOX_REMOVED)
        return agent_conn_ref(sandbox->agent);
    if (require_running(&sandbox->record, err) == 0)
        error_set(err, ERROR_NOT_RUNNING, "sandbox %s is still being adopted", sandbox->record.id);
    return NULL;
}

char *sandbox_token(struct sandbox *sandbox)
{
    LOCKED(&sandbox->lock);
    return g_strdup(sandbox->record.token);
}
