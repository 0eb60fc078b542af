#include "template/steps.h"

#include "base/text.h"
#include "template/build_log.h"
#include "template/copy.h"
#include "template/expand.h"

#include <signal.h>

enum { DESCRIPTION_MAX_BYTES = 200 };

bool step_is_kept(const json_t *step)
{
    return step_kind(step) == STEP_RUN || step_kind(step) == STEP_COPY;
}

char *step_describe(const json_t *step)
{
    g_autoptr(GString) text = g_string_new(json_get_text(step, "type"));
    size_t count = json_array_size(json_object_get(step, "args"));
    enum step_kind kind = step_kind(step);

    for (size_t i = 0; i < (kind == STEP_ENV    ? count
                            : kind == STEP_COPY ? 2
                                                : 1);
         i += kind == STEP_ENV ? 2 : 1)
        g_string_append_printf(text, " %s", step_argument(step, i));
    if (text->len > DESCRIPTION_MAX_BYTES)
        g_string_append(
            g_string_truncate(text, text_whole_characters(text->str, DESCRIPTION_MAX_BYTES)),
            "...");
    return text_printable(g_strdelimit(text->str, "\n", ' '), -1);
}

/* With what a command would find in its environment. */
static char *expand_argument(const struct build_sandbox *build_sandbox, const json_t *step,
                             size_t index, struct error *err)
{
    AUTO_JSON *variables =
        json_pack("{s:s, s:o, s:s%}", "PATH", DEFAULT_PATH, "HOME", json_text(build_sandbox->home),
                  "USER", build_sandbox->user, strcspn(build_sandbox->user, ":"));

    json_object_update(variables, build_sandbox->env);
    return expand_variables(step_argument(step, index), variables, err);
}

/* It ends with a slash if it was meant as a folder. */
static char *resolve_path(const struct build_sandbox *build_sandbox, const json_t *step,
                          size_t index, struct error *err)
{
    g_autofree char *given = expand_argument(build_sandbox, step, index, err);

    if (!given)
        return NULL;

    bool at_home = strcmp(given, "~") == 0 || g_str_has_prefix(given, "~/");
    g_autofree char *relative = g_strconcat(at_home ? "." : "", given + at_home, NULL);
    g_autofree char *path = g_canonicalize_filename(
        relative, build_sandbox->cwd && !at_home ? build_sandbox->cwd : build_sandbox->home);
    return g_strconcat(
        path,
        path[1] && g_regex_match_simple("/\\z|(^|/)\\.\\z", relative, G_REGEX_RAW, 0) ? "/" : "",
        NULL);
}

static int run_copy(struct build_sandbox *build_sandbox, const json_t *step, struct error *err)
{
    g_autofree char *destination = resolve_path(build_sandbox, step, 1, err);
    g_autofree char *owner = destination ? expand_argument(build_sandbox, step, 2, err) : NULL;
    const char *mode = step_argument(step, 3);
    const struct copy_step copy = {
        .hash = json_get_text(step, "filesHash"),
        .source = step_argument(step, 0),
        .destination = destination,
        .owner = owner && *owner ? owner : build_sandbox->user,
        .mode = *mode ? (int)strtol(mode, NULL, 8) : -1,
    };

    return owner ? copy_step_run(build_sandbox, &copy, err) : -1;
}

static int run_command(struct build_sandbox *build_sandbox, const json_t *step, struct error *err)
{
    int64_t limit_ms = build_sandbox->supervisor->config->build_step_timeout_ms;
    const struct script script = { .text = step_argument(step, 0),
                                   .user =
                                       *step_argument(step, 1) ? step_argument(step, 1) : NULL };
    AUTO(build_log_clear) struct build_log build_log = { .progress = build_sandbox->progress };
    struct error ignored;

    if (build_sandbox_start_script(build_sandbox, &script, &build_log.command, err) < 0)
        return -1;
    if (build_log_read_all(&build_log, build_sandbox_wait(build_sandbox, limit_ms), err) < 0)
        return err->kind != ERROR_TIMEOUT
                   ? -1
                   : error_set(
                         err, ERROR_TIMEOUT,
                         "it took over %ld s; that is step_timeout under [builds] in config.ini",
                         limit_ms / 1000);
    /* What it has left running would be there for the next step, but not after a cached one. */
    command_signal(build_sandbox->agent, build_log.command.pid, SIGKILL, true, &ignored);
    return build_log_result(&build_log, err);
}

/* As with Docker, no value sees another of the same step. */
static int set_variables(struct build_sandbox *build_sandbox, const json_t *step, struct error *err)
{
    AUTO_JSON *env = json_copy(build_sandbox->env);

    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        g_autofree char *value = expand_argument(build_sandbox, step, i + 1, err);

        if (!value || json_object_set_new(env, step_argument(step, i), json_text(value)) < 0 ||
            spec_check_variables(env, err) < 0)
            return -1;
    }
    return json_object_update(build_sandbox->env, env);
}

static int set_folder(struct build_sandbox *build_sandbox, const json_t *step, struct error *err)
{
    g_autofree char *path = resolve_path(build_sandbox, step, 0, err);
    AUTO(command_clear) struct command helper = { 0 };

    if (!path ||
        build_sandbox_start_helper(build_sandbox, (const char *[]){ "mkdir", path, NULL },
                                   build_sandbox->user, &helper, err) < 0 ||
        (build_sandbox_end_helper(build_sandbox, &helper, NULL, err) < 0 &&
         err->kind != ERROR_EXISTS))
        return -1;
    g_free(build_sandbox->cwd);
    build_sandbox->cwd = g_canonicalize_filename(path, "/");
    return 0;
}

static int set_user(struct build_sandbox *build_sandbox, const json_t *step, struct error *err)
{
    g_autofree char *user = expand_argument(build_sandbox, step, 0, err);

    if (user && !*user)
        return error_set(err, ERROR_INVALID, "the name is empty");
    return user ? build_sandbox_set_user(build_sandbox, user, err) : -1;
}

int step_run(struct build_sandbox *build_sandbox, const json_t *step, struct error *err)
{
    static int (*const runners[])(struct build_sandbox * build_sandbox, const json_t *step,
                                  struct error *err) = {
        [STEP_COPY] = run_copy,      [STEP_RUN] = run_command, [STEP_ENV] = set_variables,
        [STEP_WORKDIR] = set_folder, [STEP_USER] = set_user,
    };

    return runners[step_kind(step)](build_sandbox, step, err);
}
