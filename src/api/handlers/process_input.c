/* What E2B's process.Process service sends to a running command: input, sizes and signals. */
#include "api/handlers/process_fields.h"
#include "api/http/failure.h"
#include "base/text.h"
#include "daemon/routes.h"
#include "proto/connect.h"

#include <signal.h>

static int reply_done(struct request *request, int result)
{
    return result < 0 ? -1 : reply_json(request, MHD_HTTP_OK, json_object());
}

static int write_input(const struct request *request, uint32_t pid, const json_t *message,
                       struct error *err)
{
    const json_t *input = json_object_get(message, "input");
    const char *encoded = json_get_text(input, json_object_get(input, "pty") ? "pty" : "stdin");
    g_autoptr(GBytes) data = encoded ? text_decode_base64(encoded) : NULL;

    if (!data)
        return error_set(err, ERROR_INVALID, "input.stdin or input.pty must be base64");
    return command_write(request->agent, pid, g_bytes_get_data(data, NULL), g_bytes_get_size(data),
                         request->socket, err);
}

int handle_process_input(struct request *request, struct error *err)
{
    uint32_t pid;

    if (process_fields_pid(request, request->json, &pid, err) < 0)
        return -1;
    return reply_done(request, write_input(request, pid, request->json, err));
}

struct input_stream {
    GByteArray *pending;
    uint32_t pid;
};

static void input_stream_free(void *data)
{
    struct input_stream *stream = data;

    g_byte_array_unref(stream->pending);
    g_free(stream);
}

static int on_input_message(const struct request *request, const json_t *message, struct error *err)
{
    struct input_stream *stream = request->state;
    const json_t *start = json_object_get(message, "start");
    const json_t *data = json_object_get(message, "data");

    if (start)
        return process_fields_pid(request, start, &stream->pid, err);
    if (data && !stream->pid)
        return error_set(err, ERROR_INVALID, "the stream must begin with a start message");
    return data ? write_input(request, stream->pid, data, err) : 0;
}

int receive_process_input(struct request *request, const void *data, size_t size, struct error *err)
{
    struct input_stream *stream = request->state;

    if (!stream) {
        stream = request->state = g_new0(struct input_stream, 1);
        request->free_state = input_stream_free;
        stream->pending = g_byte_array_new();
        MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    }
    g_byte_array_append(stream->pending, data, (guint)size);
    for (;;) {
        AUTO_JSON *message = NULL;
        uint8_t flag;
        ssize_t used =
            connect_parse(stream->pending->data, stream->pending->len, &flag, &message, err);

        if (used <= 0)
            return (int)used;
        g_byte_array_remove_range(stream->pending, 0, (guint)used);
        if (on_input_message(request, message, err) < 0)
            return -1;
    }
}

int handle_process_input_stream(struct request *request, struct error *err)
{
    const struct input_stream *stream = request->state;
    g_autoptr(GByteArray) frames = g_byte_array_new();
    AUTO_JSON *done = json_object();

    if (!stream || !stream->pid || stream->pending->len > 0)
        return error_set(err, ERROR_INVALID,
                         "the body must be whole Connect envelopes, the first with start");
    connect_put(frames, CONNECT_MESSAGE, done);
    failure_end_stream(frames, NULL);
    return reply_text(request, CONNECT_STREAM_TYPE,
                      g_string_new_len((const char *)frames->data, frames->len));
}

int handle_process_close_stdin(struct request *request, struct error *err)
{
    uint32_t pid;

    if (process_fields_pid(request, request->json, &pid, err) < 0)
        return -1;
    return reply_done(request, command_close_stdin(request->agent, pid, err));
}

int handle_process_update(struct request *request, struct error *err)
{
    struct terminal_size size;
    int terminal = process_fields_terminal(request->json, &size, err);
    uint32_t pid;

    if (terminal < 0 || process_fields_pid(request, request->json, &pid, err) < 0)
        return -1;
    if (!terminal)
        return error_set(err, ERROR_INVALID, "pty is required");
    return reply_done(request, command_resize(request->agent, pid, size, err));
}

int handle_process_signal(struct request *request, struct error *err)
{
    const char *name = json_get_text(request->json, "signal");
    int64_t signal = 0;
    json_t *own = NULL;
    bool tree = false;
    uint32_t pid;

    /* In E2B's enumeration, the number of a signal is its number in Linux. */
    if (name)
        signal = !strcmp(name, "SIGNAL_SIGKILL")   ? SIGKILL
                 : !strcmp(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                   : 0;
    if (process_fields_pid(request, request->json, &pid, err) < 0 ||
        (!name && json_field_int(request->json, "signal", 1, NSIG - 1, &signal, err) < 0) ||
        json_field_object(request->json, "ramet", &own, err) < 0 ||
        json_field_flag(own, "tree", &tree, err) < 0)
        return -1;
    if (!signal)
        return error_set(err, ERROR_INVALID,
                         "signal must be SIGNAL_SIGKILL, SIGNAL_SIGTERM or a number");
    return reply_done(request, command_signal(request->agent, pid, (int)signal, tree, err));
}
