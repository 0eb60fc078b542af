/* ui: prints a sign-in link for the web console, and opens it on a desktop. */
#include "cli/browser.h"
#include "cli/cmd/cmd.h"
#include "cli/output.h"

/* The daemon knows the address of its port on loopback, but not how others reach it. */
static char *url_of(const json_t *link)
{
    const char *local = json_get_text(link, "url");
    const char *base = local ? local : g_getenv("RAMET_URL");

    return g_strdup_printf("%.*s%s", (int)strlen(base) - g_str_has_suffix(base, "/"), base,
                           table_cell(link, "path"));
}

static void explain(const json_t *link)
{
    const char *local = json_get_text(link, "url");
    const char *port = local ? strrchr(local, ':') : NULL;

    output_notice("the link works once, within 5 minutes");
    if (port && g_getenv("SSH_CONNECTION"))
        output_notice("on your own computer, first run: ssh -N -L %s:127.0.0.1%s %s@%s", port + 1,
                      port, g_get_user_name(), g_get_host_name());
}

static int run_ui(struct cli *cli, struct error *err)
{
    AUTO_JSON *link = cli_ask(cli, "POST", "/ramet/v1/ui/links", json_object(), err);

    if (!link)
        return CLI_FAILED;

    g_autofree char *url = url_of(link);
    if (cli->json) {
        json_object_del(link, "path");
        json_object_set_new(link, "url", json_text(url));
        return cli_print(cli, link, NULL);
    }
    output_line("%s", url);
    fflush(stdout);
    if (args_flag(&cli->args, "no-open") || !isatty(STDOUT_FILENO) || !browser_is_at_hand()) {
        explain(link);
    } else if (browser_open(url, err) < 0) {
        output_notice("open the link yourself: %s", err->message);
        explain(link);
    } else {
        output_notice("opened in your browser; for another browser, run `ramet ui --no-open`");
    }
    return 0;
}

static const struct option_spec ui_options[] = {
    { "no-open", 0, NULL, "only print the link" },
    { 0 },
};

const struct cli_command ui_command = {
    .name = "ui",
    .usage = "[--no-open]",
    .summary = "Open the web console, by a one-time link",
    .run = run_ui,
    .options = { ui_options },
};
