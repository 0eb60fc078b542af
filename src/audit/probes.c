#include "audit/probes.h"

#include "agent/command.h"

#define RESIDENTS_DIR RUNTIME_DIR "/audit"
#define RESIDENT_END "end\n"
#define PYTHON_RESIDENT RESIDENTS_DIR "/probe.py"

/* The launcher drops the image's PATH, so Python is looked up before it. */
#define PYTHON_UNDER(launcher, groups) \
    "python=$(command -v python3) && exec " launcher " \"$python\" " PYTHON_RESIDENT " " groups

#define PYTHON_PROBE                                               \
    "import os, random, ssl\n"                                     \
    "print('python-random', random.getrandbits(128), sep='\\t')\n" \
    "print('python-urandom', os.urandom(16).hex(), sep='\\t')\n"   \
    "print('python-ssl', ssl.RAND_bytes(16).hex(), sep='\\t')\n"

enum { ANSWER_MAX_BYTES = 16 * 1024 };

const struct source probe_sources[] = {
    { "getrandom", "getrandom", SOURCE_SYSTEM },
    { "urandom", "/dev/urandom", SOURCE_SYSTEM },
    { "uuid", "kernel UUID", SOURCE_SYSTEM },
    { "aslr", "ASLR of a new process", SOURCE_SYSTEM },
    { "boot_id", "boot_id", SOURCE_SYSTEM },
    { "machine-id", "machine-id", SOURCE_SYSTEM },
    { "hostname", "hostname", SOURCE_SYSTEM },
    { "ssh", "SSH host key", SOURCE_SYSTEM },
    { "token", "access token", SOURCE_SYSTEM },
    { "python-random", "new Python: random", SOURCE_NEW },
    { "python-urandom", "new Python: os.urandom", SOURCE_NEW },
    { "python-ssl", "new Python: ssl.RAND_bytes", SOURCE_NEW },
    { "running-random", "running Python: random", SOURCE_HOOKED },
    { "running-instance", "running Python: Random()", SOURCE_HOOKED },
    { "running-tempfile", "running Python: tempfile names", SOURCE_HOOKED },
    { "running-openssl", "running OpenSSL: RAND_bytes", SOURCE_HOOKED },
    { "sudo:running-random", "running Python under sudo: random", SOURCE_HOOKED },
    { "sudo:running-openssl", "running OpenSSL under sudo: RAND_bytes", SOURCE_HOOKED },
    { "bare:running-random", "running Python under env -i: random", SOURCE_HOOKED },
    { "bare:running-openssl", "running OpenSSL under env -i: RAND_bytes", SOURCE_HOOKED },
    { "isolated:running-random", "running python -I: random", SOURCE_HOOKED },
    { "path:running-random", "running Python with PYTHONPATH: random", SOURCE_HOOKED },
    { "cryptography", "running cryptography: X25519 key", SOURCE_HOOKED },
    { "sudo:cryptography", "running cryptography under sudo: X25519 key", SOURCE_HOOKED },
    { "gnutls", "running GnuTLS: gnutls_rnd", SOURCE_HOOKED },
    { "libgcrypt", "running libgcrypt: gcry_create_nonce", SOURCE_HOOKED },
    { "nss", "running NSS: PK11_GenerateRandom", SOURCE_HOOKED },
    { "sqlite", "running SQLite: random()", SOURCE_HOOKED },
    { "numpy-global", "running NumPy: global generator", SOURCE_HOOKED },
    { "numpy-generator", "running NumPy: default_rng()", SOURCE_HOOKED },
    { "torch", "running PyTorch: rand", SOURCE_HOOKED },
    { "node-math", "running Node: Math.random", SOURCE_HOOKED },
    { "node-uuid", "running Node: randomUUID", SOURCE_HOOKED },
    { "node-uuid7", "running Node: randomUUIDv7", SOURCE_HOOKED },
    { "node-int", "running Node: randomInt", SOURCE_HOOKED },
    { "node-bytes", "running Node: randomBytes", SOURCE_HOOKED },
    { "node-web", "running Node: Web Crypto", SOURCE_HOOKED },
    { "java-secure", "running Java: SecureRandom", SOURCE_HOOKED },
    { "egd:java-secure", "running Java with egd: SecureRandom", SOURCE_HOOKED },
    { "bash-random", "running bash: $RANDOM", SOURCE_HOOKED },
    { "perl-rand", "running Perl: rand", SOURCE_SHARED },
    { "ruby-rand", "running Ruby: rand", SOURCE_SHARED },
    { "running-hash", "hash seed of a running Python", SOURCE_SHARED },
    { "running-aslr", "ASLR of a running process", SOURCE_SHARED },
    { 0 },
};

/* Nodes of a cluster identify these probes by their index, so add a new probe at the end. */
static const struct resident {
    const char *prefix; /* tells apart the keys of one probe started in different ways */
    const char *argv[8];
} resident_probes[RESIDENT_COUNT] = {
    { "", { "python3", PYTHON_RESIDENT } },
    { "", { "node", RESIDENTS_DIR "/probe.cjs" } },
    { "", { "java", "-Xint", "-cp", (RESIDENTS_DIR), "Probe" } },
    { "", { "bash", RESIDENTS_DIR "/probe.sh" } },
    { "", { "perl", RESIDENTS_DIR "/probe.pl" } },
    { "", { "ruby", "--disable-gems", RESIDENTS_DIR "/probe.rb" } },
    { "sudo:", { "sh", "-c", PYTHON_UNDER("sudo -n", "random openssl cryptography") } },
    { "bare:", { "sh", "-c", PYTHON_UNDER("env -i", "random openssl") } },
    { "isolated:", { "python3", "-I", PYTHON_RESIDENT, "random" } },
    { "path:", { "env", "PYTHONPATH=/nonexistent", "python3", (PYTHON_RESIDENT), "random" } },
    { "egd:",
      { "java", "-Djava.security.egd=file:/dev/./urandom", "-cp", (RESIDENTS_DIR), "Probe" } },
};

/* Adds a probe's "key<TAB>value" lines to `values`. The first value of a key is kept. */
static void record_lines(const char *output, const char *prefix, json_t *values)
{
    g_auto(GStrv) lines = g_strsplit(output, "\n", -1);

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, "\t", 2);
        g_autofree char *key = g_strconcat(prefix, fields[0], NULL);

        if (g_strv_length(fields) == 2 && !json_object_get(values, key))
            json_object_set_new(values, key, json_text(fields[1]));
    }
}

static int run_probe(struct agent_conn *agent, const char *const *argv, uint32_t flags,
                     struct wait wait, struct sample *sample)
{
    const struct command_spec launch = { .argv = argv, .flags = flags };
    AUTO(command_clear) struct command command = { 0 };
    g_autoptr(GString) output = g_string_new(NULL);

    if (command_start(agent, &launch, &command, &sample->failure) < 0)
        return sample->failure.kind == ERROR_NO_PROGRAM ? 0 : -1;
    if (command_collect(&command, wait, output, NULL, &sample->failure) < 0)
        return -1;
    record_lines(output->str, "", sample->values);
    return 0;
}

/* Asks a resident probe for new values. A probe that has ended adds none, which is no failure. */
static int ask_resident(struct agent_conn *agent, uint32_t pid, const char *prefix,
                        struct wait wait, json_t *values, struct error *err)
{
    AUTO(command_clear) struct command command = { 0 };
    g_autoptr(GString) answer = g_string_new(NULL);

    command_attach(agent, pid, (const uint64_t[]){ OFFSET_NOW, OFFSET_NOW }, false, &command);
    for (bool asked = false; !g_str_has_suffix(answer->str, RESIDENT_END); asked = true) {
        AUTO(command_output_clear) struct command_output output = { 0 };
        const struct command_chunk *chunk = &output.chunks[STREAM_STDOUT];

        if (command_read(&command, asked ? 0 : READ_NO_WAIT, wait, &output, err) < 0 ||
            (!asked && command_write(agent, pid, "\n", 1, wait.hangup_fd, err) < 0))
            return err->kind == ERROR_CONFLICT || err->kind == ERROR_NOT_FOUND ? 0 : -1;
        if (command.ended || answer->len > ANSWER_MAX_BYTES)
            return 0;
        g_string_append_len(answer, (const char *)chunk->data, (gssize)chunk->size);
    }
    record_lines(answer->str, prefix, values);
    return 0;
}

/* Some VMMs give every restore a new generation id, on which the controls would reseed. */
static int mute_generation_id(struct agent_conn *agent, struct error *err)
{
    static const char *const argv[] = { "mute-generation-id", NULL };
    const struct command_spec launch = { .argv = argv, .flags = START_HELPER };
    AUTO(command_clear) struct command command = { 0 };

    if (command_start(agent, &launch, &command, err) < 0)
        return -1;

    g_autoptr(GString) errors = g_string_new(NULL);
    int status = command_collect(&command, wait_for_ms(PROBE_TIMEOUT_MS), NULL, errors, err);
    return status < 0 ? -1 : command_helper_result(status, errors, err);
}

int probes_start_residents(struct agent_conn *agent, const struct spec *spec, struct residents *out,
                           struct error *err)
{
    g_autoptr(GPtrArray) environment = g_ptr_array_new_with_free_func(g_free);

    if (mute_generation_id(agent, err) < 0)
        return -1;
    spec_add_environment(spec->env, environment);
    g_ptr_array_add(environment, NULL);
    for (int i = 0; i < RESIDENT_COUNT; i++) {
        const struct command_spec launch = { .argv = resident_probes[i].argv,
                                             .environment = (const char *const *)environment->pdata,
                                             .user = spec->user,
                                             .flags = START_STDIN,
                                             .detached = true };
        AUTO(command_clear) struct command command = { 0 };

        if (command_start(agent, &launch, &command, err) < 0 && err->kind != ERROR_NO_PROGRAM)
            return error_wrap(err, "start the probe for %s", launch.argv[0]);
        out->pids[i] = command.pid;
    }
    return 0;
}

/* Quick probes first: the longer a control runs, the likelier its kernel reseeds by itself. */
void probes_sample(struct agent_conn *agent, const struct residents *residents, const char *token,
                   int hangup_fd, struct sample *sample)
{
    static const char *const native[] = { "probe", NULL };
    static const char *const python[] = { "python3", "-c", PYTHON_PROBE, NULL };
    struct wait wait = wait_for_ms(PROBE_TIMEOUT_MS);

    /* The token is set first, so that nothing a guest prints can replace it. */
    sample->values = json_pack("{s:s}", "token", token);
    wait.hangup_fd = hangup_fd;
    sample->failed = run_probe(agent, native, START_HELPER, wait, sample) < 0;
    for (int i = 0; i < RESIDENT_COUNT && !sample->failed; i++)
        sample->failed =
            residents->pids[i] && ask_resident(agent, residents->pids[i], resident_probes[i].prefix,
                                               wait, sample->values, &sample->failure) < 0;
    sample->failed = sample->failed || run_probe(agent, python, 0, wait, sample) < 0;
}
