/* events: what happens to sandboxes and snapshots, as it happens. */
#include "cli/cli.h"
#include "cli/output.h"

static int print_event(void *data, json_t *event, struct error *err)
{
    const struct cli *cli = data;

    if (cli->json) {
        g_autofree char *line = json_encode(event, JSON_COMPACT | JSON_ENSURE_ASCII);

        puts(line);
    } else {
        g_autofree char *head =
            g_strjoin(" ", table_cell(event, "time"), table_cell(event, "type"), NULL);

        json_object_del(event, "time");
        json_object_del(event, "type");

        g_autofree char *fields = json_pairs(event);
        output_line("%s %s", head, fields);
    }
    return fflush(stdout) == 0 ? 0 : error_sys(err, errno, "write to standard output");
}

static int run_events(struct cli *cli, struct error *err)
{
    bool follow = !args_flag(&cli->args, "no-follow");
    int64_t since = follow ? -1 : 0;

    if (args_count(&cli->args, "since", 0, INT64_MAX, &since, err) < 0)
        return CLI_BAD_USAGE;

    g_autofree char *path = since < 0 ? g_strdup("/ramet/v1/events")
                                      : g_strdup_printf("/ramet/v1/events?since=%ld&follow=%s",
                                                        since, follow ? "true" : "false");
    if (!cli_client(cli, err) ||
        client_lines(cli->client, (struct call){ .method = "GET", .path = path }, print_event, cli,
                     err) < 0)
        return err->errnum == EPIPE ? 0 : CLI_FAILED;
    return 0;
}

static const struct option_spec events_options[] = {
    { "since", 0, "SEQ", "begin after the event with this number; 0 is all that are kept" },
    { "no-follow", 0, NULL, "print those that are kept, and end" },
    { 0 },
};

const struct cli_command events_command = {
    .name = "events",
    .usage = "[--since SEQ] [--no-follow]",
    .summary = "Follow what happens to sandboxes and snapshots",
    .run = run_events,
    .options = { events_options },
};
