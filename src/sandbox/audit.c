#include "sandbox/audit.h"

#include "base/parallel.h"
#include "base/text.h"
#include "sandbox/boot.h"
#include "sandbox/command.h"
#include "sandbox/lifecycle.h"
#include "sandbox/reseal.h"
#include "sandbox/snapshots.h"

#define PYTHON_PROBE                                               \
    "import os, random, ssl\n"                                     \
    "print('python-random', random.getrandbits(128), sep='\\t')\n" \
    "print('python-urandom', os.urandom(16).hex(), sep='\\t')\n"   \
    "print('python-ssl', ssl.RAND_bytes(16).hex(), sep='\\t')\n"

#define AUDIT_MEMORY_BYTES (512 * MIB)

enum { STEP_TIMEOUT_MS = 120 * 1000, MAX_ROUNDS = 4 };

static const struct source {
    const char *key; /* as the probes print it */
    const char *name;
    bool needs_python;
} sources[] = {
    { "getrandom", "getrandom", false },
    { "urandom", "/dev/urandom", false },
    { "uuid", "kernel UUID", false },
    { "aslr", "ASLR of a new process", false },
    { "boot_id", "boot_id", false },
    { "machine-id", "machine-id", false },
    { "hostname", "hostname", false },
    { "ssh", "SSH host key", false },
    { "token", "access token", false },
    { "python-random", "new Python: random", true },
    { "python-urandom", "new Python: os.urandom", true },
    { "python-ssl", "new Python: ssl.RAND_bytes", true },
};

/* What one guest read from each source. */
struct sample {
    char *values[COUNT_OF(sources)];
    bool failed;
    struct error failure;
};

struct round {
    struct host *host;
    struct sandbox *parent;
    int count;
    int hangup_fd;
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
        for (size_t source = 0; source < COUNT_OF(sources); source++)
            g_free(round->samples[i].values[source]);
    g_clear_pointer(&round->samples, g_free);
    for (guint i = 0; round->fork.children && i < round->fork.children->len; i++)
        lifecycle_remove(round->host, round->fork.children->pdata[i], "its audit is over");
    fork_result_clear(&round->fork);
}

static void record(struct sample *sample, const char *key, const char *value)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (strcmp(key, sources[i].key) == 0 && !sample->values[i])
            sample->values[i] = g_strdup(value);
}

static int run_probe(struct link *link, const char *const *argv, uint32_t flags, int hangup_fd,
                     struct sample *sample)
{
    const struct command_spec spec = { .argv = argv, .flags = flags };
    AUTO(command_clear) struct command command = { 0 };
    g_autoptr(GString) output = g_string_new(NULL);
    struct wait wait = wait_for_ms(STEP_TIMEOUT_MS);

    wait.hangup_fd = hangup_fd;
    if (command_start(link, &spec, &command, &sample->failure) < 0)
        return sample->failure.kind == ERROR_NO_PROGRAM ? 0 : -1;
    if (command_collect(&command, wait, output, NULL, &sample->failure) < 0)
        return -1;

    g_auto(GStrv) lines = g_strsplit(output->str, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, "\t", 2);
        if (g_strv_length(fields) == 2)
            record(sample, fields[0], fields[1]);
    }
    return 0;
}

/* The token is recorded first, so that nothing a guest prints can stand in for it. */
static void take_sample(struct link *link, const char *token, int hangup_fd, struct sample *sample)
{
    static const char *const native[] = { "probe", NULL };
    static const char *const python[] = { "python3", "-c", PYTHON_PROBE, NULL };

    record(sample, "token", token);
    sample->failed = run_probe(link, native, START_HELPER, hangup_fd, sample) < 0 ||
                     run_probe(link, python, 0, hangup_fd, sample) < 0;
}

static void sample_sandbox(struct sandbox *sandbox, int hangup_fd, struct sample *sample)
{
    AUTO(link_unrefp) struct link *link = sandbox_link(sandbox, &sample->failure);
    g_autofree char *token = sandbox_token(sandbox);

    sample->failed = true;
    if (link)
        take_sample(link, token, hangup_fd, sample);
}

/*
 * The only place where a workload is thawed without a reseal. A control is a plain restore of the
 * capture, generation id included. It is no sandbox: it has no id and no token, no client can
 * reach it, and it is destroyed before this returns.
 */
static void sample_control(const struct round *round, struct sample *sample)
{
    struct capture *capture = round->fork.capture;
    struct error *err = &sample->failure;
    AUTO(closep) int image = boot_open_image(round->host->store, &round->parent->profile, err);
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };
    struct wait wait = wait_for_ms(STEP_TIMEOUT_MS);
    bool frozen;

    sample->failed = true;
    if (image < 0 || scratch_create(&folder, round->host->home->scratch, err) < 0)
        return;

    const struct vm_site site = { .dir = folder.fd, .image = image, .alarm = -1 };
    if (vm_restore(&vm, capture, &site, capture->generation, err) < 0 ||
        link_hello(vm.link, LINK_RESTORED, wait, &frozen, err) < 0 ||
        link_call(vm.link, OP_THAW, NULL, wait, NULL, err) < 0)
        return;
    link_open_gate(vm.link);
    take_sample(vm.link, "", round->hangup_fd, sample);
}

static void sample_one(int index, void *data)
{
    const struct round *round = data;
    struct sample *sample = &round->samples[index];

    if (index < round->count)
        sample_sandbox(round->fork.children->pdata[index], round->hangup_fd, sample);
    else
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

static int run_round(struct round *round, struct error *err)
{
    const struct fork_request request = { .count = round->count,
                                          .bound = true,
                                          .hangup_fd = round->hangup_fd };

    round->samples = g_new0(struct sample, 2 * (size_t)round->count + 2);
    sample_sandbox(round->parent, round->hangup_fd, &parent_samples(round)[0]);
    if (first_failure(round, err) < 0 ||
        lifecycle_fork(round->host, round->parent, &request, &round->fork, err) < 0)
        return -1;
    sample_sandbox(round->parent, round->hangup_fd, &parent_samples(round)[1]);
    /* One for each CPU: the longer a control runs, the likelier its kernel reseeds by itself. */
    parallel_for(2 * round->count, (int)g_get_num_processors(), sample_one, round);
    return first_failure(round, err);
}

/* How many different values `samples` hold that none of `others` holds. */
static int count_distinct(const struct sample *samples, int count, const struct sample *others,
                          int other_count, size_t source)
{
    g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal);

    for (int i = 0; i < count; i++)
        if (samples[i].values[source])
            g_hash_table_add(values, samples[i].values[source]);
    for (int i = 0; i < other_count; i++)
        if (others[i].values[source])
            g_hash_table_remove(values, others[i].values[source]);
    return (int)g_hash_table_size(values);
}

/* Sets `*conclusive` unless some controls failed to repeat. OpenSSL's often differ by its own
 * doing. */
static json_t *tabulate(const struct round *round, bool *conclusive)
{
    const struct sample *parent = parent_samples(round);
    json_t *rows = json_array();
    bool ok = true;

    *conclusive = true;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        int distinct = count_distinct(round->samples, round->count, parent, 2, i);
        int control = count_distinct(round->samples + round->count, round->count, NULL, 0, i);
        const char *note = NULL;

        if (sources[i].needs_python && !parent->values[i])
            continue;
        if (distinct < round->count)
            note = "REPEATS among the children and their parent";
        else if (control == round->count)
            note = "the controls did not repeat, so this row shows nothing";
        else if (strcmp(sources[i].key, "token") == 0)
            note = "controls are issued none";
        ok = ok && distinct == round->count;
        *conclusive =
            *conclusive && (control < round->count || strcmp(sources[i].key, "python-ssl") == 0);
        json_array_append_new(rows, json_pack("{s:s, s:b, s:i, s:i, s:s?}", "source",
                                              sources[i].name, "promised", true, "distinct",
                                              distinct, "control_distinct", control, "note", note));
    }
    return json_pack("{s:b, s:i, s:s, s:o}", "ok", ok, "children", round->count, "accel",
                     accel_name(round->parent->profile.machine.accel), "rows", rows);
}

/* An image without an SSH server has no host key, and there would be nothing to renew. */
static int plant_ssh_key(struct sandbox *parent, struct error *err)
{
    struct wait wait = wait_for_ms(STEP_TIMEOUT_MS);
    AUTO(link_unrefp) struct link *link = sandbox_link(parent, err);

    return link ? reseal_ssh_key(link, "ed25519", parent->id, wait, err) : -1;
}

/*
 * A young kernel reseeds by itself every few seconds, and less often as it ages. If that falls
 * within a round, the controls differ by chance and the round proves nothing, so another is run.
 * A round in which children repeat is never run again.
 */
static json_t *run_rounds(struct host *host, struct sandbox *parent, int count,
                          const struct progress *progress, struct error *err)
{
    for (int number = 1;; number++) {
        AUTO(round_clear)
        struct round round = {
            .host = host, .parent = parent, .count = count, .hangup_fd = progress->hangup_fd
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

json_t *audit_run(struct host *host, const struct profile_request *request, int count,
                  const struct progress *progress, struct error *err)
{
    /* One vCPU, because each has a generator of its own and controls would differ by chance. */
    struct create_request create = { .profile = *request, .bound = true, .unpooled = true };
    AUTO_JSON *notes = json_array();
    struct create_result result = { .origin.notes = notes };

    AUTO_JSON *snapshot = snapshots_describe(host, request->from, err);
    if (!json_get_flag(snapshot, "memory")) {
        create.profile.cpus = 1;
        create.profile.memory_bytes = AUDIT_MEMORY_BYTES;
    }
    progress_report(progress, "starting a parent from %s", request->from);
    AUTO(sandbox_unrefp) struct sandbox *parent = lifecycle_create(host, &create, &result, err);
    if (!parent)
        return NULL;

    json_t *report =
        plant_ssh_key(parent, err) < 0 ? NULL : run_rounds(host, parent, count, progress, err);
    lifecycle_remove(host, parent, "its audit is over");
    return report;
}
