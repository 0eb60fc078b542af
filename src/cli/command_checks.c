/* setup and doctor. */
#include "cli/cli.h"
#include "cli/output.h"
#include "jail/apparmor.h"

static int run_setup(struct cli *cli, struct error *err)
{
    bool interpreter = args_flag(&cli->args, "code-interpreter");
    AUTO_JSON *done =
        cli_set_up(cli,
                   json_pack("{s:b, s:b}", "refresh", args_flag(&cli->args, "refresh"),
                             "code_interpreter", interpreter),
                   err);

    if (!done)
        return CLI_FAILED;
    if (cli->json)
        output_json(done);
    else
        output_line("ready: kernel %s, image %s%s%s", table_cell(done, "kernel"),
                    table_cell(done, "image"), interpreter ? ", template " : "",
                    interpreter ? table_cell(done, "template") : "");
    return 0;
}

static json_t *examine(struct cli *cli, struct error *err)
{
    g_autoptr(GString) path = g_string_new("/ramet/v1/doctor?");
    AUTO_JSON *machine = json_object();
    const char *key;
    json_t *value;

    cli_add_machine(machine);
    json_object_foreach (machine, key, value) {
        g_autofree char *encoded = client_path("=", json_string_value(value), "&");
        g_string_append_printf(path, "%s%s", key, encoded);
    }

    return cli_ask(cli, "GET", path->str, NULL, err);
}

/* A profile applies from a program's start, so a daemon that is running makes way for a new one. */
static int allow_namespaces(struct cli *cli, struct error *err)
{
    const struct progress progress = { .report = output_progress, .hangup_fd = -1 };
    const char *url = g_getenv("RAMET_URL");
    int installed = url && *url ? 0 : apparmor_install(&progress, err);

    if (installed <= 0)
        return installed;
    cli->client = client_new(false, err);
    if (cli->client)
        json_decref(cli_stop_daemon(cli, false, false, err));
    g_clear_pointer(&cli->client, client_free);
    return 0;
}

static int run_doctor(struct cli *cli, struct error *err)
{
    g_autoptr(GPtrArray) table = table_new();
    const json_t *check;
    size_t i;

    /* If the setup fails, the table shows what stands in its way. */
    if (args_flag(&cli->args, "fix")) {
        AUTO_JSON *done = allow_namespaces(cli, err) < 0 ? NULL : cli_set_up(cli, NULL, err);
        if (!done)
            output_notice("%s", err->message);
    }

    AUTO_JSON *report = examine(cli, err);
    if (!report)
        return CLI_FAILED;
    table_add(table, "CHECK", "STATUS", "DETAIL", NULL);
    json_array_foreach (json_object_get(report, "checks"), i, check)
        table_add(table, table_cell(check, "name"), table_cell(check, "status"),
                  table_cell(check, "detail"), NULL);
    cli_print(cli, report, table);
    return !json_get_flag(report, "ok");
}

static const struct option_spec setup_options[] = {
    { "refresh", 0, NULL, "fetch today's kernel and rebuild the image, for their updates" },
    { "code-interpreter", 0, NULL, "also build the template for E2B's code-interpreter SDKs" },
    { 0 },
};

static const struct option_spec doctor_options[] = {
    { "fix", 0, NULL, "install what is missing: the kernel, the image, an AppArmor profile" },
    { 0 },
};

const struct cli_command setup_command = {
    .name = "setup",
    .usage = "[--refresh] [--code-interpreter]",
    .summary = "Install the default kernel and the base image",
    .run = run_setup,
    .options = { setup_options },
};

const struct cli_command doctor_command = {
    .name = "doctor",
    .usage = "[--fix]",
    .summary = "Check this host, and say how to fix each fault",
    .run = run_doctor,
    .options = { doctor_options },
};
