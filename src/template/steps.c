#include "template/steps.h"

#include "base/text.h"
#include "template/copy.h"
#include "template/expand.h"
#include "template/transcript.h"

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
static char *expand_argument(const struct workshop *workshop, const json_t *step, size_t index,
                             struct error *err)
{
    AUTO_JSON *variables =
        json_pack("{s:s, s:o, s:s%}", "PATH", DEFAULT_PATH, "HOME", json_text(workshop->home),
                  "USER", workshop->user, strcspn(workshop->user, ":"));

    json_object_update(variables, workshop->env);
    return expand_variables(step_argument(step, index), variables, err);
}

/* It ends with a slash if it was meant as a folder. */
static char *resolve_path(const struct workshop *workshop, const json_t *step, size_t index,
                          struct error *err)
{
    g_autofree char *given = expand_argument(workshop, step, index, err);

    if (!given)
        return NULL;

    bool at_home = strcmp(given, "~") == 0 || g_str_has_prefix(given, "~/");
    g_autofree char *relative = g_strconcat(at_home ? "." : "", given + at_home, NULL);
    g_autofree char *path = g_canonicalize_filename(
        relative, workshop->cwd && !at_home ? workshop->cwd : workshop->home);
    return g_strconcat(
        path,
        path[1] && g_regex_match_simple("/\\z|(^|/)\\.\\z", relative, G_REGEX_RAW, 0) ? "/" : "",
        NULL);
}

static int run_copy(struct workshop *workshop, const json_t *step, struct error *err)
{
    g_autofree char *destination = resolve_path(workshop, step, 1, err);
    g_autofree char *owner = destination ? expand_argument(workshop, step, 2, err) : NULL;
    const char *mode = step_argument(step, 3);
    const struct copy_step copy = {
        .hash = json_get_text(step, "filesHash"),
        .source = step_argument(step, 0),
        .destination = destination,
        .owner = owner && *owner ? owner : workshop->user,
        .mode = *mode ? (int)strtol(mode, NULL, 8) : -1,
    };

    return owner ? copy_step_run(workshop, &copy, err) : -1;
}

static int run_command(struct workshop *workshop, const json_t *step, struct error *err)
{
    int64_t limit_ms = workshop->host->config.build_step_timeout_ms;
    const struct script script = { .text = step_argument(step, 0),
                                   .user =
                                       *step_argument(step, 1) ? step_argument(step, 1) : NULL };
    AUTO(transcript_clear) struct transcript transcript = { .progress = workshop->progress };
    struct error ignored;

    if (workshop_start_script(workshop, &script, &transcript.command, err) < 0)
        return -1;
    if (transcript_read_all(&transcript, workshop_wait(workshop, limit_ms), err) < 0)
        return err->kind != ERROR_TIMEOUT
                   ? -1
                   : error_set(
                         err, ERROR_TIMEOUT,
                         "it took over %ld s; that is step_timeout under [builds] in config.ini",
                         limit_ms / 1000);
    /* What it has left running would be there for the next step, but not after a cached one. */
    command_signal(workshop->link, transcript.command.pid, SIGKILL, true, &ignored);
    return transcript_result(&transcript, err);
}

/* As with Docker, no value sees another of the same step. */
static int set_variables(struct workshop *workshop, const json_t *step, struct error *err)
{
    AUTO_JSON *env = json_copy(workshop->env);

    for (size_t i = 0; i < json_array_size(json_object_get(step, "args")); i += 2) {
        g_autofree char *value = expand_argument(workshop, step, i + 1, err);

        if (!value || json_object_set_new(env, step_argument(step, i), json_text(value)) < 0 ||
            profile_check_variables(env, err) < 0)
            return -1;
    }
    return json_object_update(workshop->env, env);
}

static int set_folder(struct workshop *workshop, const json_t *step, struct error *err)
{
    g_autofree char *path = resolve_path(workshop, step, 0, err);
    AUTO(command_clear) struct command helper = { 0 };

    if (!path ||
        workshop_start_helper(workshop, (const char *[]){ "mkdir", path, NULL }, workshop->user,
                              &helper, err) < 0 ||
        (workshop_end_helper(workshop, &helper, NULL, err) < 0 && err->kind != ERROR_EXISTS))
        return -1;
    g_free(workshop->cwd);
    workshop->cwd = g_canonicalize_filename(path, "/");
    return 0;
}

static int set_user(struct workshop *workshop, const json_t *step, struct error *err)
{
    g_autofree char *user = expand_argument(workshop, step, 0, err);

    if (user && !*user)
        return error_set(err, ERROR_INVALID, "the name is empty");
    return user ? workshop_set_user(workshop, user, err) : -1;
}

int step_run(struct workshop *workshop, const json_t *step, struct error *err)
{
    static int (*const runners[])(struct workshop * workshop, const json_t *step,
                                  struct error *err) = {
        [STEP_COPY] = run_copy,      [STEP_RUN] = run_command, [STEP_ENV] = set_variables,
        [STEP_WORKDIR] = set_folder, [STEP_USER] = set_user,
    };

    return runners[step_kind(step)](workshop, step, err);
}
