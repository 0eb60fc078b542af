/* fork, rollback, inspect, rm, pause, resume and ttl: the commands that manage sandboxes. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "client/control_plane.h"

enum { MAX_CHILDREN = 100 };

static int run_fork(struct cli *cli, struct error *err)
{
    struct fork_options options = { .count = 1,
                                    .ttl_ms = TTL_AS_PARENT,
                                    .node = args_text(&cli->args, "node"),
                                    .name = args_text(&cli->args, "name"),
                                    .strict = args_flag(&cli->args, "strict"),
                                    .allow_shared = args_flag(&cli->args, "allow-shared") };
    int failures = 0;
    json_t *child;
    size_t i;

    if (args_count(&cli->args, "count", 1, MAX_CHILDREN, &options.count, err) < 0 ||
        args_duration(&cli->args, "ttl", &options.ttl_ms, err) < 0)
        return CLI_BAD_USAGE;
    if (options.strict && options.allow_shared) {
        error_set(err, ERROR_INVALID, "choose either --strict or --allow-shared");
        return CLI_BAD_USAGE;
    }

    AUTO_JSON *children =
        cli_client(cli, err)
            ? client_sandbox_fork(cli->client, cli->args.words[0], &options, NULL, err)
            : NULL;
    if (!children)
        return CLI_FAILED;
    json_array_foreach (children, i, child) {
        if (json_get_text(child, "id")) {
            if (!cli->json && i == (size_t)failures)
                output_reseal_notices(child);
            if (!cli->json)
                output_line("%s", json_get_text(child, "id"));
            continue;
        }
        failures++;
        json_to_error(json_object_get(child, "error"), err);
        json_object_set_new(child, "error", output_error_json(err));
        if (!cli->json)
            output_notice("child %zu: %s", i, err->message);
    }
    if (cli->json)
        output_json(children);
    return failures > 0;
}

static int run_rollback(struct cli *cli, struct error *err)
{
    AUTO_JSON *sandbox =
        cli_client(cli, err)
            ? client_sandbox_rollback(cli->client, cli->args.words[0], cli->args.words[1], err)
            : NULL;

    if (!sandbox)
        return CLI_FAILED;
    if (cli->json)
        output_json(sandbox);
    else
        output_reseal_notices(sandbox);
    return 0;
}

static int run_inspect(struct cli *cli, struct error *err)
{
    AUTO_JSON *sandbox = cli_target(cli, cli->args.words[0], NULL, err);

    if (!sandbox)
        return CLI_FAILED;
    output_json(sandbox);
    return 0;
}

static int discard_sandbox(struct client *client, const char *reference, struct error *err)
{
    g_autofree char *path = client_path("/sandboxes/", reference, "?discard=true");

    return client_call(client, &(struct call){ .method = "DELETE", .path = path }, NULL, err);
}

static int run_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(
        cli, args_flag(&cli->args, "discard") ? discard_sandbox : client_sandbox_remove, err);
}

static const struct option_spec fork_options[] = {
    { "count", 'n', "N", "how many children, 1 to 100 (default: 1)" },
    { "name", 0, "PREFIX", "name the children PREFIX-0, PREFIX-1 and so on" },
    { "node", 0, "NAME", "in a cluster, the node for all children (default: where there is room)" },
    { "allow-shared", 0, NULL, "go on although a generator of keys cannot be renewed" },
    { "strict", 0, NULL, "also refuse a suspected generator, or an unrevoked credential" },
    { "ttl", 0, "DURATION", "end each after this long (default: the parent's; 0 for never)" },
    { 0 },
};

static const struct option_spec rm_options[] = {
    { "force", 'f', NULL, "say nothing about sandboxes that do not exist" },
    { "discard", 0, NULL, "drop what they have written to volumes since the last commit" },
    { 0 },
};

const struct cli_command fork_command = {
    .name = "fork",
    .usage = "ID [-n N] [--name PREFIX] [--allow-shared | --strict]",
    .summary = "Fork a sandbox into resealed children, and print their ids",
    .run = run_fork,
    .min_words = 1,
    .max_words = 1,
    .options = { fork_options },
};

const struct cli_command rollback_command = {
    .name = "rollback",
    .usage = "ID SNAPSHOT",
    .summary = "Put a sandbox's memory and disk back to a snapshot, and reseal it",
    .run = run_rollback,
    .min_words = 2,
    .max_words = 2,
};

const struct cli_command inspect_command = {
    .name = "inspect",
    .usage = "ID",
    .summary = "Describe a sandbox and its reseal, as JSON",
    .run = run_inspect,
    .min_words = 1,
    .max_words = 1,
};

const struct cli_command rm_command = {
    .name = "rm",
    .usage = "ID...",
    .summary = "Kill and remove sandboxes; their children run on",
    .run = run_rm,
    .min_words = 1,
    .max_words = G_MAXINT,
    .options = { rm_options },
};

/*
 * POSTs an action on a sandbox, and takes ownership of `body`. With --json, prints the sandbox's
 * description afterwards.
 */
static int act(struct cli *cli, const char *action, json_t *body, struct error *err)
{
    g_autofree char *path = client_path("/sandboxes/", cli->args.words[0], action);
    AUTO_JSON *reply = cli_ask(cli, "POST", path, body, err);

    if (!reply || !cli->json)
        return reply ? 0 : CLI_FAILED;

    AUTO_JSON *sandbox = client_sandbox_get(cli->client, cli->args.words[0], NULL, err);
    return sandbox ? cli_print(cli, sandbox, NULL) : CLI_FAILED;
}

static int run_pause(struct cli *cli, struct error *err)
{
    return act(cli, "/pause", json_pack("{s:b}", "memory", !args_flag(&cli->args, "disk-only")),
               err);
}

static int run_resume(struct cli *cli, struct error *err)
{
    return act(cli, "/connect",
               json_pack("{s:b, s:{s:b, s:o}}", "memory", !args_flag(&cli->args, "boot-disk"),
                         "ramet", "keep_ttl", true, "node",
                         json_text(args_text(&cli->args, "node"))),
               err);
}

static int run_ttl(struct cli *cli, struct error *err)
{
    int64_t ttl_ms;

    if (text_parse_duration(cli->args.words[1], &ttl_ms, err) < 0)
        return CLI_BAD_USAGE;
    return act(cli, "/timeout",
               json_pack("{s:i, s:{s:I}}", "timeout", 0, "ramet", "ttl_ms", (json_int_t)ttl_ms),
               err);
}

static const struct option_spec pause_options[] = {
    { "disk-only", 0, NULL, "drop its memory and processes; resume then boots" },
    { 0 },
};

static const struct option_spec resume_options[] = {
    { "boot-disk", 0, NULL, "boot from its disk, and drop its saved memory" },
    { "node", 0, "NAME", "in a cluster, the node to run on (default: the best)" },
    { 0 },
};

const struct cli_command pause_command = {
    .name = "pause",
    .usage = "ID",
    .summary = "Store a sandbox and free its VMM and memory",
    .run = run_pause,
    .min_words = 1,
    .max_words = 1,
    .options = { pause_options },
};

const struct cli_command resume_command = {
    .name = "resume",
    .usage = "ID",
    .summary = "Continue a paused sandbox, or boot a failed one from its disk",
    .run = run_resume,
    .min_words = 1,
    .max_words = 1,
    .options = { resume_options },
};

const struct cli_command ttl_command = {
    .name = "ttl",
    .usage = "ID DURATION",
    .summary = "Restart a sandbox's time to live; 0 is for ever",
    .run = run_ttl,
    .min_words = 2,
    .max_words = 2,
};
