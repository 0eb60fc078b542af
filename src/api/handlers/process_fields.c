#include "api/handlers/process_fields.h"

enum { DEFAULT_COLUMNS = 80, DEFAULT_ROWS = 24 };

static int find_tag(struct agent_conn *agent, const char *tag, uint32_t *pid, struct error *err)
{
    AUTO_JSON *commands = command_list(agent, err);
    const json_t *command;
    size_t i;

    json_array_foreach (commands, i, command) {
        if (g_strcmp0(json_get_text(command, "tag"), tag) == 0) {
            *pid = (uint32_t)json_get_int(command, "pid");
            return 0;
        }
    }
    return commands
               ? error_set(err, ERROR_NOT_FOUND, "no running command has the tag '%.100s'", tag)
               : -1;
}

int process_fields_pid(const struct request *request, const json_t *message, uint32_t *pid,
                       struct error *err)
{
    const json_t *selector = json_object_get(message, "process");
    const char *tag = NULL;
    int64_t value = 0;

    if (json_field_int(selector, "pid", 1, UINT32_MAX, &value, err) < 0 ||
        json_field_text(selector, "tag", &tag, err) < 0)
        return -1;
    *pid = (uint32_t)value;
    if (value)
        return 0;
    return tag ? find_tag(request->agent, tag, pid, err)
               : error_set(err, ERROR_INVALID, "process.pid is required");
}

int process_fields_terminal(const json_t *message, struct terminal_size *size, struct error *err)
{
    json_t *terminal = NULL;
    json_t *given = NULL;
    int64_t columns = DEFAULT_COLUMNS;
    int64_t rows = DEFAULT_ROWS;

    if (json_field_object(message, "pty", &terminal, err) < 0 ||
        json_field_object(terminal, "size", &given, err) < 0 ||
        json_field_int(given, "cols", 0, UINT16_MAX, &columns, err) < 0 ||
        json_field_int(given, "rows", 0, UINT16_MAX, &rows, err) < 0)
        return -1;
    *size = (struct terminal_size){ .columns = (uint32_t)columns, .rows = (uint32_t)rows };
    return terminal != NULL;
}
