/* mcp: reads the options that limit what a model may do, and runs the MCP server. */
#include "base/text.h"
#include "cli/cmd/cmd.h"
#include "cli/cmd/creation.h"
#include "cli/cmd/image.h"
#include "cli/cmd/network.h"
#include "cli/env_file.h"
#include "cli/session.h"
#include "mcp/server.h"
#include "mcp/stages.h"

enum {
    DEFAULT_MAX_SANDBOXES = 32,
    DEFAULT_MAX_OUTPUT_BYTES = 32 * 1024,
    LEAST_MAX_OUTPUT_BYTES = 1024,
};

static int copy_in(const void *args, struct client *client, const struct target *target,
                   struct error *err)
{
    return creation_copy(args, "copy-in", client, target, err);
}

static int read_settings(const struct args *args, struct mcp_settings *settings, struct error *err)
{
    if (args_count(args, "max-sandboxes", 1, 10000, &settings->max_sandboxes, err) < 0 ||
        args_size(args, "max-output", &settings->max_output_bytes, err) < 0)
        return -1;
    if (settings->max_output_bytes < LEAST_MAX_OUTPUT_BYTES ||
        settings->max_output_bytes > 16 * MIB)
        return error_set(err, ERROR_INVALID, "--max-output must be from 1K to 16M");
    if (settings->write_back && !settings->workspace)
        return error_set(err, ERROR_INVALID, "--write-back needs --workspace DIR");
    if (settings->stages && stages_check_set(settings->stages, err) < 0)
        return -1;
    if (json_object_set_new(settings->request, "envVars", env_from_args(args, err)) < 0)
        return -1;
    return 0;
}

static int run_mcp(struct cli *cli, struct error *err)
{
    const struct args *args = &cli->args;
    AUTO_JSON *request = creation_request(args, true, err);
    struct mcp_settings settings = {
        .request = request,
        .prepare = copy_in,
        .prepare_data = args,
        .workspace = args_text(args, "workspace"),
        .write_back = args_flag(args, "write-back"),
        .stages = args_text(args, "stages"),
        .no_git = args_flag(args, "no-git"),
        .no_ports = args_flag(args, "no-ports"),
        .keep_snapshots = args_flag(args, "keep-snapshots"),
        .allow_shared = args_flag(args, "allow-shared"),
        .max_sandboxes = DEFAULT_MAX_SANDBOXES,
        .max_output_bytes = DEFAULT_MAX_OUTPUT_BYTES,
    };

    cli->json = false; /* Standard output belongs to the MCP client. */
    if (!request || read_settings(args, &settings, err) < 0)
        return CLI_BAD_USAGE;
    return image_pull_for(cli, request, err) < 0 || mcp_serve(&settings, err) < 0 ? CLI_FAILED : 0;
}

static const struct option_spec mcp_options[] = {
    { "workspace", 0, "DIR",
      "copy this project to /workspace in each sandbox, honouring .gitignore" },
    { "write-back", 0, NULL, "let the model apply a sandbox's changes to DIR" },
    { "no-git", 0, NULL, "do not make /workspace a git repository" },
    { "no-ports", 0, NULL, "do not let the model forward ports on loopback" },
    { "stages", 0, "SET", "let the model keep stages in this set, which outlasts the server" },
    { "max-sandboxes", 0, "N", "how many the model may have at once (default: 32)" },
    { "max-output", 0, "SIZE", "of each stream, file or diff in a result (default: 32K)" },
    { "keep-snapshots", 0, NULL, "do not remove the model's snapshots at the end" },
    { "allow-shared", 0, NULL, "fork and snapshot although a generator of keys cannot be renewed" },
    { 0 },
};

const struct cli_command mcp_command = {
    .name = "mcp",
    .usage = "[--workspace DIR] [--write-back] [OPTIONS]",
    .summary = "Serve the Model Context Protocol on standard input and output",
    .run = run_mcp,
    .options = { mcp_options, creation_options, network_options, size_options,
                 session_env_options },
};
