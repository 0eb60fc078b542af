#include "mcp/jsonrpc.h"

#include "base/lock.h"
#include "base/wait.h"

static void send_message(json_t *message)
{
    static GMutex lock;
    g_autoptr(GByteArray) line = g_byte_array_new();
    struct error ignored; /* A client that has gone also closes our input, which ends the server. */

    json_append_line(line, message);
    json_decref(message);

    LOCKED(&lock);
    wait_write_all(STDOUT_FILENO, line->data, line->len, &ignored);
}

void jsonrpc_result(const json_t *id, json_t *result)
{
    send_message(json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result));
}

void jsonrpc_error(const json_t *id, int code, json_t *data, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    send_message(json_pack("{s:s, s:O?, s:{s:i, s:o, s:o*}}", "jsonrpc", "2.0", "id", id, "error",
                           "code", code, "message", json_text(message), "data", data));
}

void jsonrpc_notify(const char *method, json_t *params)
{
    send_message(
        json_pack("{s:s, s:s, s:o}", "jsonrpc", "2.0", "method", method, "params", params));
}
