/* key create, key ls, key update and key rm. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/cmd/network.h"
#include "cli/output.h"

#define KEYS "/ramet/v1/keys"

/* Sets `member` if the option is given. 0 lifts the limit. */
static int add_size(const struct args *args, const char *option, json_t *rights, const char *member,
                    struct error *err)
{
    const char *text = args_text(args, option);
    uint64_t bytes = 0;

    if (!text)
        return 0;
    if (strcmp(text, "0") != 0 && args_size(args, option, &bytes, err) < 0)
        return -1;
    return json_object_set_new(rights, member, json_integer((json_int_t)bytes));
}

/* Returns the rights that the options give, and no others. */
static json_t *read_rights(const struct args *args, struct error *err)
{
    static const char *const lists[][2] = { { "broker", "brokers" },
                                            { "credential", "credentials" },
                                            { "registry", "registries" },
                                            { "share", "shares" } };
    AUTO_JSON *rights = json_object();
    int64_t sandboxes = -1;
    int64_t ttl_ms = -1;

    if (args_count(args, "max-sandboxes", 0, G_MAXINT, &sandboxes, err) < 0 ||
        args_duration(args, "max-ttl", &ttl_ms, err) < 0 ||
        add_size(args, "max-memory", rights, "max_memory_bytes", err) < 0 ||
        add_size(args, "max-storage", rights, "max_storage_bytes", err) < 0 ||
        network_add_ceiling(args, rights, err) < 0)
        return NULL;
    if (sandboxes >= 0)
        json_object_set_new(rights, "max_sandboxes", json_integer(sandboxes));
    if (ttl_ms >= 0)
        json_object_set_new(rights, "max_ttl_ms", json_integer(ttl_ms));
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        if (args_text(args, lists[i][0]))
            json_object_set_new(rights, lists[i][1], cli_list_option(args, lists[i][0]));
    return TAKE(rights);
}

static int run_create(struct cli *cli, struct error *err)
{
    json_t *body = read_rights(&cli->args, err);

    if (!body)
        return CLI_BAD_USAGE;
    json_object_set_new(body, "name", json_text(cli->args.words[0]));

    AUTO_JSON *key = cli_ask(cli, "POST", KEYS, body, err);
    if (!key)
        return CLI_FAILED;
    if (!cli->json)
        output_line("%s", table_cell(key, "key"));
    return cli_print(cli, key, NULL);
}

static int run_update(struct cli *cli, struct error *err)
{
    g_autofree char *path = client_path(KEYS "/", cli->args.words[0], "");
    AUTO_JSON *rights = read_rights(&cli->args, err);

    if (rights && json_object_size(rights) == 0)
        error_set(err, ERROR_INVALID, "give an option to change");
    if (json_object_size(rights) == 0)
        return CLI_BAD_USAGE;

    AUTO_JSON *key = cli_ask(cli, "PATCH", path, TAKE(rights), err);
    return key ? cli_print(cli, key, NULL) : CLI_FAILED;
}

static char *count_text(uint64_t count)
{
    return g_strdup_printf("%lu", count);
}

/* Returns "USED", or "USED of LIMIT". */
static char *usage_cell(const json_t *key, const char *member, char *(*text)(uint64_t number))
{
    g_autofree char *limit_member = g_strconcat("max_", member, NULL);
    g_autofree char *used = text((uint64_t)json_get_int(json_object_get(key, "used"), member));
    g_autofree char *limit = text((uint64_t)json_get_int(key, limit_member));

    return g_strjoin(" of ", used, json_get_int(key, limit_member) ? limit : NULL, NULL);
}

static char *network_cell(const json_t *network)
{
    const json_t *allow = json_object_get(network, "allow");
    bool is_public = strcmp(table_cell(network, "mode"), "public") == 0;
    GString *text = g_string_new(is_public ? "public" : json_array_size(allow) ? "" : "none");

    for (size_t i = 0; i < json_array_size(allow); i++)
        g_string_append_printf(text, "%s%s", text->len ? "," : "",
                               json_string_value(json_array_get(allow, i)));
    return g_string_free(text, FALSE);
}

static int run_ls(struct cli *cli, struct error *err)
{
    AUTO_JSON *keys = cli_ask(cli, "GET", KEYS, NULL, err);
    g_autoptr(GPtrArray) table = table_new();
    const json_t *key;
    size_t i;

    table_add(table, "NAME", "SANDBOXES", "MEMORY", "STORAGE", "MAX TTL", "NETWORK", NULL);
    json_array_foreach (keys, i, key) {
        int64_t ttl_ms = json_get_int(key, "max_ttl_ms");
        g_autofree char *sandboxes = usage_cell(key, "sandboxes", count_text);
        g_autofree char *memory = usage_cell(key, "memory_bytes", text_size);
        g_autofree char *storage = usage_cell(key, "storage_bytes", text_size);
        g_autofree char *ttl = ttl_ms ? g_strdup_printf("%lds", ttl_ms / 1000) : g_strdup("-");
        g_autofree char *network = network_cell(json_object_get(key, "network"));

        table_add(table, table_cell(key, "name"), sandboxes, memory, storage, ttl, network, NULL);
    }
    return keys ? cli_print(cli, keys, table) : CLI_FAILED;
}

static int remove_key(struct client *client, const char *name, struct error *err)
{
    return client_delete(client, KEYS "/", name, err);
}

static int run_rm(struct cli *cli, struct error *err)
{
    return cli_remove_each(cli, remove_key, err);
}

static const struct option_spec rights_options[] = {
    { "max-sandboxes", 0, "N", "how many may run at once (default: 0, for no limit)" },
    { "max-memory", 0, "SIZE", "what their memory sizes may add up to" },
    { "max-storage", 0, "SIZE", "for its images, snapshots, volumes and paused sandboxes" },
    { "max-ttl", 0, "DURATION", "the longest time to live" },
    { "network", 0, "public|none", "the most that its sandboxes may reach (default: public)" },
    { "allow", 0, "HOST[:PORT]", "a name, *.suffix, address or range that they may reach" },
    { "broker", 0, "NAME", "a broker that it may use" },
    { "credential", 0, "NAME", "a credential that it may use" },
    { "registry", 0, "HOST", "a registry that it may import from (default: docker.io)" },
    { "share", 0, "NAME", "an image, snapshot, template or volume of yours that it may read" },
    { 0 },
};

const struct cli_command key_create_command = {
    .name = "key create",
    .usage = "NAME [OPTIONS]",
    .summary = "Make an API key that sees only its own things, and print it once",
    .run = run_create,
    .min_words = 1,
    .max_words = 1,
    .options = { rights_options },
};

const struct cli_command key_ls_command = {
    .name = "key ls",
    .usage = "",
    .summary = "List the keys, with their quotas and what they use",
    .run = run_ls,
};

const struct cli_command key_update_command = {
    .name = "key update",
    .usage = "NAME OPTIONS",
    .summary = "Change what a key may do",
    .run = run_update,
    .min_words = 1,
    .max_words = 1,
    .options = { rights_options },
};

const struct cli_command key_rm_command = {
    .name = "key rm",
    .usage = "NAME...",
    .summary = "Revoke keys, and pause their sandboxes",
    .run = run_rm,
    .min_words = 1,
    .max_words = G_MAXINT,
};
