/* run and create. */
#include "base/wait.h"
#include "cli/command_network.h"
#include "cli/env_file.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/shape.h"
#include "client/copy.h"
#include "client/sandboxes.h"
#include "client/snapshots.h"

#include <sys/stat.h>

static const struct option_spec sandbox_options[] = {
    { "from", 0, "NAME", "image or snapshot to start from (default: base)" },
    { "name", 0, "NAME", "a name to use instead of the id" },
    { "boot-disk", 0, NULL, "boot from the snapshot's disk, without its memory" },
    { "label", 'l', "KEY=VALUE", "add a label" },
    { "ttl", 0, "DURATION", "end the sandbox after this long (default: never)" },
    { "credential", 0, "NAME", "issue a credential from config.ini into the guest" },
    { "no-runtime-hooks", 0, NULL, "leave the generators of running processes alone at a fork" },
    { "copy-in", 0, "HOST:GUEST", "copy a file or folder in first" },
    { 0 },
};

static const struct option_spec run_options[] = {
    { "copy-out", 0, "GUEST:HOST", "copy a file or folder out afterwards, even after a failure" },
    { "commit", 0, "NAME", "if the command exits 0, keep the disk as a stage" },
    { "replace", 0, NULL, "let --commit take the name from another snapshot" },
    { "keep", 0, NULL, "leave the sandbox running" },
    { 0 },
};

static const struct option_spec create_options[] = {
    { "on-ttl", 0, "kill|pause", "how --ttl ends it (default: kill)" },
    { 0 },
};

/* The guest's path is the one that may not hold a colon. */
static char **split_copy(const char *option, const char *value, struct error *err)
{
    bool inward = strcmp(option, "copy-in") == 0;
    const char *colon = inward ? strrchr(value, ':') : strchr(value, ':');
    struct stat status;

    if (!colon || colon == value || colon[1] == '\0') {
        error_set(err, ERROR_INVALID, "--%s needs %s, not '%s'", option,
                  inward ? "HOST:GUEST" : "GUEST:HOST", value);
        return NULL;
    }

    g_auto(GStrv) paths = g_new0(char *, 3);
    paths[0] = g_strndup(value, (size_t)(colon - value));
    paths[1] = g_strdup(colon + 1);
    if (inward && lstat(paths[0], &status) < 0) {
        error_sys(err, errno, "--copy-in %s", paths[0]);
        error_as(err, ERROR_NOT_FOUND);
        return NULL;
    }
    return TAKE(paths);
}

/* With no target, only checks what was typed. All copies are tried, and the last failure is kept.
 */
static int copy_all(struct cli *cli, const char *option, const struct target *target,
                    struct error *err)
{
    int result = 0;

    for (const char *const *value = args_all(&cli->args, option); *value; value++) {
        struct error failure;
        g_auto(GStrv) paths = split_copy(option, *value, err);
        AUTO(status_line_clear) struct status_line status = status_line_new("copying", true);

        if (!paths)
            return -1;

        bool inward = strcmp(option, "copy-in") == 0;
        const struct copy copy = {
            .source = paths[0],
            .destination = paths[1],
            .follow = inward,
            .make_parents = true,
            .tick = status_line_tick,
            .data = &status,
        };
        if (target && (inward ? copy_in : copy_out)(cli->client, target, &copy, &failure) < 0)
            result = error_set(err, failure.kind, "--%s %s: %s", option, *value, failure.message);
    }
    return result;
}

static int read_labels(const struct args *args, json_t *labels, struct error *err)
{
    for (const char *const *label = args_all(args, "label"); *label; label++) {
        g_auto(GStrv) parts = g_strsplit(*label, "=", 2);

        if (!parts[0] || !parts[0][0] ||
            json_object_set_new(labels, parts[0], json_string(parts[1] ? parts[1] : "")) < 0)
            return error_set(err, ERROR_INVALID, "--label needs KEY=VALUE in UTF-8, not '%s'",
                             *label);
    }
    return 0;
}

static json_t *read_request(struct cli *cli, bool bound, struct error *err)
{
    const struct args *args = &cli->args;
    const char *from = args_text(args, "from");
    const char *on_ttl = args_text(args, "on-ttl");
    bool pauses = g_strcmp0(on_ttl, "pause") == 0;
    AUTO_JSON *own = shape_from_args(args, err);
    AUTO_JSON *labels = json_object();
    int64_t ttl_ms = 0;

    if (!own || args_duration(args, "ttl", &ttl_ms, err) < 0 ||
        read_labels(args, labels, err) < 0 || copy_all(cli, "copy-in", NULL, err) < 0 ||
        copy_all(cli, "copy-out", NULL, err) < 0)
        return NULL;
    if (on_ttl && !pauses && strcmp(on_ttl, "kill") != 0) {
        error_set(err, ERROR_INVALID, "--on-ttl must be kill or pause, not '%s'", on_ttl);
        return NULL;
    }

    json_t *credentials = json_array();
    for (const char *const *name = args_all(args, "credential"); *name; name++)
        json_array_append_new(credentials, json_text(*name));
    json_object_update_new(own, json_pack("{s:o, s:b}", "credentials", credentials, "runtime_hooks",
                                          !args_flag(args, "no-runtime-hooks")));

    /* We run the setup ourselves, so that its progress can be shown. */
    json_object_update_new(own, json_pack("{s:o, s:I, s:b, s:b, s:b}", "name",
                                          json_text(args_text(args, "name")), "ttl_ms",
                                          (json_int_t)ttl_ms, "bound", bound, "boot_disk",
                                          args_flag(args, "boot-disk"), "setup", false));

    AUTO_JSON *body =
        json_pack("{s:o, s:O, s:b, s:O}", "templateID", json_text(from ? from : "base"), "metadata",
                  labels, "autoPause", pauses, "ramet", own);
    return network_add_to_create(args, body, err) < 0 ? NULL : TAKE(body);
}

static json_t *create_once(struct client *client, const json_t *request, struct target *target,
                           struct error *err)
{
    AUTO(status_line_clear)
    struct status_line status =
        status_line_new("starting (the first sandbox of an image and size needs a boot)", false);

    return sandboxes_create(client, request, status_line_tick, &status, target, err);
}

static void print_notes(const json_t *sandbox)
{
    /* Whoever chose emulation by name needs no reminder. The daemon puts that note last. */
    bool chosen = g_strcmp0(g_getenv("RAMET_ACCEL"), "tcg") == 0;
    const json_t *notes = json_object_get(sandbox, "notes");

    for (size_t i = 0; i + chosen < json_array_size(notes); i++)
        output_notice("%s", json_string_value(json_array_get(notes, i)));
    output_reseal_notices(sandbox);
}

/* `owner` is the connection that a bound sandbox lives by. */
static json_t *create(struct cli *cli, struct client *owner, const json_t *request,
                      struct target *target, struct error *err)
{
    AUTO_JSON *sandbox = create_once(owner, request, target, err);
    struct error ignored;

    if (!sandbox && cli_set_up_if_needed(cli, err))
        sandbox = create_once(owner, request, target, err);
    if (!sandbox)
        return NULL;
    if (!cli->json)
        print_notes(sandbox);
    if (copy_all(cli, "copy-in", target, err) == 0)
        return TAKE(sandbox);
    sandboxes_remove(cli->client, target->id, &ignored);
    return NULL;
}

static int run_create(struct cli *cli, struct error *err)
{
    AUTO_JSON *request = read_request(cli, false, err);
    AUTO(target_clear) struct target target = { 0 };

    if (!request || json_object_set_new(request, "envVars", env_from_args(&cli->args, err)) < 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *sandbox =
        cli_client(cli, err) ? create(cli, cli->client, request, &target, err) : NULL;
    if (!sandbox)
        return CLI_FAILED;
    if (cli->json)
        output_json(sandbox);
    else
        output_line("%s", target.id);
    return 0;
}

struct timings {
    int64_t start_us;
    double create_ms;
};

static void report_run(const struct session *session, const json_t *sandbox,
                       const struct timings *timings, json_t *egress,
                       const struct error *afterwards)
{
    AUTO_JSON *report = session->cli->json ? session_json(session) : NULL;

    if (!report) {
        session_explain(session, sandbox);
        network_explain_denials(egress);
        if (afterwards)
            output_notice("%s", afterwards->message);
        return;
    }
    json_object_update_new(report, json_pack("{s:O?, s:O, s:O, s:O}", "egress", egress, "id",
                                             json_object_get(sandbox, "id"), "start",
                                             json_object_get(sandbox, "start"), "notes",
                                             json_object_get(sandbox, "notes")));
    json_object_update_new(json_object_get(report, "timings_ms"),
                           json_pack("{s:f, s:f}", "start", timings->create_ms, "total",
                                     clock_ms_since(timings->start_us)));
    if (afterwards && !session->unstarted)
        json_object_set_new(report, "error", output_error_json(afterwards));
    output_json(report);
}

/* What follows the command: the copies always, and the commit if it succeeded. */
static int wrap_up(struct cli *cli, const struct target *target, bool succeeded, struct error *err)
{
    const char *name = args_text(&cli->args, "commit");
    int copied = copy_all(cli, "copy-out", target, err);

    if (!name || !succeeded)
        return copied;

    AUTO_JSON *stage = snapshot_client_create(cli->client, target->id, name, false,
                                              args_flag(&cli->args, "replace"), err);
    return stage ? copied : -1;
}

static int run_run(struct cli *cli, struct error *err)
{
    struct timings timings = { .start_us = clock_monotonic_us() };
    const char *commit = args_text(&cli->args, "commit");
    bool keep = args_flag(&cli->args, "keep");
    AUTO(session_clear) struct session session = { 0 };
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *request =
        session_init_command(&session, cli, err) < 0 ? NULL : read_request(cli, !keep, err);
    struct error afterwards;
    struct error ignored;

    if (!request)
        return CLI_BAD_USAGE;
    if (!cli_client(cli, err) ||
        (commit && snapshot_client_check_name(cli->client, commit, args_flag(&cli->args, "replace"),
                                              err) < 0))
        return CLI_FAILED;

    /* A connection of its own: however this process ends, the daemon then removes the sandbox. */
    AUTO(client_freep) struct client *owner = client_clone(cli->client);
    AUTO_JSON *sandbox = create(cli, owner, request, &target, err);
    if (!sandbox)
        return CLI_FAILED;
    timings.create_ms = clock_ms_since(timings.start_us);

    bool ran = session_run(&session, &target, err) == 0;
    int status = session_exit_status(&session);
    bool wrapped = wrap_up(cli, &target, ran && status == 0, &afterwards) == 0;
    AUTO_JSON *egress =
        ran && (cli->json || status != 0) ? network_fetch_egress(cli, target.id, &ignored) : NULL;
    if (!keep)
        sandboxes_remove(cli->client, target.id, &ignored);
    else if (!cli->json)
        output_notice("kept sandbox %s", target.id);
    if (!ran)
        return CLI_FAILED;

    report_run(&session, sandbox, &timings, egress, wrapped ? NULL : &afterwards);
    return status == 0 && !wrapped ? EXIT_RAMET_FAILED : status;
}

const struct cli_command run_command = {
    .name = "run",
    .usage = "[OPTIONS] -- CMD...",
    .summary = "Run one command in a new sandbox, then remove it",
    .run = run_run,
    .takes_rest = true,
    .passes_status = true,
    .options = { sandbox_options, network_options, shape_options, session_options,
                 session_env_options, session_output_options, run_options },
};

const struct cli_command create_command = {
    .name = "create",
    .usage = "[OPTIONS]",
    .summary = "Start a sandbox and print its id",
    .run = run_create,
    .options = { sandbox_options, create_options, network_options, shape_options,
                 session_env_options },
};
