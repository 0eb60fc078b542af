#include "template/build_sandbox.h"

#include "agent/shell.h"
#include "base/text.h"
#include "net/inherit.h"
#include "sandbox/checkpoint.h"
#include "sandbox/lifecycle.h"

#include <sys/wait.h>

enum { LINE_MAX_BYTES = 2000, LAST_LINES = 5, ROOM_POLL_MS = 500 };

static json_t *configured_network(const struct config *config)
{
    g_auto(GStrv) rules =
        g_strsplit_set(config->build_allow ? config->build_allow : "", ", \t", -1);
    json_t *allow = json_array();

    for (char **rule = rules; *rule; rule++)
        if (**rule)
            json_array_append_new(allow, json_text(*rule));
    return json_pack("{s:s, s:o, s:[], s:[], s:b}", "mode",
                     config->build_public ? "public" : "none", "allow", allow, "deny", "brokers",
                     "public_traffic", false);
}

/* Settings other than the default are a policy for builds, which overrules that of a snapshot. */
static json_t *network_for_build(const struct config *config, json_t *of_base, json_t *notes,
                                 struct error *err)
{
    AUTO_JSON *configured = configured_network(config);
    bool is_default =
        config->build_public && json_array_size(json_object_get(configured, "allow")) == 0;

    return inherit_network(configured, is_default ? INHERIT_RULES : 0, of_base, notes, err);
}

/* At the host's capacity, waits for other sandboxes to end. */
static struct sandbox *create_when_room(const struct build_sandbox *sandbox,
                                        const struct create_request *request,
                                        struct create_result *result, struct error *err)
{
    struct supervisor *supervisor = sandbox->supervisor;
    int64_t until_ms = clock_monotonic_ms() + supervisor->config->build_step_timeout_ms;

    for (bool first = true;; first = false) {
        struct sandbox *instance = lifecycle_create(supervisor, request, result, err);

        if (instance || err->kind != ERROR_LIMIT || clock_monotonic_ms() >= until_ms ||
            !sandbox_table_will_free_room(supervisor->sandboxes))
            return instance;
        if (first)
            progress_report(sandbox->progress, "waiting for room: %s", err->message);
        if (wait_poll(build_sandbox_wait(sandbox, ROOM_POLL_MS), NULL, 0, err) < 0 &&
            err->kind != ERROR_TIMEOUT)
            return NULL;
    }
}

int build_sandbox_open(struct build_sandbox *sandbox, const struct spec_request *from,
                       json_t *base_network, const char *build_id, struct error *err)
{
    AUTO_JSON *labels = json_pack("{s:s}", "ramet.build", build_id);
    AUTO_JSON *notes = json_array();
    AUTO_JSON *network = network_for_build(sandbox->supervisor->config, base_network, notes, err);
    /* The sandbox is ephemeral, so that no later daemon adopts it. */
    struct create_request request = { .tenant = sandbox->tenant,
                                      .spec = *from,
                                      .network = network,
                                      .ephemeral = true,
                                      .unpooled = true,
                                      .progress = sandbox->progress };
    struct create_result result = { .origin.notes = notes };

    if (!network)
        return -1;
    for (size_t i = 0; i < json_array_size(notes); i++)
        progress_report(sandbox->progress, "%s", json_string_value(json_array_get(notes, i)));
    request.spec.labels = labels;
    request.spec.rates = sandbox->supervisor->config->rates;
    progress_report(sandbox->progress, "starting a sandbox");
    sandbox->instance = create_when_room(sandbox, &request, &result, err);
    return sandbox->instance ? build_sandbox_attach(sandbox, sandbox->instance, err) : -1;
}

int build_sandbox_attach(struct build_sandbox *sandbox, struct sandbox *instance, struct error *err)
{
    const struct spec *spec = &instance->record.spec;

    if (!(sandbox->agent = sandbox_agent(instance, err)))
        return -1;
    sandbox->cwd = g_strdup(spec->cwd);
    sandbox->env = json_copy(spec->env);
    return build_sandbox_set_user(sandbox, spec->user ? spec->user : TEMPLATE_USER, err);
}

void build_sandbox_close(struct build_sandbox *sandbox)
{
    if (sandbox->instance)
        lifecycle_remove(sandbox->supervisor, sandbox->instance, "its build has ended");
    g_clear_pointer(&sandbox->agent, agent_conn_unref);
    g_clear_pointer(&sandbox->instance, sandbox_unref);
    g_free(sandbox->user);
    g_free(sandbox->home);
    g_free(sandbox->cwd);
    json_decref(sandbox->env);
    *sandbox = (struct build_sandbox){ .supervisor = sandbox->supervisor,
                                       .tenant = sandbox->tenant,
                                       .progress = sandbox->progress };
}

int build_sandbox_ask_init(const struct build_sandbox *sandbox, struct init_state *out,
                           struct error *err)
{
    int64_t limit_ms = sandbox->supervisor->config->build_step_timeout_ms;

    return init_call(sandbox->agent, false, build_sandbox_wait(sandbox, limit_ms), out, err);
}

struct manifest *build_sandbox_save(struct build_sandbox *sandbox, bool with_memory,
                                    enum tolerance tolerance, uint64_t *added, struct error *err)
{
    struct init_state init;

    if (build_sandbox_ask_init(sandbox, &init, err) < 0)
        return NULL;

    struct manifest *manifest =
        checkpoint_save(sandbox->supervisor, sandbox->instance, with_memory, tolerance, added, err);

    if (!manifest)
        return NULL;

    AUTO_JSON *spec = spec_impersonal(&sandbox->instance->record.spec);
    json_object_update_new(spec,
                           json_pack("{s:o, s:o, s:o, s:i}", "user", json_text(sandbox->user),
                                     "cwd", json_text(sandbox->cwd), "env", json_copy(sandbox->env),
                                     "init", init.started ? INIT_REQUIRED : INIT_NONE));
    json_object_set_new(spec, "personal_cwd", json_boolean(sandbox->personal_cwd));
    manifest_set_spec(manifest, spec);
    return manifest;
}

struct wait build_sandbox_wait(const struct build_sandbox *sandbox, int64_t timeout_ms)
{
    struct wait wait = wait_for_ms(timeout_ms);

    wait.hangup_fd = sandbox->progress->hangup_fd;
    return wait;
}

int build_sandbox_start_helper(struct build_sandbox *sandbox, const char *const *argv,
                               const char *user, struct command *helper, struct error *err)
{
    const struct command_spec spec = { .argv = argv,
                                       .user = user,
                                       .flags = START_HELPER | START_STDIN,
                                       .timeout_ms =
                                           sandbox->supervisor->config->build_step_timeout_ms };

    return command_start(sandbox->agent, &spec, helper, err);
}

int build_sandbox_end_helper(const struct build_sandbox *sandbox, struct command *helper,
                             GString *out, struct error *err)
{
    g_autoptr(GString) errors = g_string_new(NULL);
    int status = command_collect(
        helper, build_sandbox_wait(sandbox, sandbox->supervisor->config->build_step_timeout_ms),
        out, errors, err);

    return status < 0 ? -1 : command_helper_result(status, errors, err);
}

int build_sandbox_set_user(struct build_sandbox *sandbox, const char *user, struct error *err)
{
    AUTO(command_clear) struct command helper = { 0 };
    g_autoptr(GString) home = g_string_new(NULL);

    if (build_sandbox_start_helper(sandbox, (const char *[]){ "user", user, NULL }, NULL, &helper,
                                   err) < 0 ||
        build_sandbox_end_helper(sandbox, &helper, home, err) < 0)
        return -1;
    g_free(sandbox->user);
    g_free(sandbox->home);
    sandbox->user = g_strdup(user);
    sandbox->home = g_canonicalize_filename(home->str, "/");
    return 0;
}

int build_sandbox_start_script(struct build_sandbox *sandbox, const struct script *script,
                               struct command *out, struct error *err)
{
    g_autoptr(GPtrArray) environment = g_ptr_array_new_with_free_func(g_free);
    const char *cwd = script->cwd ? script->cwd : sandbox->cwd;

    spec_add_environment(sandbox->env, environment);
    g_ptr_array_add(environment, NULL);

    const struct command_spec spec = {
        .argv = (const char *[]){ "/bin/bash", "-l", "-c", script->text, NULL },
        .environment = (const char *const *)environment->pdata,
        .user = script->user ? script->user : sandbox->user,
        .cwd = cwd            ? cwd
               : script->user ? "~"
                              : sandbox->home,
        .timeout_ms = script->timeout_ms,
    };
    return shell_start(sandbox->agent, &spec, out, err);
}

static void end_line(struct build_log *log, GString *line)
{
    if (line->len == 0)
        return;

    char *text = text_printable(line->str, (gssize)line->len);
    if (log->progress)
        progress_report(log->progress, "%s", text);
    g_queue_push_tail(&log->last, text);
    if (log->last.length > LAST_LINES)
        g_free(g_queue_pop_head(&log->last));
    g_string_truncate(line, 0);
}

int build_log_read(struct build_log *log, uint32_t flags, struct wait wait, struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };

    if (command_read(&log->command, flags, wait, &output, err) < 0)
        return -1;
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        const struct command_chunk *chunk = &output.chunks[stream];
        GString *line = log->partial[stream] ? log->partial[stream]
                                             : (log->partial[stream] = g_string_new(NULL));

        for (size_t i = 0; i < chunk->size; i++) {
            char byte = (char)chunk->data[i];

            if (byte == '\n' || byte == '\r')
                end_line(log, line);
            else if (line->len < LINE_MAX_BYTES)
                g_string_append_c(line, byte);
        }
        if (output.end)
            end_line(log, line);
    }
    log->end = output.end;
    log->status = output.status;
    return 0;
}

/* The limits are checked here too, since a read never waits on a guest that always has output. */
int build_log_read_all(struct build_log *log, struct wait wait, struct error *err)
{
    while (!log->end) {
        if (wait_hung_up(wait.hangup_fd))
            return error_set(err, ERROR_CANCELLED, "it was given up");
        if (clock_monotonic_ms() >= wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "its time ran out");
        if (build_log_read(log, 0, wait, err) < 0)
            return -1;
    }
    return 0;
}

int build_log_result(const struct build_log *log, struct error *err)
{
    g_autoptr(GString) said = g_string_new(NULL);
    int status = log->status;

    if (!log->end || status == 0)
        return 0;
    for (const GList *line = log->last.head; line; line = line->next)
        g_string_append_printf(said, "%s%.300s", said->len ? "\n" : ":\n",
                               (const char *)line->data);
    if (log->end & END_OOM_KILLED)
        return error_set(err, ERROR_CANNOT_RUN, "it ran out of memory%s", said->str);
    return error_set(err, ERROR_CANNOT_RUN,
                     WIFEXITED(status) ? "it exited with status %d%s"
                                       : "it was killed by signal %d%s",
                     WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), said->str);
}

void build_log_clear(struct build_log *log)
{
    command_clear(&log->command);
    g_queue_clear_full(&log->last, g_free);
    for (int stream = 0; stream < STREAM_COUNT; stream++)
        if (log->partial[stream])
            g_string_free(log->partial[stream], TRUE);
}
