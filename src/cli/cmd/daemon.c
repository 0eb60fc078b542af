/* serve, shutdown, version, env and events: the commands about the daemon itself. */
#include "daemon/daemon.h"
#include "base/deferred.h"
#include "base/io.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"

#include <fcntl.h>

#define LOOPBACK_PATH "/ramet/v1/loopback"

static int run_serve(struct cli *cli, struct error *err)
{
    const char *address = args_text(&cli->args, "listen");
    const char *certificate = args_text(&cli->args, "tls-certificate");
    const char *key = args_text(&cli->args, "tls-key");
    AUTO(listener_clear) struct listener extra = { 0 };
    int64_t ready_fd = -1;

    if (args_count(&cli->args, "ready-fd", 3, G_MAXINT, &ready_fd, err) < 0)
        return CLI_BAD_USAGE;
    if (address && listener_parse(address, &extra, err) < 0) {
        error_wrap(err, "--listen");
        return CLI_BAD_USAGE;
    }

    if ((certificate || key) && tls_load(certificate, key, &extra.tls, err) < 0)
        return CLI_BAD_USAGE;

    AUTO(closep) int ready = (int)ready_fd;
    if (deferred_load_all(err) == 0 &&
        daemon_run(&extra, args_flag(&cli->args, "pause-on-signal"), &ready, err) == 0)
        return 0;
    if (ready < 0)
        return CLI_FAILED;

    /* The client that started this daemon reports the failure. */
    AUTO_JSON *failure = json_from_error(err);
    g_autofree char *text = json_encode(failure, 0);
    io_write_all(ready, text, strlen(text));
    return 1;
}

static void describe_shutdown(const json_t *reply)
{
    int64_t running = json_get_int(reply, "running");
    int64_t paused = json_get_int(reply, "paused");
    int64_t killed = json_get_int(reply, "killed");

    if (running)
        output_line("the daemon has stopped; %ld %s on, and the next command adopts %s", running,
                    running == 1 ? "sandbox runs" : "sandboxes run", running == 1 ? "it" : "them");
    else if (paused)
        output_line("the daemon has stopped, and paused %ld sandbox%s", paused,
                    paused == 1 ? "" : "es");
    else if (killed || json_array_size(json_object_get(reply, "kept")) > 0)
        output_line("the daemon has stopped, and killed %ld sandbox%s", killed,
                    killed == 1 ? "" : "es");
    else
        output_line("the daemon has stopped; no sandbox is running");
}

static int run_shutdown(struct cli *cli, struct error *err)
{
    bool kill = args_flag(&cli->args, "kill");
    bool pause = args_flag(&cli->args, "pause");
    AUTO_JSON *reply = NULL;

    /* Killing or pausing the sandboxes that an earlier daemon left running needs a new daemon. */
    cli->client = client_new(kill || pause, err);
    if (!cli->client && err->kind == ERROR_NOT_RUNNING) {
        reply = json_pack("{s:b}", "stopped", false);
        if (cli->json)
            output_json(reply);
        else
            output_line("%s", err->message);
        return 0;
    }
    if (!cli->client || !(reply = cli_stop_daemon(cli, kill, pause, err)))
        return CLI_FAILED;
    json_object_set_new(reply, "stopped", json_true());
    if (cli->json)
        output_json(reply);
    else
        describe_shutdown(reply);

    const json_t *kept = json_object_get(reply, "kept");
    for (size_t i = 0; i < json_array_size(kept); i++)
        output_notice("sandbox %s is kept, since its writes to a volume could not be committed; "
                      "`ramet rm` says why",
                      json_string_value(json_array_get(kept, i)));
    return json_array_size(kept) > 0;
}

static int run_version(struct cli *cli, struct error *err)
{
    const struct call call = { .method = "GET", .path = "/ramet/v1/version" };
    AUTO_JSON *daemon = NULL;

    cli->client = client_new(false, err);
    if (cli->client)
        client_call(cli->client, &call, &daemon, err);

    AUTO_JSON *versions = json_pack("{s:s, s:O?}", "version", RAMET_VERSION, "daemon", daemon);
    if (cli->json) {
        output_json(versions);
        return 0;
    }
    output_line("ramet " RAMET_VERSION);
    if (daemon)
        output_line("daemon %s, pid %ld", table_cell(daemon, "version"),
                    json_get_int(daemon, "pid"));
    return 0;
}

static const struct option_spec serve_options[] = {
    { "pause-on-signal", 0, NULL, "when a signal stops the daemon, pause the running sandboxes" },
    { "listen", 0, "ADDR", "also serve PORT on loopback, HOST:PORT or unix:PATH" },
    { "tls-certificate", 0, "FILE", "serve that address over TLS, with this PEM chain" },
    { "tls-key", 0, "FILE", "its PEM key" },
    { "ready-fd", 0, "FD", NULL },
    { 0 },
};

static const struct option_spec shutdown_options[] = {
    { "kill", 0, NULL, "first remove every sandbox that is not paused" },
    { "pause", 0, NULL, "first pause every running sandbox" },
    { 0 },
};

const struct cli_command serve_command = {
    .name = "serve",
    .usage = "[--listen ADDR] [--tls-certificate FILE --tls-key FILE] [--pause-on-signal]",
    .summary = "Run the daemon in the foreground",
    .run = run_serve,
    .options = { serve_options },
};

const struct cli_command shutdown_command = {
    .name = "shutdown",
    .usage = "[--pause|--kill]",
    .summary = "Stop the daemon; sandboxes run on",
    .run = run_shutdown,
    .options = { shutdown_options },
};

const struct cli_command version_command = {
    .name = "version",
    .usage = "",
    .summary = "Print the version",
    .run = run_version,
};

/* Returns {url, api_key} for the SDKs. If RAMET_URL is an HTTP address, the SDKs use that. */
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

/* Adds `host` to no_proxy. A proxy would connect to its own loopback, and would see the API key. */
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
    json_t *variables = json_pack("{s:s, s:s, s:s, s:s, s:s}", "E2B_API_URL", url,
                                  "E2B_SANDBOX_URL", url, "E2B_VOLUME_API_URL", url, "E2B_API_KEY",
                                  table_cell(port, "api_key"), "E2B_DOMAIN", domain);

    /* With E2B_DEBUG set, the SDKs skip the control plane. */
    if (is_set("E2B_DEBUG"))
        json_object_set_new(variables, "E2B_DEBUG", json_string("false"));
    if (loopback)
        avoid_proxy(variables, "127.0.0.1");
    return variables;
}

static int print_variables(const struct cli *cli, json_t *variables)
{
    const char *name;
    json_t *value;

    if (cli->json)
        return cli_print(cli, variables, NULL);
    json_object_foreach (variables, name, value) {
        g_autofree char *quoted = g_shell_quote(json_string_value(value));

        output_line("export %s=%s", name, quoted);
    }
    return 0;
}

static int run_docker_env(struct cli *cli, const char *reference, struct error *err)
{
    static const char *const overruling[] = { "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY",
                                              "DOCKER_CERT_PATH" };
    g_autofree char *path = client_path("/ramet/v1/sandboxes/", reference, "/docker");

    if (args_flag(&cli->args, "close")) {
        error_set(err, ERROR_INVALID, "give either --docker or --close, not both");
        return CLI_BAD_USAGE;
    }

    AUTO_JSON *forward = cli_ask(cli, "POST", path, json_object(), err);
    if (!forward)
        return CLI_FAILED;

    AUTO_JSON *variables = json_pack("{s:s}", "DOCKER_HOST", table_cell(forward, "address"));
    for (size_t i = 0; i < COUNT_OF(overruling); i++)
        if (is_set(overruling[i]))
            json_object_set_new(variables, overruling[i], json_string(""));
    return print_variables(cli, variables);
}

static int run_env(struct cli *cli, struct error *err)
{
    if (args_text(&cli->args, "docker"))
        return run_docker_env(cli, args_text(&cli->args, "docker"), err);
    if (args_flag(&cli->args, "close")) {
        AUTO_JSON *done = cli_ask(cli, "DELETE", LOOPBACK_PATH, NULL, err);
        AUTO_JSON *report = json_pack("{s:b}", "closed", true);

        return done ? cli_print(cli, report, NULL) : CLI_FAILED;
    }

    /* Run the setup now, because an SDK would time out if its first create had to wait for it. */
    AUTO_JSON *set_up = cli_set_up(cli, NULL, err);
    AUTO_JSON *port = set_up ? find_port(cli, err) : NULL;
    if (!port)
        return CLI_FAILED;

    AUTO_JSON *variables = variables_for(port);
    return print_variables(cli, variables);
}

static const struct option_spec env_options[] = {
    { "close", 0, NULL, "close the port that an earlier `env` opened" },
    { "docker", 0, "ID", "print a DOCKER_HOST for this sandbox's engine instead" },
    { 0 },
};

const struct cli_command env_command = {
    .name = "env",
    .usage = "[--close|--docker ID]",
    .summary = "Print the variables that point E2B's SDKs here: eval \"$(ramet env)\"",
    .run = run_env,
    .options = { env_options },
};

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
        json_object_del(event, "id");
        json_object_del(event, "labels");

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
