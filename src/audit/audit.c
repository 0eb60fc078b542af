#include "audit/audit.h"

#include "artifacts/snapshots.h"
#include "base/lock.h"
#include "base/parallel.h"
#include "base/text.h"
#include "sandbox/fork.h"
#include "sandbox/freeze.h"
#include "sandbox/lifecycle.h"
#include "sandbox/reseal.h"
#include "sandbox/states.h"
#include "vm/boot.h"

#define AUDIT_MEMORY_BYTES (512 * MIB)

enum { MAX_ROUNDS = 4 };

struct round {
    struct supervisor *supervisor;
    struct sandbox *parent;
    int count;
    int here; /* how many children are on this node */
    struct audit_remote *remote;
    int hangup_fd;
    const struct residents *residents;
    struct fork_result fork;
    struct sample *samples; /* the children, the controls, then the parent before and after */
};

static struct sample *parent_samples(const struct round *round)
{
    return round->samples + 2 * (size_t)round->count;
}

static void round_clear(struct round *round)
{
    for (int i = 0; round->samples && i < 2 * round->count + 2; i++)
        json_decref(round->samples[i].values);
    g_clear_pointer(&round->samples, g_free);
    for (guint i = 0; round->fork.children && i < round->fork.children->len; i++)
        lifecycle_remove(round->supervisor, round->fork.children->pdata[i], "its audit is over");
    fork_result_clear(&round->fork);
}

static void sample_sandbox(const struct round *round, struct sandbox *sandbox,
                           struct sample *sample)
{
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(sandbox, &sample->failure);
    g_autofree char *token = sandbox_token(sandbox);

    sample->failed = true;
    if (agent)
        probes_sample(agent, round->residents, token, round->hangup_fd, sample);
}

/*
 * The only place where a copy is thawed without a reseal. A control is a plain restore of the
 * capture, generation id included. A control is not a sandbox: it has no id and no token, no client
 * can reach it, and it is destroyed before this function returns.
 */
static void sample_control(const struct round *round, struct sample *sample)
{
    struct capture *capture = round->fork.capture;
    struct error *err = &sample->failure;
    struct artifacts *artifacts = round->supervisor->artifacts;
    AUTO(site_close_images) struct vm_site site = { .alarm = -1 };
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };
    struct wait wait = wait_for_ms(PROBE_TIMEOUT_MS);
    struct greeting greeting;

    sample->failed = true;
    if (site_open_all(artifacts->store, &round->parent->record.spec, &site, err) < 0 ||
        scratch_create(&folder, artifacts->home->scratch, err) < 0)
        return;

    site.dir = folder.fd;
    if (vm_restore(&vm, capture, &site, capture->generation, err) < 0 ||
        agent_conn_hello(vm.agent, GUEST_RESTORED, wait, &greeting, err) < 0 ||
        agent_conn_call(vm.agent, OP_THAW, NULL, wait, NULL, err) < 0)
        return;
    agent_conn_open_gate(vm.agent);
    probes_sample(vm.agent, round->residents, "", round->hangup_fd, sample);
}

static void sample_one(int index, void *data)
{
    const struct round *round = data;
    struct sample *sample = &round->samples[index];

    if (index < round->here)
        sample_sandbox(round, round->fork.children->pdata[index], sample);
    else if (index >= round->count)
        sample_control(round, sample);
}

static int first_failure(const struct round *round, struct error *err)
{
    for (int i = 0; i < 2 * round->count + 2; i++) {
        if (round->samples[i].failed) {
            *err = round->samples[i].failure;
            return error_wrap(err, "probe %s",
                              i >= round->count && i < 2 * round->count ? "a control"
                                                                        : "a sandbox");
        }
    }
    return 0;
}

static int sample_remote(struct round *round, struct error *err)
{
    AUTO_JSON *all =
        round->remote->probe(round->remote, round->fork.capture, round->residents, err);

    if (!all)
        return -1;
    if (json_array_size(all) != (size_t)(round->count - round->here))
        return error_set(err, ERROR_INTERNAL,
                         "the other nodes did not probe all of their children");
    for (int i = round->here; i < round->count; i++)
        round->samples[i].values = json_incref(json_array_get(all, (size_t)(i - round->here)));
    return 0;
}

json_t *audit_children(struct supervisor *supervisor, const struct sandbox_record *parent,
                       struct capture *capture, int count, const struct residents *residents,
                       int hangup_fd, struct error *err)
{
    const struct fork_request request = { .count = count,
                                          .ephemeral = true,
                                          .hangup_fd = hangup_fd };
    AUTO(round_clear)
    struct round round = { .supervisor = supervisor,
                           .count = count,
                           .here = count,
                           .hangup_fd = hangup_fd,
                           .residents = residents };

    round.samples = g_new0(struct sample, 2 * (size_t)count + 2);
    if (fork_from_capture(supervisor, parent, capture, false, &request, &round.fork, err) < 0)
        return NULL;
    parallel_for(count, (int)g_get_num_processors(), sample_one, &round);
    if (first_failure(&round, err) < 0)
        return NULL;

    json_t *all = json_array();
    for (int i = 0; i < count; i++)
        json_array_append(all, round.samples[i].values);
    return all;
}

static int run_round(struct round *round, struct error *err)
{
    const struct fork_request request = { .count = round->here,
                                          .ephemeral = true,
                                          .tolerance = TOLERATE_SHARED,
                                          .hangup_fd = round->hangup_fd };

    round->samples = g_new0(struct sample, 2 * (size_t)round->count + 2);
    sample_sandbox(round, round->parent, &parent_samples(round)[0]);
    if (first_failure(round, err) < 0 ||
        fork_sandbox(round->supervisor, round->parent, &request, &round->fork, err) < 0)
        return -1;
    sample_sandbox(round, round->parent, &parent_samples(round)[1]);
    /* One thread for each CPU: a control that runs for long may reseed its kernel by itself. */
    parallel_for(2 * round->count, (int)g_get_num_processors(), sample_one, round);
    if (first_failure(round, err) < 0)
        return -1;
    return round->here < round->count ? sample_remote(round, err) : 0;
}

/* Counts the distinct values of `key` that occur in `samples` and not in `others`. */
static int count_distinct(const struct sample *samples, int count, const struct sample *others,
                          int other_count, const char *key)
{
    AUTO_JSON *values = json_object();

    for (int i = 0; i < count; i++)
        json_object_set_new(values, json_get_text(samples[i].values, key), json_true());
    for (int i = 0; i < other_count; i++)
        json_object_del(values, json_get_text(others[i].values, key));
    return (int)json_object_size(values);
}

/*
 * Makes the report of a round, and sets `*conclusive` unless the controls' kernels have reseeded.
 * Generators in running processes are no evidence of a reseed: some mix in the time, so their
 * controls differ in every round.
 */
static json_t *tabulate(const struct round *round, bool *conclusive)
{
    const struct sample *parent = parent_samples(round);
    json_t *rows = json_array();
    bool ok = true;

    *conclusive = true;
    for (const struct source *source = probe_sources; source->key; source++) {
        bool promised = source->kind != SOURCE_SHARED &&
                        (source->kind != SOURCE_HOOKED || round->parent->record.spec.runtime_hooks);
        int distinct =
            count_distinct(round->samples, round->count, parent, promised ? 2 : 0, source->key);
        int control =
            count_distinct(round->samples + round->count, round->count, NULL, 0, source->key);
        const char *note = NULL;

        if (source->kind != SOURCE_SYSTEM && !json_get_text(parent->values, source->key))
            continue;
        if (!promised)
            note = source->kind == SOURCE_SHARED ? "not promised"
                                                 : "not promised: the runtime hooks are off";
        else if (distinct < round->count)
            note = "REPEATS among the children and their parent";
        else if (control == round->count)
            note = "the controls did not repeat, so this row shows nothing";
        else if (strcmp(source->key, "token") == 0)
            note = "controls are issued none";
        ok = ok && (!promised || distinct == round->count);
        if (promised && source->kind != SOURCE_HOOKED && control == round->count)
            *conclusive = false;
        json_array_append_new(rows, json_pack("{s:s, s:b, s:i, s:i, s:s?}", "source", source->name,
                                              "promised", promised, "distinct", distinct,
                                              "control_distinct", control, "note", note));
    }
    return json_pack("{s:b, s:i, s:s, s:o}", "ok", ok, "children", round->count, "accel",
                     accel_name(round->parent->record.spec.machine.accel), "rows", rows);
}

/* An image without an SSH server has no host key, and there would be nothing to renew. */
static int prepare(struct sandbox *parent, struct residents *residents, struct error *err)
{
    struct wait wait = wait_for_ms(PROBE_TIMEOUT_MS);
    AUTO(agent_conn_unrefp) struct agent_conn *agent = sandbox_agent(parent, err);

    if (!agent || reseal_ssh_key(agent, "ed25519", parent->record.id, wait, err) < 0)
        return -1;
    return probes_start_residents(agent, &parent->record.spec, residents, err);
}

/*
 * A young kernel reseeds by itself every few seconds, and less often as it ages. If a reseed falls
 * within a round, the controls differ by chance and the round proves nothing, so another round is
 * run. A round in which children repeat is never run again.
 */
static json_t *run_rounds(struct supervisor *supervisor, struct sandbox *parent, int count,
                          struct audit_remote *remote, const struct progress *progress,
                          struct error *err)
{
    struct residents residents;

    if (prepare(parent, &residents, err) < 0)
        return NULL;
    for (int number = 1;; number++) {
        AUTO(round_clear)
        struct round round = {
            .supervisor = supervisor,
            .parent = parent,
            .count = count,
            .here = count - (remote ? remote->plan(remote, parent, count) : 0),
            .remote = remote,
            .hangup_fd = progress->hangup_fd,
            .residents = &residents,
        };
        bool conclusive;

        progress_report(progress, "probing %d resealed children and %d unsealed controls", count,
                        count);
        if (run_round(&round, err) < 0)
            return NULL;

        AUTO_JSON *report = tabulate(&round, &conclusive);
        if (conclusive || !json_get_flag(report, "ok") || number == MAX_ROUNDS)
            return TAKE(report);
    }
}

json_t *audit_run(struct supervisor *supervisor, const struct spec_request *request, int count,
                  struct audit_remote *remote, const struct progress *progress, struct error *err)
{
    /* One vCPU, because each CPU has its own generator and controls would differ by chance. */
    AUTO_JSON *network = json_pack("{s:s}", "mode", "none");
    struct create_request create = {
        .spec = *request, .network = network, .ephemeral = true, .unpooled = true
    };
    AUTO_JSON *notes = json_array();
    struct create_result result = { .origin.notes = notes };

    AUTO_JSON *snapshot = snapshots_describe(supervisor->artifacts, request->from, err);
    if (!json_get_flag(snapshot, "memory")) {
        create.spec.cpus = 1;
        create.spec.memory_bytes = AUDIT_MEMORY_BYTES;
    }
    progress_report(progress, "starting a parent from %s", request->from);
    AUTO(sandbox_unrefp)
    struct sandbox *parent = lifecycle_create(supervisor, &create, &result, err);
    if (!parent)
        return NULL;

    json_t *report = run_rounds(supervisor, parent, count, remote, progress, err);
    lifecycle_remove(supervisor, parent, "its audit is over");
    return report;
}

/* The message with which a fork would be refused, or null. */
static json_t *refusal(const struct supervisor *supervisor, const struct sandbox *sandbox,
                       const json_t *risks, enum tolerance tolerance)
{
    struct error why;

    return states_refuse(supervisor, &sandbox->record.spec, risks, tolerance, &why) < 0
               ? json_text(why.message)
               : json_null();
}

json_t *audit_sandbox(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    LOCKED(&sandbox->busy);
    json_t *risks = freeze_and_scan(supervisor, sandbox, err);

    if (!risks)
        return NULL;

    json_t *usual = refusal(supervisor, sandbox, risks, TOLERATE_USUAL);
    return json_pack("{s:b, s:s, s:o, s:o, s:o}", "ok", json_is_null(usual), "sandbox",
                     sandbox->record.id, "refusal", usual, "strict_refusal",
                     refusal(supervisor, sandbox, risks, TOLERATE_STRICT), "processes", risks);
}
