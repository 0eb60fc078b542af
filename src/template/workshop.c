#include "template/workshop.h"

#include "sandbox/lifecycle.h"
#include "sandbox/shell.h"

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

int workshop_open(struct workshop *workshop, const struct profile_request *from,
                  const char *build_id, struct error *err)
{
    AUTO_JSON *network = network_for_builds(&workshop->host->config);
    AUTO_JSON *labels = json_pack("{s:s}", "ramet.build", build_id);
    AUTO_JSON *notes = json_array();
    /* Bound, so that no later daemon adopts it. */
    struct create_request request = {
        .profile = *from, .network = network, .bound = true, .unpooled = true
    };
    struct create_result result = { .origin.notes = notes };

    request.profile.labels = labels;
    progress_report(workshop->progress, "starting a sandbox");
    workshop->sandbox = lifecycle_create(workshop->host, &request, &result, err);
    workshop->link = workshop->sandbox ? sandbox_link(workshop->sandbox, err) : NULL;
    if (!workshop->link)
        return -1;

    const struct profile *profile = &workshop->sandbox->profile;
    workshop->cwd = g_strdup(profile->cwd);
    workshop->env = json_copy(profile->env);
    return workshop_set_user(workshop, profile->user ? profile->user : TEMPLATE_USER, err);
}

void workshop_close(struct workshop *workshop)
{
    if (workshop->sandbox)
        lifecycle_remove(workshop->host, workshop->sandbox, "its build has ended");
    g_clear_pointer(&workshop->link, link_unref);
    g_clear_pointer(&workshop->sandbox, sandbox_unref);
    g_free(workshop->user);
    g_free(workshop->home);
    g_free(workshop->cwd);
    json_decref(workshop->env);
    *workshop = (struct workshop){ .host = workshop->host, .progress = workshop->progress };
}

json_t *workshop_save(struct workshop *workshop, bool with_memory, enum tolerance tolerance,
                      uint64_t *added, struct error *err)
{
    json_t *manifest =
        lifecycle_save(workshop->host, workshop->sandbox, with_memory, tolerance, added, err);

    if (!manifest)
        return NULL;

    json_t *profile = profile_impersonal(&workshop->sandbox->profile);
    json_object_update_new(profile,
                           json_pack("{s:o, s:o, s:o}", "user", json_text(workshop->user), "cwd",
                                     json_text(workshop->cwd), "env", json_copy(workshop->env)));
    json_object_set_new(manifest, "profile", profile);
    return manifest;
}

struct wait workshop_wait(const struct workshop *workshop, int64_t timeout_ms)
{
    struct wait wait = wait_for_ms(timeout_ms);

    wait.hangup_fd = workshop->progress->hangup_fd;
    return wait;
}

int workshop_start_helper(struct workshop *workshop, const char *const *argv, const char *user,
                          struct command *helper, struct error *err)
{
    const struct command_spec spec = { .argv = argv,
                                       .user = user,
                                       .flags = START_HELPER | START_STDIN,
                                       .timeout_ms = workshop->host->config.build_step_timeout_ms };

    return command_start(workshop->link, &spec, helper, err);
}

int workshop_end_helper(const struct workshop *workshop, struct command *helper, GString *out,
                        struct error *err)
{
    g_autoptr(GString) errors = g_string_new(NULL);
    int status = command_collect(
        helper, workshop_wait(workshop, workshop->host->config.build_step_timeout_ms), out, errors,
        err);

    return status < 0 ? -1 : command_helper_result(status, errors, err);
}

int workshop_set_user(struct workshop *workshop, const char *user, struct error *err)
{
    AUTO(command_clear) struct command helper = { 0 };
    g_autoptr(GString) home = g_string_new(NULL);

    if (workshop_start_helper(workshop, (const char *[]){ "user", user, NULL }, NULL, &helper,
                              err) < 0 ||
        workshop_end_helper(workshop, &helper, home, err) < 0)
        return -1;
    g_free(workshop->user);
    g_free(workshop->home);
    workshop->user = g_strdup(user);
    workshop->home = g_canonicalize_filename(home->str, "/");
    return 0;
}

int workshop_start_script(struct workshop *workshop, const struct script *script,
                          struct command *out, struct error *err)
{
    g_autoptr(GPtrArray) environment = g_ptr_array_new_with_free_func(g_free);
    const char *cwd = script->cwd ? script->cwd : workshop->cwd;

    profile_add_environment(workshop->env, environment);
    g_ptr_array_add(environment, NULL);

    const struct command_spec spec = {
        .argv = (const char *[]){ "/bin/bash", "-l", "-c", script->text, NULL },
        .environment = (const char *const *)environment->pdata,
        .user = script->user ? script->user : workshop->user,
        .cwd = cwd            ? cwd
               : script->user ? "~"
                              : workshop->home,
        .timeout_ms = script->timeout_ms,
    };
    return shell_start(workshop->link, &spec, out, err);
}
