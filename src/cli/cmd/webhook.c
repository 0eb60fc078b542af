/* webhook create, webhook ls and webhook rm. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"

#define WEBHOOKS "/events/webhooks"
#define LIFECYCLE "sandbox.lifecycle."

enum { SECRET_BYTES = 32 };

static const char *const all_events[] = { "created", "updated",      "paused",
                                          "resumed", "checkpointed", "killed" };

static const char *short_name(const char *type)
{
    return g_str_has_prefix(type, LIFECYCLE) ? type + strlen(LIFECYCLE) : type;
}

static json_t *read_events(const struct args *args)
{
    AUTO_JSON *given = args_text(args, "event") ? cli_list_option(args, "event") : NULL;
    json_t *types = json_array();

    for (size_t i = 0; i < (given ? json_array_size(given) : COUNT_OF(all_events)); i++) {
        const char *name = given ? json_string_value(json_array_get(given, i)) : all_events[i];

        json_array_append_new(types, json_sprintf(LIFECYCLE "%s", short_name(name)));
    }
    return types;
}

static int run_create(struct cli *cli, struct error *err)
{
    const char *variable = args_text(&cli->args, "secret-env");
    g_autofree char *made = variable ? NULL : text_random_hex(SECRET_BYTES);
    const char *secret = variable ? g_getenv(variable) : made;

    if (!secret || !*secret) {
        error_set(err, ERROR_INVALID, "--secret-env must name a variable that is set");
        return CLI_BAD_USAGE;
    }

    json_t *value = cli_json_text("the secret", secret, err);
    AUTO_JSON *webhook =
        value ? cli_ask(cli, "POST", WEBHOOKS,
                        json_pack("{s:o, s:o, s:o, s:o}", "name", json_text(cli->args.words[0]),
                                  "url", json_text(cli->args.words[1]), "events",
                                  read_events(&cli->args), "signatureSecret", value),
                        err)
              : NULL;
    if (!webhook)
        return CLI_FAILED;
    if (made)
        json_object_set_new(webhook, "signatureSecret", json_string(made));
    if (made && !cli->json)
        output_line("%s", made);
    return cli_print(cli, webhook, NULL);
}

static char *events_cell(const json_t *types)
{
    if (json_array_size(types) == COUNT_OF(all_events))
        return g_strdup("all");

    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < json_array_size(types); i++)
        g_string_append_printf(text, "%s%s", i ? "," : "",
                               short_name(json_string_value(json_array_get(types, i))));
    return g_string_free(text, FALSE);
}

static int run_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *webhooks = cli_ask(cli, "GET", WEBHOOKS, NULL, err);
    g_autoptr(GPtrArray) table = table_new();
    const json_t *webhook;
    size_t i;

    table_add(table, "ID", "NAME", "KEY", "URL", "EVENTS", "DELIVERED", "DROPPED", "STATUS", NULL);
    json_array_foreach (webhooks, i, webhook) {
        const json_t *own = json_object_get(webhook, "ramet");
        const char *error = json_get_text(own, "error");
        const char *status = error ? error : "ok";
        g_autofree char *events = events_cell(json_object_get(webhook, "events"));
        g_autofree char *delivered = g_strdup_printf("%ld", json_get_int(own, "delivered"));
        g_autofree char *dropped = g_strdup_printf("%ld", json_get_int(own, "dropped"));

        table_add(table, table_cell(webhook, "id"), table_cell(webhook, "name"),
                  table_cell(own, "key"), table_cell(webhook, "url"), events, delivered, dropped,
                  json_get_flag(webhook, "enabled") ? status : "disabled", NULL);
    }
    return webhooks ? cli_print(cli, webhooks, table) : CLI_FAILED;
}

static int remove_webhook(struct client *client, const char *name, struct error *err)
{
    return client_delete(client, WEBHOOKS "/", name, err);
}

static int run_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_webhook, err);
}

static const struct option_spec create_options[] = {
    { "event", 0, "TYPE",
      "created, updated, paused, resumed, checkpointed or killed (default: all)" },
    { "secret-env", 0, "VARIABLE", "sign with this variable's value, and print no new secret" },
    { 0 },
};

const struct cli_command webhook_create_command = {
    .name = "webhook create",
    .usage = "NAME URL [OPTIONS]",
    .summary = "Send signed events to a URL, and print the secret once",
    .run = run_create,
    .min_words = 2,
    .max_words = 2,
    .options = { create_options },
};

const struct cli_command webhook_ls_command = {
    .name = "webhook ls",
    .usage = "",
    .summary = "List the webhooks, and how their deliveries go",
    .run = run_ls,
};

const struct cli_command webhook_rm_command = {
    .name = "webhook rm",
    .usage = "NAME...",
    .summary = "Remove webhooks, by name or id",
    .run = run_rm,
    .min_words = 1,
    .max_words = G_MAXINT,
};
