#include "mcp/jsonrpc.h"

#include "base/lock.h"
#include "base/wait.h"

struct batch {
    GMutex lock;
    json_t *answers;
};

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

struct batch *batch_new(void)
{
    struct batch *batch = g_atomic_rc_box_new0(struct batch);

    batch->answers = json_array();
    return batch;
}

struct batch *batch_ref(struct batch *batch)
{
    return batch ? g_atomic_rc_box_acquire(batch) : NULL;
}

static void batch_send(void *data)
{
    struct batch *batch = data;

    if (json_array_size(batch->answers) > 0)
        send_message(json_incref(batch->answers));
    json_decref(batch->answers);
    g_mutex_clear(&batch->lock);
}

void batch_unref(struct batch *batch)
{
    g_atomic_rc_box_release_full(batch, batch_send);
}

static void send_answer(struct batch *batch, json_t *answer)
{
    if (!batch) {
        send_message(answer);
        return;
    }
    LOCKED(&batch->lock);
    json_array_append_new(batch->answers, answer);
}

void jsonrpc_result(struct batch *batch, const json_t *id, json_t *result)
{
    send_answer(batch, json_pack("{s:s, s:O, s:o}", "jsonrpc", "2.0", "id", id, "result", result));
}

void jsonrpc_error(struct batch *batch, const json_t *id, int code, json_t *data,
                   const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    send_answer(batch,
                json_pack("{s:s, s:O?, s:{s:i, s:o, s:o*}}", "jsonrpc", "2.0", "id", id, "error",
                          "code", code, "message", json_text(message), "data", data));
}

void jsonrpc_notify(const char *method, json_t *params)
{
    send_message(
        json_pack("{s:s, s:s, s:o}", "jsonrpc", "2.0", "method", method, "params", params));
}
