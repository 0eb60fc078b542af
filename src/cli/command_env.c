/* env: the variables that point E2B's SDKs at this daemon. */
#include "cli/cli.h"
#include "cli/output.h"

#define LOOPBACK_PATH "/ramet/v1/loopback"

/* {url, api_key}. A daemon on TCP is used as this process reaches it. */
static json_t *find_port(struct cli *cli, struct error *err)
{
    const char *url = g_getenv("RAMET_URL");

    if (!url || !g_str_has_prefix(url, "http"))
        return cli_ask(cli, "PUT", LOOPBACK_PATH, json_object(), err);

    g_autofree char *base = g_strndup(url, strlen(url) - g_str_has_suffix(url, "/"));
    return json_pack("{s:o, s:o}", "url", json_text(base), "api_key",
                     json_text(g_getenv("RAMET_API_KEY")));
}

static bool is_set(const char *name)
{
    const char *value = g_getenv(name);

    return value && *value;
}

/* Through a proxy, loopback would be the proxy's own, and the key would go there. */
static void avoid_proxy(json_t *variables, const char *host)
{
    static const char *const proxies[] = { "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY" };
    const char *old = g_getenv(is_set("no_proxy") ? "no_proxy" : "NO_PROXY");
    g_autofree char *list = g_strjoin(",", host, old && *old ? old : NULL, NULL);

    for (size_t i = 0; i < COUNT_OF(proxies); i++)
        if (is_set(proxies[i]) && !(old && strstr(old, host)))
            json_object_update_new(variables, json_pack("{s:o, s:o}", "no_proxy", json_text(list),
                                                        "NO_PROXY", json_text(list)));
}

static json_t *variables_for(const json_t *port)
{
    const char *url = table_cell(port, "url");
    const char *authority = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;
    bool loopback = g_str_has_prefix(authority, "127.0.0.1:");
    g_autofree char *domain =
        loopback ? g_strconcat("localhost", strchr(authority, ':'), NULL) : g_strdup(authority);
    json_t *variables =
        json_pack("{s:s, s:s, s:s, s:s}", "E2B_API_URL", url, "E2B_SANDBOX_URL", url, "E2B_API_KEY",
                  table_cell(port, "api_key"), "E2B_DOMAIN", domain);

    /* With it, the SDKs skip the control plane. */
    if (is_set("E2B_DEBUG"))
        json_object_set_new(variables, "E2B_DEBUG", json_string("false"));
    if (loopback)
        avoid_proxy(variables, "127.0.0.1");
    return variables;
}

static int run_env(struct cli *cli, struct error *err)
{
    const char *name;
    json_t *value;

    if (args_flag(&cli->args, "close")) {
        AUTO_JSON *done = cli_ask(cli, "DELETE", LOOPBACK_PATH, NULL, err);
        AUTO_JSON *report = json_pack("{s:b}", "closed", true);

        return done ? cli_print(cli, report, NULL) : CLI_FAILED;
    }

    /* An SDK would give up on a first create that has to wait for this. */
    AUTO_JSON *set_up = cli_set_up(cli, NULL, err);
    AUTO_JSON *port = set_up ? find_port(cli, err) : NULL;
    if (!port)
        return CLI_FAILED;

    AUTO_JSON *variables = variables_for(port);
    if (cli->json)
        return cli_print(cli, variables, NULL);
    json_object_foreach (variables, name, value) {
        g_autofree char *quoted = g_shell_quote(json_string_value(value));

        output_line("export %s=%s", name, quoted);
    }
    return 0;
}

static const struct option_spec env_options[] = {
    { "close", 0, NULL, "close the port that an earlier `env` opened" },
    { 0 },
};

const struct cli_command env_command = {
    .name = "env",
    .usage = "[--close]",
    .summary = "Print the variables that point E2B's SDKs here: eval \"$(ramet env)\"",
    .run = run_env,
    .options = { env_options },
};
