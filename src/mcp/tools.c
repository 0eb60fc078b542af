#include "mcp/tools.h"

#include "base/embedded.h"
#include "mcp/schema.h"

static const struct {
    const char *name;
    tool *run;
} tools[] = {
    { "sandbox_run", tool_run },
    { "sandbox_create", tool_create },
    { "sandbox_exec", tool_exec },
    { "sandbox_fork", tool_fork },
    { "sandbox_list", tool_list },
    { "sandbox_remove", tool_remove },
    { "file_read", tool_file_read },
    { "file_write", tool_file_write },
    { "workspace_diff", tool_workspace_diff },
    { "workspace_apply", tool_workspace_apply },
    { "snapshot_create", tool_snapshot_create },
    { "snapshot_list", tool_snapshot_list },
};

json_t *tools_offered(const struct mcp_settings *settings)
{
    AUTO_JSON *catalogue = json_loads(embedded_mcp_tools, 0, NULL);
    json_t *offered = json_array();
    const json_t *description;
    size_t i;

    json_array_foreach (json_object_get(catalogue, "tools"), i, description)
        if (settings->write_back ||
            strcmp(json_get_text(description, "name"), "workspace_apply") != 0)
            json_array_append_new(offered,
                                  schema_expand(description, json_object_get(catalogue, "parts")));
    return offered;
}

static json_t *run(const json_t *description, struct invocation *invocation, struct error *err)
{
    if (schema_apply(json_object_get(description, "inputSchema"), invocation->arguments, err) < 0)
        return NULL;

    AUTO(client_freep)
    struct client *client = invocation->client = invocation_new_client(invocation, err);
    size_t i = 0;
    while (strcmp(tools[i].name, json_get_text(description, "name")) != 0)
        i++;
    return client ? tools[i].run(invocation, err) : NULL;
}

json_t *tools_call(const json_t *description, struct invocation *invocation)
{
    struct error err;
    json_t *result = run(description, invocation, &err);
    g_autofree char *text = result ? json_encode(result, 0) : g_strdup(err.message);

    return json_pack("{s:[{s:s, s:o}], s:o*, s:b}", "content", "type", "text", "text",
                     json_text(text), "structuredContent", result, "isError", !result);
}
