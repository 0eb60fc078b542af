#include "cli/cli.h"

#include "cli/output.h"
#include "client/sandboxes.h"

struct client *cli_client(struct cli *cli, struct error *err)
{
    if (!cli->client)
        cli->client = client_new(true, err);
    return cli->client;
}

json_t *cli_target(struct cli *cli, const char *reference, struct target *target, struct error *err)
{
    return cli_client(cli, err) ? sandboxes_get(cli->client, reference, target, err) : NULL;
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

json_t *cli_set_up(struct cli *cli, bool refresh, struct error *err)
{
    if (!cli_client(cli, err))
        return NULL;
    return client_job(cli->client, "/ramet/v1/setup", json_pack("{s:b}", "refresh", refresh),
                      output_progress, NULL, err);
}
