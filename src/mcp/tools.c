#include "mcp/tools.h"

#include "base/embedded.h"
#include "base/json.h"
#include "mcp/stages.h"
#include "mcp/tools_files.h"
#include "mcp/tools_sandbox.h"
#include "mcp/tools_workspace.h"

/*
 * Returns a copy of `value` in which each {"$ref": NAME} is replaced by that member of `parts`,
 * since not every MCP client follows references.
 */
static json_t *schema_expand(const json_t *value, const json_t *parts)
{
    const char *key = json_get_text(value, "$ref");
    json_t *inner;
    size_t i;

    if (key)
        return schema_expand(json_object_get(parts, key), parts);

    json_t *copy = json_copy((json_t *)value);
    json_object_foreach ((json_t *)value, key, inner)
        json_object_set_new(copy, key, schema_expand(inner, parts));
    json_array_foreach (value, i, inner)
        json_array_set_new(copy, i, schema_expand(inner, parts));
    return copy;
}

static const char *type_of(const json_t *value)
{
    static const char *const names[] = {
        [JSON_OBJECT] = "object",   [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "integer", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",   [JSON_NULL] = "null",
    };

    return names[json_typeof(value)];
}

static int check_range(const json_t *schema, const char *low, const char *high, int64_t value,
                       const char *name, const char *unit, struct error *err)
{
    if (json_object_get(schema, low) && value < json_get_int(schema, low))
        return error_set(err, ERROR_INVALID, "%s must be at least %ld%s", name,
                         json_get_int(schema, low), unit);
    if (json_object_get(schema, high) && value > json_get_int(schema, high))
        return error_set(err, ERROR_INVALID, "%s must be at most %ld%s", name,
                         json_get_int(schema, high), unit);
    return 0;
}

static int check_text(const json_t *schema, const json_t *value, const char *name,
                      struct error *err)
{
    const json_t *choices = json_object_get(schema, "enum");
    bool chosen = !choices;

    for (size_t i = 0; i < json_array_size(choices); i++)
        chosen = chosen || json_equal(value, json_array_get(choices, i));
    if (!chosen) {
        g_autofree char *list = json_encode(choices, 0);
        return error_set(err, ERROR_INVALID, "%s must be one of %s", name, list);
    }
    if (strlen(json_string_value(value)) != json_string_length(value))
        return error_set(err, ERROR_INVALID, "%s may not hold \\u0000; use base64 for such data",
                         name);
    return check_range(schema, "minLength", "maxLength", (int64_t)json_string_length(value), name,
                       " bytes long", err);
}

static int check(const json_t *schema, const json_t *value, const char *name, struct error *err)
{
    const char *key;
    json_t *inner;
    size_t i;

    if (strcmp(type_of(value), json_get_text(schema, "type")) != 0)
        return error_set(err, ERROR_INVALID, "%.100s must be of type %s, not %s", name,
                         json_get_text(schema, "type"), type_of(value));
    json_object_foreach ((json_t *)value, key, inner)
        if (check(json_object_get(schema, "additionalProperties"), inner, key, err) < 0)
            return error_wrap(err, "%s", name);
    json_array_foreach (value, i, inner)
        if (check(json_object_get(schema, "items"), inner, "each item", err) < 0)
            return error_wrap(err, "%s", name);
    if (json_is_integer(value))
        return check_range(schema, "minimum", "maximum", json_integer_value(value), name, "", err);
    return json_is_string(value) ? check_text(schema, value, name, err) : 0;
}

static int refuse_unknown(const json_t *properties, const char *unknown, struct error *err)
{
    g_autoptr(GString) known = g_string_new(NULL);
    const char *key;
    json_t *schema;

    json_object_foreach ((json_t *)properties, key, schema)
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", key);
    return error_set(err, ERROR_INVALID, "there is no argument '%.100s'; this tool takes %s",
                     unknown, known->len ? known->str : "none");
}

/* Checks a tool's arguments and fills in their defaults. The error is written for a model to act
 * on. */
static int schema_apply(const json_t *schema, json_t *arguments, struct error *err)
{
    json_t *properties = json_object_get(schema, "properties");
    const char *key;
    json_t *value;
    void *next;
    size_t i;

    json_object_foreach_safe (arguments, next, key, value) {
        if (!json_object_get(properties, key))
            return refuse_unknown(properties, key, err);
        /* Some models write null for each argument that they do not mean to give. */
        if (json_is_null(value))
            json_object_del(arguments, key);
        else if (check(json_object_get(properties, key), value, key, err) < 0)
            return -1;
    }
    json_array_foreach (json_object_get(schema, "required"), i, value)
        if (!json_object_get(arguments, json_string_value(value)))
            return error_set(err, ERROR_INVALID, "%s is required", json_string_value(value));
    json_object_foreach (properties, key, value)
        if (!json_object_get(arguments, key) && json_object_get(value, "default"))
            json_object_set(arguments, key, json_object_get(value, "default"));
    return 0;
}

static const struct {
    const char *name;
    tool *run;
} tools[] = {
    { "sandbox_run", tool_run },
    { "sandbox_create", tool_create },
    { "sandbox_exec", tool_exec },
    { "sandbox_fork", tool_fork },
    { "sandbox_rollback", tool_rollback },
    { "sandbox_list", tool_list },
    { "sandbox_remove", tool_remove },
    { "sandbox_port", tool_port },
    { "file_read", tool_file_read },
    { "file_write", tool_file_write },
    { "file_edit", tool_file_edit },
    { "workspace_diff", tool_workspace_diff },
    { "workspace_apply", tool_workspace_apply },
    { "workspace_sync", tool_workspace_sync },
    { "snapshot_create", tool_snapshot_create },
    { "snapshot_list", tool_snapshot_list },
    { "stage_save", tool_stage_save },
    { "stage_list", tool_stage_list },
    { "stage_remove", tool_stage_remove },
};

static bool is_offered(const struct mcp_settings *settings, const char *name)
{
    if (strcmp(name, "workspace_apply") == 0)
        return settings->write_back;
    if (strcmp(name, "workspace_sync") == 0)
        return settings->workspace;
    if (strcmp(name, "sandbox_port") == 0)
        return !settings->no_ports;
    return settings->stages || !g_str_has_prefix(name, "stage_");
}

json_t *tools_offered(const struct mcp_settings *settings)
{
    AUTO_JSON *catalogue = json_loads(embedded_mcp_tools, 0, NULL);
    json_t *offered = json_array();
    const json_t *description;
    size_t i;

    json_array_foreach (json_object_get(catalogue, "tools"), i, description) {
        if (!is_offered(settings, json_get_text(description, "name")))
            continue;

        json_t *expanded = schema_expand(description, json_object_get(catalogue, "parts"));
        if (!settings->stages)
            json_object_del(json_object_get(json_object_get(expanded, "inputSchema"), "properties"),
                            "stage");
        json_array_append_new(offered, expanded);
    }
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
    json_t *content = TAKE(invocation->content);

    if (!content) {
        g_autofree char *text = result ? json_encode(result, 0) : g_strdup(err.message);

        content = json_pack("[{s:s, s:o}]", "type", "text", "text", json_text(text));
    }
    return json_pack("{s:o, s:o*, s:b}", "content", content, "structuredContent", result, "isError",
                     !result);
}
