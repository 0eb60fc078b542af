#include "template/build_sandbox.h"

#include "agent/shell.h"
#include "sandbox/checkpoint.h"
#include "sandbox/lifecycle.h"

static json_t *network_for_builds(const struct config *config)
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

int build_sandbox_open(struct build_sandbox *build_sandbox, const struct spec_request *from,
                       const char *build_id, struct error *err)
{
    AUTO_JSON *network = network_for_builds(build_sandbox->supervisor->config);
    AUTO_JSON *labels = json_pack("{s:s}", "ramet.build", build_id);
    AUTO_JSON *notes = json_array();
    /* Bound, so that no later daemon adopts it. */
    struct create_request request = {
        .spec = *from, .network = network, .ephemeral = true, .unpooled = true
    };
    struct create_result result = { .origin.notes = notes };

    request.spec.labels = labels;
    progress_report(build_sandbox->progress, "starting a sandbox");
    build_sandbox->sandbox = lifecycle_create(build_sandbox->supervisor, &request, &result, err);
    build_sandbox->agent =
        build_sandbox->sandbox ? sandbox_agent(build_sandbox->sandbox, err) : NULL;
    if (!build_sandbox->agent)
        return -1;

    const struct spec *spec = &build_sandbox->sandbox->record.spec;
    build_sandbox->cwd = g_strdup(spec->cwd);
    build_sandbox->env = json_copy(spec->env);
    return build_sandbox_set_user(build_sandbox, spec->user ? spec->user : TEMPLATE_USER, err);
}

void build_sandbox_close(struct build_sandbox *build_sandbox)
{
    if (build_sandbox->sandbox)
        lifecycle_remove(build_sandbox->supervisor, build_sandbox->sandbox, "its build has ended");
    g_clear_pointer(&build_sandbox->agent, agent_conn_unref);
    g_clear_pointer(&build_sandbox->sandbox, sandbox_unref);
    g_free(build_sandbox->user);
    g_free(build_sandbox->home);
    g_free(build_sandbox->cwd);
    json_decref(build_sandbox->env);
    *build_sandbox = (struct build_sandbox){ .supervisor = build_sandbox->supervisor,
                                             .progress = build_sandbox->progress };
}

struct manifest *build_sandbox_save(struct build_sandbox *build_sandbox, bool with_memory,
                                    enum tolerance tolerance, uint64_t *added, struct error *err)
{
    struct manifest *manifest = checkpoint_save(build_sandbox->supervisor, build_sandbox->sandbox,
                                                with_memory, tolerance, added, err);

    if (!manifest)
        return NULL;

    AUTO_JSON *spec = spec_impersonal(&build_sandbox->sandbox->record.spec);
    json_object_update_new(
        spec, json_pack("{s:o, s:o, s:o}", "user", json_text(build_sandbox->user), "cwd",
                        json_text(build_sandbox->cwd), "env", json_copy(build_sandbox->env)));
    manifest_set_spec(manifest, spec);
    return manifest;
}

struct wait build_sandbox_wait(const struct build_sandbox *build_sandbox, int64_t timeout_ms)
{
    struct wait wait = wait_for_ms(timeout_ms);

    wait.hangup_fd = build_sandbox->progress->hangup_fd;
    return wait;
}

int build_sandbox_start_helper(struct build_sandbox *build_sandbox, const char *const *argv,
                               const char *user, struct command *helper, struct error *err)
{
    const struct command_spec spec = {
        .argv = argv,
        .user = user,
        .flags = START_HELPER | START_STDIN,
        .timeout_ms = build_sandbox->supervisor->config->build_step_timeout_ms
    };

    return command_start(build_sandbox->agent, &spec, helper, err);
}

int build_sandbox_end_helper(const struct build_sandbox *build_sandbox, struct command *helper,
                             GString *out, struct error *err)
{
    g_autoptr(GString) errors = g_string_new(NULL);
    int status = command_collect(
        helper,
        build_sandbox_wait(build_sandbox, build_sandbox->supervisor->config->build_step_timeout_ms),
        out, errors, err);

    return status < 0 ? -1 : command_helper_result(status, errors, err);
}

int build_sandbox_set_user(struct build_sandbox *build_sandbox, const char *user, struct error *err)
{
    AUTO(command_clear) struct command helper = { 0 };
    g_autoptr(GString) home = g_string_new(NULL);

    if (build_sandbox_start_helper(build_sandbox, (const char *[]){ "user", user, NULL }, NULL,
                                   &helper, err) < 0 ||
        build_sandbox_end_helper(build_sandbox, &helper, home, err) < 0)
        return -1;
    g_free(build_sandbox->user);
    g_free(build_sandbox->home);
    build_sandbox->user = g_strdup(user);
    build_sandbox->home = g_canonicalize_filename(home->str, "/");
    return 0;
}

int build_sandbox_start_script(struct build_sandbox *build_sandbox, const struct script *script,
                               struct command *out, struct error *err)
{
    g_autoptr(GPtrArray) environment = g_ptr_array_new_with_free_func(g_free);
    const char *cwd = script->cwd ? script->cwd : build_sandbox->cwd;

    spec_add_environment(build_sandbox->env, environment);
    g_ptr_array_add(environment, NULL);

    const struct command_spec spec = {
        .argv = (const char *[]){ "/bin/bash", "-l", "-c", script->text, NULL },
        .environment = (const char *const *)environment->pdata,
        .user = script->user ? script->user : build_sandbox->user,
        .cwd = cwd            ? cwd
               : script->user ? "~"
                              : build_sandbox->home,
        .timeout_ms = script->timeout_ms,
    };
    return shell_start(build_sandbox->agent, &spec, out, err);
}
