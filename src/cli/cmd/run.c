/* run and create. */
#include "base/wait.h"
#include "cli/cmd/cmd.h"
#include "cli/cmd/creation.h"
#include "cli/cmd/history.h"
#include "cli/cmd/image.h"
#include "cli/cmd/network.h"
#include "cli/cmd/volume.h"
#include "cli/env_file.h"
#include "cli/output.h"
#include "cli/session.h"
#include "client/control_plane.h"

static const struct option_spec run_options[] = {
    { "name", 0, "NAME", "a name to use instead of the id" },
    { "at", 0, "ID:STEP", "start at the nearest checkpoint before a step of a history" },
    { "copy-out", 0, "GUEST:HOST", "copy a file or folder out afterwards, even after a failure" },
    { "commit", 0, "NAME", "if the command exits 0, keep the disk as a stage" },
    { "replace", 0, NULL, "let --commit take the name from another snapshot" },
    { "entrypoint", 0, NULL, "pass the words after -- to the image's Entrypoint" },
    { "keep", 0, NULL, "leave the sandbox running" },
    { 0 },
};

static const struct option_spec create_options[] = {
    { "name", 0, "NAME", "a name to use instead of the id" },
    { "at", 0, "ID:STEP", "start at the nearest checkpoint before a step of a history" },
    { "on-ttl", 0, "kill|pause", "how --ttl ends it (default: kill)" },
    { "entrypoint", 0, NULL, "start the image's Entrypoint, with its Cmd or the words after --" },
    { 0 },
};

static json_t *create_once(struct client *client, const json_t *request, struct target *target,
                           struct error *err)
{
    AUTO(status_line_clear)
    struct status_line status =
        status_line_new("starting (the first sandbox of an image and size needs a boot)", false);

    return client_sandbox_create(client, request, status_line_tick, &status, target, err);
}

static void print_notes(const json_t *sandbox)
{
    /* A user who chose emulation needs no note about it. The daemon puts that note last. */
    bool chosen = g_strcmp0(g_getenv("RAMET_ACCEL"), "tcg") == 0;
    const json_t *notes = json_object_get(sandbox, "notes");

    for (size_t i = 0; i + chosen < json_array_size(notes); i++)
        output_notice("%s", json_string_value(json_array_get(notes, i)));
    output_reseal_notices(sandbox);
}

/* `owner` makes the request, so an ephemeral sandbox lasts as long as that client's connection. */
static json_t *create(struct cli *cli, struct client *owner, json_t *request, struct target *target,
                      struct error *err)
{
    if (history_start_at(cli, request, err) < 0 || image_pull_for(cli, request, err) < 0 ||
        volume_send_folders(cli, request, err) < 0)
        return NULL;

    AUTO_JSON *sandbox = create_once(owner, request, target, err);
    struct error ignored;

    if (!sandbox && cli_set_up_if_needed(cli, err))
        sandbox = create_once(owner, request, target, err);
    if (!sandbox)
        return NULL;
    if (!cli->json)
        print_notes(sandbox);
    if (creation_copy(&cli->args, "copy-in", cli->client, target, err) == 0)
        return TAKE(sandbox);
    client_sandbox_remove(cli->client, target->id, &ignored);
    return NULL;
}

static int ask_for_entrypoint(const struct args *args, json_t *request, struct error *err)
{
    AUTO_JSON *arguments = json_array();

    if (!args_flag(args, "entrypoint"))
        return args->rest ? error_set(err, ERROR_INVALID, "unexpected --; it needs --entrypoint")
                          : 0;
    for (char **word = args->rest; word && *word; word++)
        if (json_array_append_new(arguments, cli_json_text("an argument", *word, err)) < 0)
            return -1;
    return json_object_update_new(
        json_object_get(request, "ramet"),
        json_pack("{s:b, s:O}", "entrypoint", true, "arguments", arguments));
}

static int run_create(struct cli *cli, struct error *err)
{
    AUTO_JSON *request = creation_request(&cli->args, false, err);
    AUTO(target_clear) struct target target = { 0 };

    if (!request || json_object_set_new(request, "envVars", env_from_args(&cli->args, err)) < 0 ||
        ask_for_entrypoint(&cli->args, request, err) < 0)
        return CLI_BAD_USAGE;
    if (args_flag(&cli->args, "entrypoint") && args_text(&cli->args, "copy-in")) {
        error_set(err, ERROR_INVALID,
                  "--entrypoint would start before --copy-in; put the files in a stage first, "
                  "with: ramet run --copy-in HOST:GUEST --commit NAME -- true");
        return CLI_BAD_USAGE;
    }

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

/* Runs after the command: --copy-out always, and --commit if the command succeeded. */
static int wrap_up(struct cli *cli, const struct target *target, bool succeeded, struct error *err)
{
    const char *name = args_text(&cli->args, "commit");
    int copied = creation_copy(&cli->args, "copy-out", cli->client, target, err);

    if (!name || !succeeded)
        return copied;

    const struct snapshot_options options = { .disk_only = true,
                                              .replace = args_flag(&cli->args, "replace") };
    AUTO_JSON *stage = client_snapshot_create(cli->client, target->id, name, &options, err);
    return stage ? copied : -1;
}

static int run_run(struct cli *cli, struct error *err)
{
    struct timings timings = { .start_us = clock_monotonic_us() };
    const char *commit = args_text(&cli->args, "commit");
    bool keep = args_flag(&cli->args, "keep");
    AUTO(session_clear) struct session session = { 0 };
    AUTO(target_clear) struct target target = { 0 };
    AUTO_JSON *request = session_init_command(&session, cli, err) < 0
                             ? NULL
                             : creation_request(&cli->args, !keep, err);
    struct error afterwards;
    struct error removal;
    struct error ignored;

    if (!request)
        return CLI_BAD_USAGE;
    if (!cli_client(cli, err) ||
        (commit && client_snapshot_check_name(cli->client, commit, args_flag(&cli->args, "replace"),
                                              err) < 0))
        return CLI_FAILED;

    /* With a connection of its own, the sandbox is removed however this process ends. */
    AUTO(client_freep) struct client *owner = client_clone(cli->client);
    AUTO_JSON *sandbox = create(cli, owner, request, &target, err);
    if (!sandbox)
        return CLI_FAILED;
    timings.create_ms = clock_ms_since(timings.start_us);

    bool ran = session_use_image_command(&session, sandbox, err) == 0 &&
               session_run(&session, &target, err) == 0;
    int status = session_exit_status(&session);
    bool wrapped = wrap_up(cli, &target, ran && status == 0, &afterwards) == 0;
    AUTO_JSON *egress =
        ran && (cli->json || status != 0) ? network_fetch_egress(cli, target.id, &ignored) : NULL;
    /* The removal is what stores the writes to a volume. */
    if (!keep && client_sandbox_remove(cli->client, target.id, &removal) < 0 && wrapped &&
        removal.kind != ERROR_NOT_FOUND && args_text(&cli->args, "volume")) {
        afterwards = removal;
        wrapped = false;
    }
    if (keep && !cli->json)
        output_notice("kept sandbox %s", target.id);
    if (!ran)
        return CLI_FAILED;

    report_run(&session, sandbox, &timings, egress, wrapped ? NULL : &afterwards);
    return status == 0 && !wrapped ? EXIT_RAMET_FAILED : status;
}

const struct cli_command run_command = {
    .name = "run",
    .usage = "[OPTIONS] [-- CMD...]",
    .summary = "Run one command in a new sandbox, then remove it",
    .run = run_run,
    .takes_rest = true,
    .passes_status = true,
    .options = { creation_options, volume_options, network_options, size_options, session_options,
                 session_env_options, session_output_options, run_options },
};

const struct cli_command create_command = {
    .name = "create",
    .usage = "[OPTIONS] [--entrypoint [-- ARG...]]",
    .summary = "Start a sandbox and print its id",
    .run = run_create,
    .takes_rest = true,
    .options = { creation_options, volume_options, create_options, network_options, size_options,
                 session_env_options },
};
