#include "sandbox/reseal.h"

#include "agent/authority.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "sandbox/credentials.h"
#include "sandbox/ssh_key.h"
#include "vm/mounts.h"

#include <time.h>

enum {
    ENTROPY_BYTES = 64,
    SSH_MAX_KEYS = 16,
    HOOKS_GRACE_MS = 10 * 1000,
    MAX_WARNINGS = 16,
    /* Giving up on a guest that contains a user's work is the last resort. */
    SAME_STEP_TIMEOUT_MS = 120 * 1000,
    CLOCK_LATE_MS = 50,
};

struct reseal {
    const struct config *config;
    struct credentials *credentials; /* NULL in a warm-up, as are `ssh_keys` and `sandbox` */
    struct ssh_key_stock *ssh_keys;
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

    struct greeting greeting;  /* until the hello is answered, the one that most guests give */
    struct agent_chain *chain; /* the requests of the next steps, if those have been sent */
    int64_t boundary_us;       /* when the last step ended, and so the present step began */
};

/* Each step has the whole timeout, from the moment at which the step before it ended. */
static struct wait step_wait(const struct reseal *reseal)
{
    return (struct wait){ reseal->boundary_us / 1000 + reseal->timeout_ms, .hangup_fd = -1 };
}

static bool has_chains(const struct reseal *reseal)
{
    uint32_t protocol = agent_conn_protocol(reseal->agent);

    return protocol == 0 || protocol >= PROTOCOL_CHAINS;
}

/*
 * A guest that was saved as it ran has no network yet, so nothing comes of what its workload does
 * before this freeze. Its memory has no other copy, so it also resumes if the freeze fails again.
 */
static int freeze_late(struct reseal *reseal, struct error *err)
{
    enum guest_kind guest = reseal->options.same_agent ? GUEST_HALTED : GUEST_ADOPTED;
    struct greeting greeting;

    if (agent_conn_hello(reseal->agent, guest, step_wait(reseal), &greeting, err) < 0)
        return -1;
    if (vm_freeze_within(reseal->vm, false, reseal->timeout_ms, NULL, err) < 0)
        log_warn("sandbox %s resumes without a freeze: %s", reseal->sandbox->record.id,
                 err->message);
    reseal->boundary_us = clock_monotonic_us();
    return 0;
}

static int take_greeting(struct reseal *reseal, struct reply *reply, struct error *err)
{
    if (agent_conn_read_greeting(reseal->agent, reply, &reseal->greeting, err) < 0)
        return -1;
    if (reseal->peer == GUEST_RESTORED && !reseal->greeting.frozen && !reseal->options.unfrozen)
        return error_set(err, ERROR_INTERNAL, "the workload is not frozen");

    /* The chain was made for another greeting, and the agent runs no more of it. */
    if (!reseal->greeting.frozen || reseal->greeting.has || !has_chains(reseal))
        g_clear_pointer(&reseal->chain, agent_chain_free);
    return 0;
}

static void put_entropy(const struct reseal *reseal G_GNUC_UNUSED, struct writer *args)
{
    put_u32(args, ENTROPY_BYTES);
    io_random(writer_extend(args, ENTROPY_BYTES), ENTROPY_BYTES);
}

static void put_clock(const struct reseal *reseal G_GNUC_UNUSED, struct writer *args)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    put_u64(args, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

/* The clock must not go back here, because the runtimes step may have let a buffer expire by it. */
static void put_clock_forward(const struct reseal *reseal, struct writer *args)
{
    put_clock(reseal, args);
    put_u8(args, true);
}

static void put_identity(const struct reseal *reseal, struct writer *args)
{
    g_autofree char *text = json_encode(reseal->identity, 0);

    put_text(args, text);
}

static void put_hostname(const struct reseal *reseal, struct writer *args)
{
    put_text(args, json_get_text(reseal->identity, "id"));
}

static void put_mounts(const struct reseal *reseal, struct writer *args)
{
    mounts_put_request(reseal->spec->mounts, reseal->spec->user, args);
}

static void put_init(const struct reseal *reseal G_GNUC_UNUSED, struct writer *args)
{
    put_u8(args, true);
}

static void put_boot_id(const struct reseal *reseal G_GNUC_UNUSED, struct writer *args)
{
    g_autofree char *id = text_random_uuid();

    put_text(args, id);
}

static void put_machine_id(const struct reseal *reseal G_GNUC_UNUSED, struct writer *args)
{
    g_autofree char *id = text_random_hex(16);

    put_text(args, id);
}

static void put_runtimes(const struct reseal *reseal, struct writer *args)
{
    put_u8(args, reseal->spec->runtime_hooks);
}

/* On a busy host, making a key can take long. That is no fault of the guest, so `wait` grows. */
static int send_ssh_key(struct agent_conn *agent, struct ssh_key_stock *stock, const char *type,
                        const char *id, struct wait *wait, struct error *err)
{
    AUTO(ssh_key_clear) struct ssh_key key = { 0 };
    AUTO(writer_clear) struct writer args = { 0 };
    g_autofree char *comment = g_strconcat("root@", id, NULL);
    int64_t start_ms = clock_monotonic_ms();

    if (ssh_key_take(stock, type, comment, &key, err) < 0)
        return -1;
    wait->deadline_ms += clock_monotonic_ms() - start_ms;
    put_text(&args, type);
    put_text(&args, key.private_text);
    put_text(&args, key.public_text);
    return agent_conn_call(agent, OP_SSH_KEY, &args, *wait, NULL, err);
}

int reseal_ssh_key(struct agent_conn *agent, const char *type, const char *id, struct wait wait,
                   struct error *err)
{
    return send_ssh_key(agent, NULL, type, id, &wait, err);
}

static int replace_ssh_keys(struct reseal *reseal, struct reply *list, struct error *err)
{
    AUTO(freep) const char **types = get_texts(&list->fields);
    struct wait wait = step_wait(reseal);

    for (int i = 0; types[i] && !list->fields.bad; i++) {
        if (i == SSH_MAX_KEYS)
            return error_set(err, ERROR_LIMIT, "the guest lists over %d keys", SSH_MAX_KEYS);
        if (send_ssh_key(reseal->agent, reseal->ssh_keys, types[i],
                         json_get_text(reseal->identity, "id"), &wait, err) < 0)
            return -1;
        list->arrived_us = clock_monotonic_us(); /* the step ends with its last key */
    }
    return reader_check(&list->fields, err);
}

static int renew_credentials(struct reseal *reseal, struct error *err)
{
    if (credentials_renew(reseal->credentials, reseal->sandbox, reseal->options.epoch,
                          reseal->timeout_ms, reseal->report->risks, err) == 0)
        return 0;
    reseal->report->spoiled = true;
    reseal->report->why_spoiled = *err;
    return -1;
}

static void warn(json_t *warnings, const char *text)
{
    g_autofree char *printable = text_printable(text, (gssize)strnlen(text, ERROR_MESSAGE_BYTES));

    if (warnings && json_array_size(warnings) < MAX_WARNINGS)
        json_array_append_new(warnings, json_string(printable));
}

/* A guest that cannot store the certificate, as on a full disk, must still be able to resume. */
static int give_authority(struct reseal *reseal, struct error *err)
{
    if (authority_give(reseal->agent, reseal->sandbox->network, step_wait(reseal), err) == 0)
        return 0;
    if (err->kind == ERROR_TIMEOUT || err->kind == ERROR_NOT_RUNNING ||
        err->kind == ERROR_CANCELLED)
        return -1;
    error_wrap(err, "sandbox %s does not trust the brokers' authority", reseal->sandbox->record.id);
    log_warn("%s", err->message);
    warn(reseal->report->warnings, err->message);
    return 0;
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

static int run_hooks(struct reseal *reseal, struct error *err)
{
    return reseal_run_hooks(reseal->agent, reseal->identity ? HOOKS_AFTER_FORK : HOOKS_AFTER_RESUME,
                            reseal->config->hook_timeout_ms, reseal->report->warnings, err);
}

static bool is_new(const struct reseal *reseal)
{
    return reseal->identity;
}

static bool needs_mounts(const struct reseal *reseal)
{
    return is_new(reseal) && reseal->sandbox && reseal->spec->mounts;
}

static bool needs_init(const struct reseal *reseal)
{
    return is_new(reseal) && reseal->sandbox && reseal->spec->init;
}

/* The parent keeps its open connections, so every restored copy must drop them. */
static bool has_connections(const struct reseal *reseal)
{
    return reseal->peer == GUEST_RESTORED && (reseal->greeting.has & HAS_CONNECTIONS);
}

/* A sandbox without credentials may still have those of the sandbox that was snapshotted. */
static bool has_credentials(const struct reseal *reseal)
{
    return reseal->sandbox && (json_array_size(reseal->spec->credentials) > 0 ||
                               (reseal->greeting.has & HAS_CREDENTIALS));
}

/* A guest that needs no authority may still trust that of the home in which it was saved. */
static bool needs_authority(const struct reseal *reseal)
{
    return reseal->sandbox && reseal->peer == GUEST_RESTORED &&
           (network_adds_secrets(reseal->sandbox->network) ||
            (reseal->greeting.has & HAS_AUTHORITY));
}

static bool has_hooks(const struct reseal *reseal)
{
    return reseal->sandbox &&
           (reseal->greeting.has & (reseal->identity ? HAS_AFTER_FORK : HAS_AFTER_RESUME));
}

static bool thaws(const struct reseal *reseal)
{
    return !reseal->stays_frozen;
}

/* A step is either one request, which can travel in a chain, or has `run` and makes its own. */
struct step {
    const char *name;
    enum op op;
    bool parent_survives; /* its failure is only a warning for a sandbox that runs on */
    bool works_unfrozen;  /* a workload that could not be frozen still gets it */
    bool unreported;
    void (*put)(const struct reseal *reseal, struct writer *args);
    bool (*needed)(const struct reseal *reseal); /* NULL for always */
    int (*take)(struct reseal *reseal, struct reply *reply, struct error *err);
    int (*run)(struct reseal *reseal, struct error *err);
};

static const struct step reseal_steps[] = {
    { "hello", OP_HELLO, .take = take_greeting },
    { "entropy", OP_RESEED, .put = put_entropy, .works_unfrozen = true },
    { "clock", OP_CLOCK, .put = put_clock, .works_unfrozen = true },
    { "identity", OP_IDENTITY, .put = put_identity, .needed = is_new },
    { "hostname", OP_HOSTNAME, .put = put_hostname, .needed = is_new },
    { "mounts", OP_MOUNTS, .put = put_mounts, .needed = needs_mounts },
    /* This comes before the boot id, so that the /proc of systemd's namespace is covered too. */
    { "init", OP_INIT, .put = put_init, .needed = needs_init },
    { "boot_id", OP_BOOT_ID, .put = put_boot_id, .needed = is_new },
    { "machine-id", OP_MACHINE_ID, .put = put_machine_id, .needed = is_new },
    { "seed-files", OP_SEED_FILES, .needed = is_new },
    { "ssh-host-keys", OP_SSH_LIST, .needed = is_new, .take = replace_ssh_keys },
    { "connections", OP_CONNECTIONS, .needed = has_connections },
    { "runtimes", OP_RUNTIMES, .put = put_runtimes, .parent_survives = true },
    { "credentials", OP_CREDENTIALS, .needed = has_credentials, .run = renew_credentials,
      .parent_survives = true, .works_unfrozen = true },
    { "authority", OP_AUTHORITY, .needed = needs_authority, .run = give_authority,
      .works_unfrozen = true },
    { "generation", OP_GENERATION, .needed = NULL },
    { "hooks", OP_HOOKS, .needed = has_hooks, .run = run_hooks, .parent_survives = true },
    { "thaw", OP_THAW, .needed = thaws },
    { .name = NULL },
};

/* The time that was sent with the hello is old by as long as the new VM took to answer that. */
static const struct step thaw_steps[] = {
    { "clock", OP_CLOCK, .put = put_clock_forward, .needed = has_chains, .unreported = true },
    { "thaw", OP_THAW, .needed = NULL },
    { .name = NULL },
};

static bool is_due(const struct reseal *reseal, const struct step *step)
{
    /* A workload that ran all along was never captured, unless it was saved as it ran. */
    if (!reseal->greeting.frozen && !(reseal->options.unfrozen && step->works_unfrozen))
        return false;
    return !step->needed || step->needed(reseal);
}

/* Chains the requests from `first` on, as far as the next step that the host runs itself. */
static void make_chain(struct reseal *reseal, const struct step *first)
{
    g_clear_pointer(&reseal->chain, agent_chain_free);
    reseal->chain = agent_chain_new(reseal->agent);
    for (const struct step *step = first; step->name; step++) {
        AUTO(writer_clear) struct writer args = { 0 };

        if (!is_due(reseal, step))
            continue;
        if (step != first && (step->run || !has_chains(reseal)))
            break;
        if (step->put)
            step->put(reseal, &args);
        if (step->op == OP_HELLO)
            agent_chain_add_hello(reseal->chain,
                                  reseal->options.same_agent ? GUEST_SAME : reseal->peer);
        else
            agent_chain_add(reseal->chain, step->op, &args);
    }
}

/* Sets `*end_us` on success. The first request of a chain is never skipped. */
static int request(struct reseal *reseal, const struct step *step, int64_t *end_us,
                   struct error *err)
{
    AUTO(reply_clear) struct reply reply = { 0 };
    int result = CHAIN_SKIPPED;

    if (step->op == OP_HELLO && reseal->options.unfrozen && freeze_late(reseal, err) < 0)
        return -1;
    if (reseal->chain && !agent_chain_is_over(reseal->chain))
        result = agent_chain_next(reseal->chain, step_wait(reseal), &reply, err);
    if (result == CHAIN_SKIPPED) {
        make_chain(reseal, step);
        result = agent_chain_next(reseal->chain, step_wait(reseal), &reply, err);
    }
    if (result < 0 || (step->take && step->take(reseal, &reply, err) < 0))
        return -1;
    *end_us = MAX(reply.arrived_us, reseal->boundary_us);
    return 0;
}

static int run_step(struct reseal *reseal, const struct step *step, struct error *err)
{
    int64_t end_us = 0;
    int result = step->run ? step->run(reseal, err) : request(reseal, step, &end_us, err);

    end_us = end_us ? end_us : clock_monotonic_us();
    if (result == 0 && reseal->report->steps && !step->unreported)
        json_array_append_new(reseal->report->steps,
                              json_pack("{s:s, s:f}", "name", step->name, "ms",
                                        (double)(end_us - reseal->boundary_us) / 1000));
    reseal->boundary_us = end_us;
    return result;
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
            ? (reseal->options.evicted && step->op == OP_HOOKS) ||
                  (reseal->options.unfrozen && !reseal->greeting.frozen && step->works_unfrozen)
            : step->parent_survives;
    if (!survives)
        return -1;
    error_set(err, err->kind, "sandbox %s runs on, but its %s", reseal->sandbox->record.id,
              err->message);
    log_warn("%s", err->message);
    warn(reseal->report->warnings, err->message);
    return 0;
}

static int run_steps(struct reseal *reseal, const struct step *steps, struct error *err)
{
    int result = 0;

    reseal->agent = reseal->vm->agent;
    reseal->greeting = (struct greeting){ .frozen = true };
    reseal->boundary_us = clock_monotonic_us();
    for (const struct step *step = steps; result == 0 && step->name; step++)
        if (is_due(reseal, step) && run_step(reseal, step, err) < 0)
            result = step_failed(reseal, step, err);
    g_clear_pointer(&reseal->chain, agent_chain_free);
    if (result == 0 && !reseal->stays_frozen)
        agent_conn_open_gate(reseal->agent);
    return result;
}

int reseal_new(struct supervisor *supervisor, struct sandbox *sandbox,
               struct reseal_options options, struct reseal_report *report, struct error *err)
{
    AUTO_JSON *identity = sandbox_record_identity(&sandbox->record);
    struct reseal reseal = {
        .config = supervisor->config,
        .credentials = supervisor->credentials,
        .ssh_keys = supervisor->ssh_keys,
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
    return run_steps(&reseal, reseal_steps, err);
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

    return run_steps(&reseal, thaw_steps, err);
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
    int64_t start_ms = clock_monotonic_ms();

    if (run_steps(&reseal, reseal_steps, err) < 0)
        return -1;

    /* A new daemon does not know what the guest trusts. */
    if (peer == GUEST_ADOPTED && network_adds_secrets(sandbox->network) &&
        give_authority(&reseal, err) < 0)
        log_warn("give sandbox %s the brokers' authority: %s", sandbox->record.id, err->message);

    /* A chain that was held up, or an earlier one that was interrupted, has set an old time. */
    bool late = reseal.greeting.frozen ? clock_monotonic_ms() - start_ms > CLOCK_LATE_MS
                                       : peer == GUEST_SAME;
    if (late && has_chains(&reseal)) {
        AUTO(writer_clear) struct writer args = { 0 };

        put_clock_forward(&reseal, &args);
        agent_conn_notify(reseal.agent, OP_CLOCK, &args);
    }
    return throttle_enforce(&sandbox->vm.throttle, sandbox->vm.vmm, err);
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
    return throttle_enforce(&sandbox->vm.throttle, sandbox->vm.vmm, err);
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

    return run_steps(&reseal, reseal_steps, err);
}
