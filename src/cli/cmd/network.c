/* network, egress and port. */
#include "cli/cmd/network.h"

#include "base/socket.h"
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "client/control_plane.h"

const struct option_spec network_options[] = {
    { "network", 0, "public|none", "what it may reach (default: public, or as its snapshot)" },
    { "allow", 0, "HOST[:PORT]", "allow a name, *.suffix, address or range" },
    { "public-only", 0, NULL, "let no rule open a private address or the host" },
    { "broker", 0, "NAME", "let it use a secret from config.ini that stays on the host" },
    { 0 },
};

/* An empty --allow, as from an unset variable, must not leave the network open. */
static int read_mode(const struct args *args, bool *is_public, struct error *err)
{
    const char *mode = args_text(args, "network");

    *is_public = mode ? strcmp(mode, "public") == 0 : !args_text(args, "allow");
    if (mode && !*is_public && strcmp(mode, "none") != 0)
        return error_set(err, ERROR_INVALID, "--network must be public or none, not '%s'", mode);
    return 0;
}

static bool has_rules(const struct args *args)
{
    return args_text(args, "network") || args_text(args, "allow");
}

int network_add_to_create(const struct args *args, json_t *body, struct error *err)
{
    bool is_public;

    if (read_mode(args, &is_public, err) < 0)
        return -1;
    json_object_set_new(json_object_get(body, "ramet"), "brokers", cli_list_option(args, "broker"));
    if (has_rules(args))
        json_object_set_new(json_object_get(body, "ramet"), "inherit_network", json_false());
    if (args_flag(args, "public-only"))
        json_object_set_new(json_object_get(body, "ramet"), "inherited", json_true());
    return json_object_update_new(
        body, json_pack("{s:b, s:{s:o, s:b}}", "allow_internet_access", is_public, "network",
                        "allowOut", cli_list_option(args, "allow"), "allowPublicTraffic", false));
}

int network_add_ceiling(const struct args *args, json_t *rights, struct error *err)
{
    bool is_public;

    if (read_mode(args, &is_public, err) < 0)
        return -1;
    if (has_rules(args))
        json_object_set_new(rights, "network",
                            json_pack("{s:s, s:o}", "mode", is_public ? "public" : "none", "allow",
                                      cli_list_option(args, "allow")));
    return 0;
}

static json_t *change_for(const struct args *args, const json_t *now, bool is_public)
{
    json_t *body = has_rules(args) ? json_pack("{s:b, s:o}", "allow_internet_access", is_public,
                                               "allowOut", cli_list_option(args, "allow"))
                                   : json_pack("{s:b, s:O*, s:O*}", "allow_internet_access",
                                               !strcmp(table_cell(now, "mode"), "public"),
                                               "allowOut", json_object_get(now, "allow"), "denyOut",
                                               json_object_get(now, "deny"));

    /* Rules that came from a snapshot do not become the user's own by being sent back. */
    bool inherited =
        args_flag(args, "public-only") || (!has_rules(args) && json_get_flag(now, "inherited"));

    /* A change without header rules removes them. Their masks stand for the present values. */
    json_object_set(body, "rules", json_object_get(now, "rules"));
    json_object_set_new(
        body, "ramet",
        json_pack("{s:o*, s:b}", "brokers",
                  args_text(args, "broker") ? cli_list_option(args, "broker") : NULL, "inherited",
                  inherited));
    return body;
}

static int run_network(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    g_autofree char *path = client_path("/sandboxes/", args->words[0], "/network");
    bool is_public;

    if (read_mode(args, &is_public, err) < 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *sandbox =
        cli_client(cli, err) ? client_sandbox_get(cli->client, args->words[0], NULL, err) : NULL;
    if (sandbox &&
        (has_rules(args) || args_text(args, "broker") || args_flag(args, "public-only"))) {
        AUTO_JSON *done =
            cli_ask(cli, "PUT", path,
                    change_for(args, json_object_get(sandbox, "network"), is_public), err);

        json_decref(sandbox);
        sandbox = done ? client_sandbox_get(cli->client, args->words[0], NULL, err) : NULL;
    }
    if (!sandbox)
        return CLI_FAILED;
    output_json(json_object_get(sandbox, "network"));
    return 0;
}

json_t *network_fetch_egress(struct cli *cli, const char *reference, struct error *err)
{
    g_autofree char *path = client_path("/ramet/v1/sandboxes/", reference, "/egress");

    return cli_ask(cli, "GET", path, NULL, err);
}

static char *destination_of(const json_t *entry)
{
    const char *host = table_cell(entry, json_get_text(entry, "name") ? "name" : "address");

    return json_get_int(entry, "port")
               ? g_strdup_printf("%s:%ld", host, json_get_int(entry, "port"))
               : g_strdup(host);
}

void network_explain_denials(const json_t *egress)
{
    const json_t *entry;
    size_t i;

    json_array_foreach (json_object_get(egress, "entries"), i, entry) {
        g_autofree char *destination = destination_of(entry);

        if (strcmp(table_cell(entry, "outcome"), "denied") != 0)
            continue;
        output_notice("the network policy denied %s (%s)%s", destination,
                      table_cell(entry, "reason"),
                      json_get_int(egress, "denied") > json_get_int(entry, "count")
                          ? ", and more; --json lists all"
                          : "");
        return;
    }
}

static int run_egress(struct cli *cli, struct error *err)
{
    AUTO_JSON *egress = network_fetch_egress(cli, cli->args.words[0], err);
    g_autoptr(GPtrArray) table = table_new();
    const json_t *entry;
    size_t i;

    if (!egress)
        return CLI_FAILED;
    table_add(table, "OUTCOME", "KIND", "DESTINATION", "COUNT", "SENT", "RECEIVED", "REASON", NULL);
    json_array_foreach (json_object_get(egress, "entries"), i, entry) {
        g_autofree char *destination = destination_of(entry);
        g_autofree char *count = g_strdup_printf("%ld", json_get_int(entry, "count"));
        g_autofree char *sent = text_size((uint64_t)json_get_int(entry, "sent_bytes"));
        g_autofree char *received = text_size((uint64_t)json_get_int(entry, "received_bytes"));

        table_add(table, table_cell(entry, "outcome"), table_cell(entry, "protocol"), destination,
                  count, sent, received, table_cell(entry, "reason"), NULL);
    }
    cli_print(cli, egress, table);
    if (!cli->json && json_get_int(egress, "unlisted"))
        output_notice("%ld more are counted, and not listed", json_get_int(egress, "unlisted"));
    return 0;
}

static int run_port(struct cli *cli, struct error *err)
{
    bool closes = args_flag(&cli->args, "close");
    int64_t host_port = 0;
    int64_t port;

    if (text_parse_count(cli->args.words[1], 1, PORT_MAX, &port, err) < 0 ||
        args_count(&cli->args, "host-port", 1, PORT_MAX, &host_port, err) < 0)
        return CLI_BAD_USAGE;

    g_autofree char *suffix = g_strdup_printf(closes ? "/ports?port=%ld" : "/ports", port);
    g_autofree char *path = client_path("/ramet/v1/sandboxes/", cli->args.words[0], suffix);
    AUTO_JSON *forward = cli_ask(cli, closes ? "DELETE" : "POST", path,
                                 closes ? NULL
                                        : json_pack("{s:I, s:I}", "port", (json_int_t)port,
                                                    "host_port", (json_int_t)host_port),
                                 err);
    if (!forward)
        return CLI_FAILED;
    if (!closes && !cli->json)
        output_line("%s", table_cell(forward, "address"));
    return closes ? 0 : cli_print(cli, forward, NULL);
}

static const struct option_spec port_options[] = {
    { "host-port", 0, "PORT", "listen on this one (default: any free one)" },
    { "close", 0, NULL, "stop forwarding it" },
    { 0 },
};

const struct cli_command network_command = {
    .name = "network",
    .usage = "ID [OPTIONS]",
    .summary = "Show or replace what a sandbox may reach",
    .run = run_network,
    .min_words = 1,
    .max_words = 1,
    .options = { network_options },
};

const struct cli_command egress_command = {
    .name = "egress",
    .usage = "ID",
    .summary = "List what a sandbox has reached, and been denied",
    .run = run_egress,
    .min_words = 1,
    .max_words = 1,
};

const struct cli_command port_command = {
    .name = "port",
    .usage = "ID GUESTPORT",
    .summary = "Forward a port on loopback to one in a sandbox",
    .run = run_port,
    .min_words = 2,
    .max_words = 2,
    .options = { port_options },
};
