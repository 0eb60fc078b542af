/* serve, shutdown and version. */
#include "base/io.h"
#include "base/wait.h"
#include "cli/cli.h"
#include "cli/output.h"
#include "daemon/daemon.h"

#include <fcntl.h>
#include <sys/pidfd.h>

enum { EXIT_WAIT_MS = 300 * 1000 };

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
    if (daemon_run(&extra, &ready, err) == 0)
        return 0;
    if (ready < 0)
        return CLI_FAILED;

    /* The client that started us reports it. */
    AUTO_JSON *failure = json_pack("{s:o, s:s}", "message", json_text(err->message), "error_code",
                                   error_kind_name(err->kind));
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
    else if (killed)
        output_line("the daemon has stopped, and killed %ld sandbox%s", killed,
                    killed == 1 ? "" : "es");
    else
        output_line("the daemon has stopped; no sandbox is running");
}

json_t *cli_stop_daemon(struct cli *cli, bool kill, bool pause, struct error *err)
{
    AUTO_JSON *reply = cli_ask(cli, "POST", "/ramet/v1/shutdown",
                               json_pack("{s:b, s:b}", "kill", kill, "pause", pause), err);
    AUTO(closep)
    int daemon = reply && client_is_local(cli->client)
                     ? pidfd_open((pid_t)json_get_int(reply, "pid"), 0)
                     : -1;

    if (daemon < 0 || wait_fd(wait_for_ms(EXIT_WAIT_MS), daemon, POLLIN, err) == 0)
        return TAKE(reply);
    error_wrap(err, "wait for the daemon to end");
    return NULL;
}

static int run_shutdown(struct cli *cli, struct error *err)
{
    bool kill = args_flag(&cli->args, "kill");
    bool pause = args_flag(&cli->args, "pause");
    AUTO_JSON *reply = NULL;

    /* Sandboxes that an earlier daemon left running take a daemon to kill or pause. */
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
    return 0;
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
    .usage = "[--listen ADDR] [--tls-certificate FILE --tls-key FILE]",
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
