/* pause, resume and ttl. */
#include "base/text.h"
#include "cli/cli.h"
#include "client/sandboxes.h"

/* Takes `body`. With --json, prints the sandbox as it is afterwards. */
static int act(struct cli *cli, const char *action, json_t *body, struct error *err)
{
    g_autofree char *path = client_path("/sandboxes/", cli->args.words[0], action);
    AUTO_JSON *reply = cli_ask(cli, "POST", path, body, err);

    if (!reply || !cli->json)
        return reply ? 0 : CLI_FAILED;

    AUTO_JSON *sandbox = sandboxes_get(cli->client, cli->args.words[0], NULL, err);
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
    .summary = "Continue a paused sandbox",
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
