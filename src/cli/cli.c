#include "cli/cli.h"

#include "base/wait.h"
#include "cli/output.h"
#include "client/control_plane.h"

#include <sys/pidfd.h>

enum { EXIT_WAIT_MS = 300 * 1000 };

struct client *cli_client(struct cli *cli, struct error *err)
{
    if (!cli->client)
        cli->client = client_new(true, err);
    return cli->client;
}

json_t *cli_target(struct cli *cli, const char *reference, struct target *target, struct error *err)
{
    json_t *sandbox =
        cli_client(cli, err) ? client_sandbox_get(cli->client, reference, target, err) : NULL;

    if (target && !cli->json && json_get_flag(sandbox, "waiting"))
        output_notice("the sandbox is waiting: %s", json_get_text(sandbox, "reason"));
    return sandbox;
}

json_t *cli_json_text(const char *what, const char *text, struct error *err)
{
    json_t *value = json_string(text);

    if (!value)
        error_set(err, ERROR_INVALID, "%s is not UTF-8 text: %.100s", what, text);
    return value;
}

void cli_add_machine(json_t *request)
{
    static const char *const settings[][2] = { { "vmm", "RAMET_VMM" }, { "accel", "RAMET_ACCEL" } };

    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *value = g_getenv(settings[i][1]);
        if (value && *value)
            json_object_set_new(request, settings[i][0], json_text(value));
    }
}

json_t *cli_set_up(struct cli *cli, json_t *options, struct error *err)
{
    AUTO_JSON *body = options ? options : json_object();

    if (!cli_client(cli, err))
        return NULL;
    return client_job(cli->client, "/ramet/v1/setup", TAKE(body), output_progress, NULL, err);
}

bool cli_set_up_if_needed(struct cli *cli, struct error *err)
{
    AUTO_JSON *done = err->kind == ERROR_NOT_SET_UP ? cli_set_up(cli, NULL, err) : NULL;

    return done;
}

json_t *cli_ask(struct cli *cli, const char *method, const char *path, json_t *body,
                struct error *err)
{
    AUTO_JSON *owned = body;
    const struct call call = { .method = method, .path = path, .body = owned };
    json_t *reply = NULL;

    if (!cli_client(cli, err) || client_call(cli->client, &call, &reply, err) < 0)
        return NULL;
    return reply ? reply : json_null();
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

int cli_print(const struct cli *cli, const json_t *json, const GPtrArray *table)
{
    if (cli->json)
        output_json(json);
    else if (table)
        table_print(table);
    return 0;
}

int cli_remove_each(struct cli *cli,
                    int (*remove)(struct client *client, const char *name, struct error *err),
                    struct error *err)
{
    AUTO_JSON *removed = json_array();
    AUTO_JSON *report = json_pack("{s:O}", "removed", removed);

    if (!cli_client(cli, err))
        return CLI_FAILED;
    for (int i = 0; i < cli->args.word_count; i++) {
        if (remove(cli->client, cli->args.words[i], err) == 0) {
            json_array_append_new(removed, json_text(cli->args.words[i]));
        } else if (!args_flag(&cli->args, "force") || err->kind != ERROR_NOT_FOUND) {
            json_object_set_new(report, "error", output_error_json(err));
            if (!cli->json)
                output_notice("%s", err->message);
        }
    }
    if (cli->json)
        output_json(report);
    return json_object_get(report, "error") != NULL;
}

json_t *cli_list_option(const struct args *args, const char *option)
{
    json_t *list = json_array();

    for (const char *const *value = args_all(args, option); *value; value++) {
        g_auto(GStrv) items = g_strsplit(*value, ",", -1);

        for (char **item = items; *item; item++)
            json_array_append_new(list, json_text(g_strstrip(*item)));
    }
    return list;
}
