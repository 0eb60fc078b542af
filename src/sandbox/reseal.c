#include "sandbox/reseal.h"

#include "agent/init.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/credentials.h"
#include "sandbox/ssh_key.h"

#include <time.h>

enum {
    ENTROPY_BYTES = 64,
    SSH_MAX_KEYS = 16,
    HOOKS_GRACE_MS = 10 * 1000,
    MAX_WARNINGS = 16,
    /* Giving up on a guest that contains a user's work is the last resort. */
    SAME_STEP_TIMEOUT_MS = 120 * 1000,
};

enum { STEP_NOT_NEEDED = 1 };

struct reseal {
    const struct config *config;
    struct credentials *credentials; /* NULL in a warm-up, as is `sandbox` */
    struct vm *vm;
    struct agent_conn *agent;
    struct sandbox *sandbox;
    const struct spec *spec;
    const json_t *identity; /* NULL when the guest keeps its own */
    struct reseal_report *report;
    enum guest_kind peer;
    struct reseal_options options;
    bool stays_frozen;
    int64_t timeout_ms;

    struct greeting greeting;
    struct wait wait; /* for the current step */
};

static int call(const struct reseal *reseal, enum op op, const char *text, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    if (text)
        put_text(&args, text);
    return agent_conn_call(reseal->agent, op, &args, reseal->wait, NULL, err);
}

/*
 * A guest that was saved as it ran has no network yet, so nothing comes of what its workload does
 * before this freeze. Its memory has no other copy, so it also resumes if the freeze fails again.
 */
static int freeze_late(struct reseal *reseal, struct error *err)
{
    enum guest_kind guest = reseal->options.same_agent ? GUEST_HALTED : GUEST_ADOPTED;

    if (agent_conn_hello(reseal->agent, guest, reseal->wait, &reseal->greeting, err) < 0)
        return -1;
    if (vm_freeze_within(reseal->vm, false, reseal->timeout_ms, NULL, err) < 0)
        log_warn("sandbox %s resumes without a freeze: %s", reseal->sandbox->record.id,
                 err->message);
    reseal->wait = wait_for_ms(reseal->timeout_ms);
    return 0;
}

static int step_hello(struct reseal *reseal, struct error *err)
{
    enum guest_kind guest = reseal->options.same_agent ? GUEST_SAME : reseal->peer;

    if ((reseal->options.unfrozen && freeze_late(reseal, err) < 0) ||
        agent_conn_hello(reseal->agent, guest, reseal->wait, &reseal->greeting, err) < 0)
        return -1;
    if (reseal->peer == GUEST_RESTORED && !reseal->greeting.frozen && !reseal->options.unfrozen)
        return error_set(err, ERROR_INTERNAL, "the workload is not frozen");
    return 0;
}

static int step_entropy(struct reseal *reseal, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u32(&args, ENTROPY_BYTES);
    io_random(writer_extend(&args, ENTROPY_BYTES), ENTROPY_BYTES);
    return agent_conn_call(reseal->agent, OP_RESEED, &args, reseal->wait, NULL, err);
}

static int step_clock(struct reseal *reseal, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    put_u64(&args, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
    return agent_conn_call(reseal->agent, OP_CLOCK, &args, reseal->wait, NULL, err);
}

static int step_identity(struct reseal *reseal, struct error *err)
{
    g_autofree char *text = json_encode(reseal->identity, 0);

    return call(reseal, OP_IDENTITY, text, err);
}

static int step_hostname(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_HOSTNAME, json_get_text(reseal->identity, "id"), err);
}

/* This comes before the boot id, so that the /proc of systemd's namespace is covered too. */
static int step_init(struct reseal *reseal, struct error *err)
{
    if (!reseal->sandbox || !reseal->spec->init)
        return STEP_NOT_NEEDED;
    return init_call(reseal->agent, true, reseal->wait, NULL, err);
}

static int step_boot_id(struct reseal *reseal, struct error *err)
{
    g_autofree char *id = text_random_uuid();

    return call(reseal, OP_BOOT_ID, id, err);
}

static int step_machine_id(struct reseal *reseal, struct error *err)
{
    g_autofree char *id = text_random_hex(16);

    return call(reseal, OP_MACHINE_ID, id, err);
}

static int step_seed_files(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_SEED_FILES, NULL, err);
}

int reseal_ssh_key(struct agent_conn *agent, const char *type, const char *id, struct wait wait,
                   struct error *err)
{
    AUTO(ssh_key_clear) struct ssh_key key = { 0 };
    AUTO(writer_clear) struct writer args = { 0 };
    g_autofree char *comment = g_strconcat("root@", id, NULL);

    if (ssh_key_generate(type, comment, &key, err) < 0)
        return -1;
    put_text(&args, type);
    put_text(&args, key.private_text);
    put_text(&args, key.public_text);
    return agent_conn_call(agent, OP_SSH_KEY, &args, wait, NULL, err);
}

static int step_ssh_keys(struct reseal *reseal, struct error *err)
{
    AUTO(reply_clear) struct reply reply = { 0 };

    if (agent_conn_call(reseal->agent, OP_SSH_LIST, NULL, reseal->wait, &reply, err) < 0)
        return -1;

    AUTO(freep) const char **types = get_texts(&reply.fields);
    for (int i = 0; types[i] && !reply.fields.bad; i++) {
        if (i == SSH_MAX_KEYS)
            return error_set(err, ERROR_LIMIT, "the guest lists over %d keys", SSH_MAX_KEYS);
        if (reseal_ssh_key(reseal->agent, types[i], json_get_text(reseal->identity, "id"),
                           reseal->wait, err) < 0)
            return -1;
    }
    return reader_check(&reply.fields, err);
}

static int step_runtimes(struct reseal *reseal, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u8(&args, reseal->spec->runtime_hooks);
    return agent_conn_call(reseal->agent, OP_RUNTIMES, &args, reseal->wait, NULL, err);
}

/* A sandbox without credentials may still have those of the sandbox that was snapshotted. */
static int step_credentials(struct reseal *reseal, struct error *err)
{
    bool wanted = json_array_size(reseal->spec->credentials) > 0;

    if (!reseal->sandbox || (!wanted && !(reseal->greeting.has & HAS_CREDENTIALS)))
        return STEP_NOT_NEEDED;

    if (credentials_renew(reseal->credentials, reseal->sandbox, reseal->options.epoch,
                          reseal->timeout_ms, reseal->report->risks, err) == 0)
        return 0;
    reseal->report->spoiled = true;
    reseal->report->why_spoiled = *err;
    return -1;
}

static int step_generation(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_GENERATION, NULL, err);
}

static void warn(json_t *warnings, const char *text)
{
    g_autofree char *printable = text_printable(text, (gssize)strnlen(text, ERROR_MESSAGE_BYTES));

    if (warnings && json_array_size(warnings) < MAX_WARNINGS)
        json_array_append_new(warnings, json_string(printable));
}

int reseal_run_hooks(struct agent_conn *agent, const char *event, int64_t timeout_ms,
                     json_t *warnings, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    io_random(writer_extend(&args, sizeof(uint64_t)), sizeof(uint64_t));
    put_u64(&args, (uint64_t)timeout_ms);
    put_text(&args, event);
    if (agent_conn_call(agent, OP_HOOKS, &args, wait_for_ms(timeout_ms + HOOKS_GRACE_MS), &reply,
                        err) < 0)
        return error_as(err, err->kind == ERROR_NOT_RUNNING ? err->kind : ERROR_HOOK_FAILED);
    while (reply.fields.size > 0 && !reply.fields.bad)
        warn(warnings, get_text(&reply.fields));
    return 0;
}

static int step_hooks(struct reseal *reseal, struct error *err)
{
    if (!reseal->sandbox ||
        !(reseal->greeting.has & (reseal->identity ? HAS_AFTER_FORK : HAS_AFTER_RESUME)))
        return STEP_NOT_NEEDED;
    return reseal_run_hooks(reseal->agent, reseal->identity ? HOOKS_AFTER_FORK : HOOKS_AFTER_RESUME,
                            reseal->config->hook_timeout_ms, reseal->report->warnings, err);
}

/* The parent keeps its open connections, so every restored copy must drop them. */
static int step_connections(struct reseal *reseal, struct error *err)
{
    if (reseal->peer != GUEST_RESTORED || !(reseal->greeting.has & HAS_CONNECTIONS))
        return STEP_NOT_NEEDED;
    return call(reseal, OP_CONNECTIONS, NULL, err);
}

static int step_thaw(struct reseal *reseal, struct error *err)
{
    return reseal->stays_frozen ? STEP_NOT_NEEDED : call(reseal, OP_THAW, NULL, err);
}

static const struct step {
    const char *name;
    enum { ALWAYS, NEW_IDENTITY_ONLY, PARENT_SURVIVES_FAILURE } kind;
    int (*run)(struct reseal *reseal, struct error *err);
} steps_in_order[] = {
    { "hello", ALWAYS, step_hello },
    { "entropy", ALWAYS, step_entropy },
    { "clock", ALWAYS, step_clock },
    { "identity", NEW_IDENTITY_ONLY, step_identity },
    { "hostname", NEW_IDENTITY_ONLY, step_hostname },
    { "init", NEW_IDENTITY_ONLY, step_init },
    { "boot_id", NEW_IDENTITY_ONLY, step_boot_id },
    { "machine-id", NEW_IDENTITY_ONLY, step_machine_id },
    { "seed-files", NEW_IDENTITY_ONLY, step_seed_files },
    { "ssh-host-keys", NEW_IDENTITY_ONLY, step_ssh_keys },
    { "connections", ALWAYS, step_connections },
    { "runtimes", PARENT_SURVIVES_FAILURE, step_runtimes },
    { "credentials", PARENT_SURVIVES_FAILURE, step_credentials },
    { "generation", ALWAYS, step_generation },
    { "hooks", PARENT_SURVIVES_FAILURE, step_hooks },
    { "thaw", ALWAYS, step_thaw },
};

/* Whether the step is one of those that a workload which could not be frozen still gets. */
static bool works_unfrozen(const struct step *step)
{
    return step->run == step_entropy || step->run == step_clock || step->run == step_credentials;
}

/* Returns 0 if the reseal goes on. */
static int step_failed(const struct reseal *reseal, const struct step *step, struct error *err)
{
    vm_explain(reseal->vm, err);
    if (err->kind == ERROR_TIMEOUT)
        error_set(err, ERROR_TIMEOUT, "no answer within %g s", (double)reseal->timeout_ms / 1000);
    error_set(err, ERROR_RESEAL_FAILED, "reseal step '%s' failed: %s", step->name, err->message);

    bool survives =
        reseal->peer == GUEST_RESTORED
            ? (reseal->options.evicted && step->run == step_hooks) ||
                  (reseal->options.unfrozen && !reseal->greeting.frozen && works_unfrozen(step))
            : step->kind == PARENT_SURVIVES_FAILURE;
    if (!survives)
        return -1;
    error_set(err, err->kind, "sandbox %s runs on, but its %s", reseal->sandbox->record.id,
              err->message);
    log_warn("%s", err->message);
    warn(reseal->report->warnings, err->message);
    return 0;
}

static int run_from(struct reseal *reseal, size_t first, struct error *err)
{
    reseal->agent = reseal->vm->agent;
    for (size_t i = first; i < COUNT_OF(steps_in_order); i++) {
        const struct step *step = &steps_in_order[i];
        int64_t start_us = clock_monotonic_us();

        if (step->kind == NEW_IDENTITY_ONLY && !reseal->identity)
            continue;
        /* A workload that ran all along was never captured, unless it was saved as it ran. */
        if (i > first && !reseal->greeting.frozen &&
            !(reseal->options.unfrozen && works_unfrozen(step)))
            continue;
        reseal->wait = wait_for_ms(reseal->timeout_ms);
        int result = step->run(reseal, err);
        if (result < 0 && step_failed(reseal, step, err) < 0)
            return -1;
        if (result == 0 && reseal->report->steps)
            json_array_append_new(reseal->report->steps, json_pack("{s:s, s:f}", "name", step->name,
                                                                   "ms", clock_ms_since(start_us)));
    }
    if (!reseal->stays_frozen)
        agent_conn_open_gate(reseal->agent);
    return 0;
}

int reseal_new(struct supervisor *supervisor, struct sandbox *sandbox,
               struct reseal_options options, struct reseal_report *report, struct error *err)
{
    AUTO_JSON *identity = sandbox_record_identity(&sandbox->record);
    struct reseal reseal = {
        .config = supervisor->config,
        .credentials = supervisor->credentials,
        .vm = &sandbox->vm,
        .sandbox = sandbox,
        .spec = &sandbox->record.spec,
        .identity = options.new_identity ? identity : NULL,
        .report = report,
        .peer = GUEST_RESTORED,
        .options = options,
        .stays_frozen = true,
        .timeout_ms = supervisor->config->reseal_timeout_ms,
    };

    json_object_set_new(identity, "epoch", json_integer(options.epoch));
    return run_from(&reseal, 0, err);
}

int reseal_thaw(struct supervisor *supervisor, struct sandbox *sandbox,
                struct reseal_report *report, struct error *err)
{
    struct reseal reseal = {
        .vm = &sandbox->vm,
        .sandbox = sandbox,
        .report = report,
        .peer = GUEST_RESTORED,
        .timeout_ms = supervisor->config->reseal_timeout_ms,
    };

    return run_from(&reseal, COUNT_OF(steps_in_order) - 1, err);
}

int reseal_same(struct supervisor *supervisor, struct sandbox *sandbox, enum guest_kind peer,
                struct reseal_report *report, struct error *err)
{
    struct reseal reseal = {
        .config = supervisor->config,
        .credentials = supervisor->credentials,
        .vm = &sandbox->vm,
        .sandbox = sandbox,
        .spec = &sandbox->record.spec,
        .report = report,
        .peer = peer,
        .options.epoch = sandbox->record.epoch,
        .timeout_ms = SAME_STEP_TIMEOUT_MS,
    };

    return run_from(&reseal, 0, err);
}

int reseal_uncaptured(struct sandbox *sandbox, struct error *err)
{
    struct agent_conn *agent = sandbox->vm.agent;
    struct wait wait = wait_for_ms(SAME_STEP_TIMEOUT_MS);
    struct greeting greeting;

    if (agent_conn_hello(agent, GUEST_SAME, wait, &greeting, err) < 0 ||
        (greeting.frozen && agent_conn_call(agent, OP_THAW, NULL, wait, NULL, err) < 0)) {
        vm_explain(&sandbox->vm, err);
        return error_wrap(err, "thaw the workload");
    }
    agent_conn_open_gate(agent);
    return 0;
}

int reseal_warm_up(const struct config *config, struct vm *vm, const struct spec *spec, bool thaw,
                   struct error *err)
{
    g_autofree char *id = text_random_hex(SANDBOX_ID_LENGTH / 2);
    AUTO_JSON *throwaway = json_pack("{s:s}", "id", id);
    struct reseal_report report = { 0 };
    struct reseal reseal = {
        .config = config,
        .vm = vm,
        .spec = spec,
        .identity = throwaway,
        .report = &report,
        .peer = GUEST_RESTORED,
        .stays_frozen = !thaw,
        .timeout_ms = config->reseal_timeout_ms,
    };

    return run_from(&reseal, 0, err);
}
