#include "guest/agent/ops.h"

#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/authority.h"
#include "guest/agent/connections.h"
#include "guest/agent/freezer.h"
#include "guest/agent/hooks.h"
#include "guest/agent/hostname.h"
#include "guest/agent/identity.h"
#include "guest/agent/init.h"
#include "guest/agent/mapped_files.h"
#include "guest/agent/mounts.h"

#include <fcntl.h>

enum {
    QUIESCE_TIMEOUT_MS = 10 * 1000,
    QUIESCE_SHORTEST_RUN_US = 200,
    QUIESCE_RUN_LENGTHS = 10,
    QUIESCE_STALLED_ROUNDS = 64,
};

/* These steps follow the mounts that the workload has made. */
static int renew_files(uint8_t op, const char *const *texts, struct reader *args,
                       struct writer *reply, struct error *err)
{
    IN_WORKLOADS_ROOT;

    switch (op) {
    case OP_IDENTITY:
        return identity_set_document(texts[0], err);
    case OP_MACHINE_ID:
        init_renew_journal(texts[0]);
        return identity_set_machine_id(texts[0], err);
    case OP_SEED_FILES:
        return identity_remove_seed_files(err);
    case OP_SSH_LIST:
        return identity_list_ssh_keys(reply, err);
    case OP_SSH_KEY:
        return identity_set_ssh_key(texts[0], texts[1], texts[2], err);
    case OP_CREDENTIALS:
        return identity_set_credentials(args, err);
    default:
        return identity_next_generation(err);
    }
}

static int run_reseal_step(struct guest *guest, uint8_t op, struct reader *args,
                           struct writer *reply, struct error *err)
{
    const char *texts[3] = { "", "", "" };
    size_t size = 0;
    const uint8_t *entropy = op == OP_RESEED ? get_bytes(args, &size) : NULL;
    uint64_t nanoseconds = op == OP_CLOCK ? get_u64(args) : 0;
    bool only_forward = op == OP_CLOCK && args->size > 0 && get_u8(args);
    bool enabled = op == OP_RUNTIMES && get_u8(args);

    for (size_t i = 0; i < COUNT_OF(texts) && args->size > 0 && op != OP_CREDENTIALS; i++)
        texts[i] = get_text(args);
    if (reader_check(args, err) < 0)
        return -1;
    /*
     * The audit gives a host key to a sandbox that is running. The other three serve the resume of
     * a workload that cannot be frozen.
     */
    if (!guest->frozen && op != OP_SSH_KEY && op != OP_RESEED && op != OP_CLOCK &&
        op != OP_CREDENTIALS)
        return error_set(err, ERROR_CONFLICT, "the workload is not frozen");
    if (guest->no_secret_files && (op == OP_SEED_FILES || op == OP_SSH_LIST)) {
        if (op == OP_SSH_LIST)
            put_texts(reply, NULL);
        return 0;
    }

    switch (op) {
    case OP_RESEED:
        return identity_reseed(entropy, size, err);
    case OP_CLOCK:
        return identity_set_clock(nanoseconds, only_forward, err);
    case OP_HOSTNAME:
        return hostname_set(&guest->scan, texts[0], err);
    case OP_BOOT_ID:
        return boot_id_set(&guest->boot_id, texts[0], err);
    case OP_RUNTIMES:
        return runtimes_renew(&guest->runtimes, &guest->scan, enabled, err);
    default:
        return renew_files(op, texts, args, reply, err);
    }
}

static int freeze_and_scan(struct guest *guest, bool again, bool *at_rest, struct error *err)
{
    AUTO(writer_clear) struct writer pids = { 0 };

    guest->frozen = freezer_freeze(&guest->scan, &pids, err) == 0;
    if (!guest->frozen)
        return -1;
    *at_rest = process_scan_run(&guest->scan, ITEMS(pid_t, pids), ITEM_COUNT(pid_t, pids), again);
    return 0;
}

/*
 * Freezes the workload when its generators are at rest. A thread that is frozen in the middle of a
 * refill would undo the renewal of its generator, so the workload runs on briefly until no thread
 * is. A workload that was frozen already may be a clone, and must not run.
 */
static int freeze_at_rest(struct guest *guest, struct error *err)
{
    bool may_run = !guest->frozen && !guest->runtimes.off;
    bool at_rest;
    int result = freeze_and_scan(guest, false, &at_rest, err);
    int64_t deadline_ms = clock_monotonic_ms() + QUIESCE_TIMEOUT_MS;
    unsigned stalled = 0;

    for (unsigned round = 1; result == 0 && !at_rest && may_run; round++) {
        stalled = process_scan_stop_threads(&guest->scan) ? 0 : stalled + 1;
        /* A stopped thread may hold a lock that a running thread needs. */
        if (stalled > 0 && stalled % QUIESCE_STALLED_ROUNDS == 0)
            process_scan_resume_threads(&guest->scan);
        if ((result = freezer_thaw(err)) < 0)
            break;
        /* Short runs give many tries, and only long runs give every busy thread a turn. */
        usleep(QUIESCE_SHORTEST_RUN_US << (round - 1) % QUIESCE_RUN_LENGTHS);
        may_run = clock_monotonic_ms() < deadline_ms;
        result = freeze_and_scan(guest, may_run, &at_rest, err);
    }
    process_scan_resume_threads(&guest->scan);
    return result;
}

static bool has_secret_files(void)
{
    IN_WORKLOADS_ROOT;

    return identity_has_secret_files();
}

static int op_freeze(struct guest *guest, struct reader *args, struct writer *reply,
                     struct error *err)
{
    bool sync = args->size > 0 && get_u8(args);

    mounts_release_disk(true);
    commands_prepare_next(&guest->commands);

    int result = freeze_at_rest(guest, err);
    guest->has = (hooks_exist(HOOKS_AFTER_FORK) ? HAS_AFTER_FORK : 0) |
                 (hooks_exist(HOOKS_AFTER_RESUME) ? HAS_AFTER_RESUME : 0) |
                 (identity_has_credentials() ? HAS_CREDENTIALS : 0) |
                 (authority_is_present() ? HAS_AUTHORITY : 0);
    if (result < 0)
        return -1;
    guest->no_secret_files = !has_secret_files();
    guest->runtimes.frozen_at_ms = clock_wall_ms();
    guest->has |= connections_scan(&guest->scan) ? HAS_CONNECTIONS : 0;
    for (size_t i = 0; i < guest->scan.count; i++)
        guest->scan.processes[i].inner_pid = init_inner_pid(guest->scan.processes[i].pid);
    /* A reader may have stopped the disk again before it was frozen itself. */
    mounts_release_disk(true);
    mapped_files_note(&guest->scan.written_files);
    process_scan_put_report(&guest->scan, reply);
    reclaim_note_capture(&guest->reclaim);
    if (!sync)
        return 0;

    /* This avoids sync(2), which would wait for ever on a FUSE mount whose server is frozen. */
    AUTO(closep) int root = open("/", O_RDONLY | O_CLOEXEC);
    if (root < 0 || syncfs(root) < 0)
        return error_sys(err, errno, "sync the guest's disk");
    trim_finish(&guest->trim);
    return 0;
}

int ops_run(struct guest *guest, uint8_t op, struct reader *args, struct writer *reply,
            struct error *err)
{
    if (op == OP_THAW || op == OP_HOOKS || op == OP_SSH_KEY || op == OP_FREEZE)
        guest->no_secret_files = false;
    if (op >= OP_RESEED && op <= OP_CREDENTIALS)
        return run_reseal_step(guest, op, args, reply, err);
    if (op >= OP_READ && op <= OP_CURSOR && op != OP_LIST)
        return command_ops_run(&guest->commands, op, args, reply, err);

    switch (op) {
    case OP_FREEZE:
        return op_freeze(guest, args, reply, err);
    case OP_THAW:
        if (freezer_thaw(err) < 0)
            return -1;
        guest->frozen = false;
        return 0;
    case OP_AUTHORITY:
        return authority_op(args, reply, err);
    case OP_ROOTS:
        return authority_roots_op(args, err);
    case OP_HOOKS:
        return hooks_op(&guest->commands, args, reply, err);
    case OP_CONNECTIONS:
        return connections_destroy(&guest->scan, err);
    case OP_INIT:
        return init_op(args, reply, err);
    case OP_MOUNTS:
        return mounts_op(args, err);
    case OP_START:
        return command_ops_start(&guest->commands, args, reply, err);
    case OP_LIST:
        return command_ops_list(&guest->commands, reply, err);
    case OP_USAGE:
        usage_put(&guest->usage, get_u64(args), reply);
        return 0;
    default:
        return error_set(err, ERROR_UNSUPPORTED, "this sandbox's agent does not know request %u",
                         op);
    }
}
