/* setup, doctor and audit: the commands that prepare and check this host. */
#include "cli/cmd/cmd.h"
#include "cli/output.h"
#include "client/control_plane.h"
#include "jail/apparmor.h"

enum { AUDIT_MIN_CHILDREN = 2, AUDIT_MAX_CHILDREN = 100 };

static int run_setup(struct cli *cli, struct error *err)
{
    bool interpreter = args_flag(&cli->args, "code-interpreter");
    bool docker = args_flag(&cli->args, "docker");
    AUTO_JSON *done =
        cli_set_up(cli,
                   json_pack("{s:b, s:b, s:b}", "refresh", args_flag(&cli->args, "refresh"),
                             "code_interpreter", interpreter, "docker", docker),
                   err);

    if (!done)
        return CLI_FAILED;
    if (cli->json)
        output_json(done);
    else
        output_line("ready: kernel %s, image %s%s%s%s%s", table_cell(done, "kernel"),
                    table_cell(done, "image"), interpreter ? ", template " : "",
                    interpreter ? table_cell(done, "template") : "", docker ? ", template " : "",
                    docker ? table_cell(done, "docker_template") : "");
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

/* An AppArmor profile applies only to new processes, so a running daemon is stopped. */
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

    /* Continue after a failed setup, because the table then shows the cause. */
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
    { "docker", 0, NULL, "also build the template 'docker', with the engine running" },
    { 0 },
};

static const struct option_spec doctor_options[] = {
    { "fix", 0, NULL, "install what is missing: the kernel, the image, an AppArmor profile" },
    { 0 },
};

const struct cli_command setup_command = {
    .name = "setup",
    .usage = "[--refresh] [--code-interpreter] [--docker]",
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

static void print_audit(const json_t *report)
{
    g_autoptr(GPtrArray) table = table_new();
    int64_t children = json_get_int(report, "children");
    const json_t *row;
    size_t i;

    table_add(table, "SOURCE", "RESEALED", "UNSEALED", "NOTE", NULL);
    json_array_foreach (json_object_get(report, "rows"), i, row) {
        g_autofree char *resealed =
            g_strdup_printf("%ld of %ld", json_get_int(row, "distinct"), children);
        g_autofree char *unsealed =
            g_strdup_printf("%ld of %ld", json_get_int(row, "control_distinct"), children);
        const char *note = json_get_text(row, "note");

        table_add(table, table_cell(row, "source"), resealed, unsealed, note ? note : "", NULL);
    }
    output_line("Distinct values among %ld resealed children, and among %ld unsealed controls:\n",
                children, children);
    table_print(table);
    if (json_object_get(report, "nodes"))
        output_line("\nThe children ran on %zu of the cluster's nodes.",
                    json_array_size(json_object_get(report, "nodes")));
    output_line("\n%s", json_get_flag(report, "ok") ? "PASS: no promised source repeats."
                                                    : "FAIL: a promised source repeats.");
}

static json_t *ask_audit(struct cli *cli, json_t *body, struct error *err)
{
    return client_job(cli->client, "/ramet/v1/audit", json_incref(body), output_progress, NULL,
                      err);
}

static void add_process(GPtrArray *table, const json_t *process)
{
    g_autofree char *pid = g_strdup_printf("%ld", json_get_int(process, "pid"));
    const char *shown_pid = json_get_int(process, "pid") ? pid : "-";
    const json_t *generators = json_object_get(process, "generators");
    const json_t *one;
    size_t i;

    if (json_array_size(generators) == 0)
        table_add(table, shown_pid, table_cell(process, "command"), table_cell(process, "risk"),
                  "-", "-", table_cell(process, "what"), NULL);
    json_array_foreach (generators, i, one) {
        const char *reason = json_get_text(one, "reason");
        g_autofree char *generator = g_strdup_printf("%s%s%s", table_cell(one, "generator"),
                                                     reason ? ": " : "", reason ? reason : "");

        table_add(table, i ? "" : shown_pid, i ? "" : table_cell(process, "command"),
                  i ? "" : table_cell(process, "risk"), table_cell(one, "outcome"),
                  json_get_flag(one, "keys") ? "yes" : "no", generator, NULL);
    }
}

static void print_fork_report(const json_t *report)
{
    g_autoptr(GPtrArray) table = table_new();
    const json_t *process;
    size_t i;

    table_add(table, "PID", "COMMAND", "RISK", "IN A FORK", "KEYS", "GENERATOR", NULL);
    json_array_foreach (json_object_get(report, "processes"), i, process)
        add_process(table, process);
    table_print(table);
    if (!json_get_flag(report, "ok"))
        output_line("\nFAIL: a fork would be %s", table_cell(report, "refusal"));
    else if (json_get_text(report, "strict_refusal"))
        output_line("\nPASS: a fork would go ahead, though not with --strict.");
    else
        output_line("\nPASS: a fork would go ahead, also with --strict.");
}

static int run_fork_report(struct cli *cli, const char *sandbox, struct error *err)
{
    const struct args *args = &cli->args;

    if (args_text(args, "count") || args_text(args, "from") || args_text(args, "kernel")) {
        error_set(err, ERROR_INVALID, "--sandbox goes without --count, --from and --kernel");
        return CLI_BAD_USAGE;
    }

    AUTO_JSON *report =
        cli_client(cli, err) ? client_sandbox_audit(cli->client, sandbox, err) : NULL;
    if (!report)
        return CLI_FAILED;
    if (cli->json)
        output_json(report);
    else
        print_fork_report(report);
    return !json_get_flag(report, "ok");
}

static int run_audit(struct cli *cli, struct error *err)
{
    const char *sandbox = args_text(&cli->args, "sandbox");
    int64_t count = 0;

    if (sandbox)
        return run_fork_report(cli, sandbox, err);
    if (args_count(&cli->args, "count", AUDIT_MIN_CHILDREN, AUDIT_MAX_CHILDREN, &count, err) < 0)
        return CLI_BAD_USAGE;
    if (!cli_client(cli, err))
        return CLI_FAILED;

    AUTO_JSON *body = json_pack(
        "{s:o, s:o, s:o*}", "from", json_text(args_text(&cli->args, "from")), "kernel",
        json_text(args_text(&cli->args, "kernel")), "count", count ? json_integer(count) : NULL);
    cli_add_machine(body);
    AUTO_JSON *report = ask_audit(cli, body, err);
    if (!report && cli_set_up_if_needed(cli, err))
        report = ask_audit(cli, body, err);
    if (!report)
        return CLI_FAILED;
    if (cli->json)
        output_json(report);
    else
        print_audit(report);
    return !json_get_flag(report, "ok");
}

static const struct option_spec audit_options[] = {
    { "count", 'n', "N", "children, and as many controls: 2 to 100 (default: 8)" },
    { "from", 0, "NAME", "image or snapshot to audit (default: base)" },
    { "kernel", 0, "NAME", "kernel to audit (default: see kernel ls)" },
    { "sandbox", 0, "ID", "instead, say what a fork of this sandbox would renew, keep and share" },
    { 0 },
};

const struct cli_command audit_command = {
    .name = "audit",
    .usage = "[-n N] [--from NAME] | --sandbox ID",
    .summary = "Show that forks differ where unsealed clones repeat",
    .run = run_audit,
    .options = { audit_options },
};
