/* /ramet/v1/archive: tar streams to and from a helper in the guest. The daemon never parses them.
 */
#include "api/routes.h"
#include "sandbox/command.h"

enum { ERRORS_MAX_BYTES = 4096 };

struct transfer {
    struct command command;
    GString *errors;
    GByteArray *pending; /* read but not yet sent on, in either direction */
    bool refused;        /* the helper has stopped reading; its exit says why */
};

static void transfer_free(void *data)
{
    struct transfer *transfer = data;

    command_clear(&transfer->command);
    g_string_free(transfer->errors, TRUE);
    g_byte_array_unref(transfer->pending);
    g_free(transfer);
}

/* An upload that is cut short gets the end of its input, so that the helper can clean up. */
static void upload_free(void *data)
{
    const struct transfer *transfer = data;
    AUTO(writer_clear) struct writer args = { 0 };

    if (transfer->command.link && !transfer->command.ended) {
        put_u32(&args, transfer->command.pid);
        link_notify(transfer->command.link, OP_CLOSE_STDIN, &args);
    }
    transfer_free(data);
}

static const char *flag(struct request *request, const char *name)
{
    return strcmp(request_query(request, name, "false"), "true") == 0 ? "1" : "0";
}

static struct transfer *start_helper(struct request *request, bool upload, struct error *err)
{
    const struct profile *profile = &request->sandbox->profile;
    const char *path = request_query(request, "path", "");
    const char *const pack[] = { "pack", path, flag(request, "follow"), NULL };
    const char *const unpack[] = { "unpack", request_query(request, "source", "."), path,
                                   flag(request, "parents"), NULL };
    const struct command_spec spec = {
        .argv = upload ? unpack : pack,
        .user = request_query(request, "username", profile->user),
        .cwd = profile->cwd,
        .flags = START_HELPER | (upload ? START_STDIN : 0),
    };
    struct transfer *transfer = g_new0(struct transfer, 1);

    transfer->errors = g_string_new(NULL);
    transfer->pending = g_byte_array_new();
    request->state = transfer;
    request->free_state = upload ? upload_free : transfer_free;
    if (!*path) {
        error_set(err, ERROR_INVALID, "the query parameter path is required");
        return NULL;
    }
    if (command_start(request->link, &spec, &transfer->command, err) < 0)
        return NULL;
    transfer->command.kill_if_abandoned = !upload;
    return transfer;
}

/* Appends the next piece of the archive. Fails if the helper has. */
static int read_archive(struct request *request, GByteArray *out, struct error *err)
{
    struct transfer *transfer = request->state;
    AUTO(command_output_clear) struct command_output output = { 0 };
    const struct command_chunk *data = &output.chunks[STREAM_STDOUT];
    const struct command_chunk *errors = &output.chunks[STREAM_STDERR];

    if (command_read(&transfer->command, 0, wait_until_hangup(request->socket), &output, err) < 0)
        return -1;
    g_byte_array_append(out, data->data, (guint)data->size);
    g_string_append_len(transfer->errors, (const char *)errors->data,
                        (gssize)MIN(errors->size, ERRORS_MAX_BYTES - transfer->errors->len));
    return output.end ? command_helper_result(output.status, transfer->errors, err) : 0;
}

static int next_archive(struct request *request, GByteArray *out)
{
    struct transfer *transfer = request->state;
    struct error err;

    if (transfer->pending->len > 0) {
        g_byte_array_append(out, transfer->pending->data, transfer->pending->len);
        g_byte_array_set_size(transfer->pending, 0);
    } else if (read_archive(request, out, &err) < 0) {
        return STREAM_ABORT; /* the body is cut short, which no client mistakes for a whole one */
    }
    return transfer->command.ended ? STREAM_END : STREAM_MORE;
}

int handle_archive_get(struct request *request, struct error *err)
{
    struct transfer *transfer = start_helper(request, false, err);

    if (!transfer)
        return -1;
    /* Most failures come before the first byte, and those can still be an HTTP error. */
    while (transfer->pending->len == 0 && !transfer->command.ended)
        if (read_archive(request, transfer->pending, err) < 0)
            return -1;
    return reply_stream(request, "application/x-tar", next_archive);
}

static int flush_upload(struct request *request, struct transfer *transfer, struct error *err)
{
    int result = transfer->refused
                     ? 0
                     : command_write(request->link, transfer->command.pid, transfer->pending->data,
                                     transfer->pending->len, request->socket, err);

    g_byte_array_set_size(transfer->pending, 0);
    transfer->refused = transfer->refused || (result < 0 && err->kind == ERROR_CONFLICT);
    return transfer->refused ? 0 : result;
}

int receive_archive(struct request *request, const void *data, size_t size, struct error *err)
{
    struct transfer *transfer = request->state ? request->state : start_helper(request, true, err);

    if (!transfer)
        return -1;
    if (transfer->pending->len + size > PROTOCOL_CHUNK_BYTES &&
        flush_upload(request, transfer, err) < 0)
        return -1;
    g_byte_array_append(transfer->pending, data, (guint)size);
    return 0;
}

int handle_archive_put(struct request *request, struct error *err)
{
    struct transfer *transfer = request->state;

    if (!transfer)
        return error_set(err, ERROR_INVALID, "the body must be a tar archive");
    if (flush_upload(request, transfer, err) < 0 ||
        command_close_stdin(request->link, transfer->command.pid, err) < 0)
        return -1;

    int status = command_collect(&transfer->command, wait_until_hangup(request->socket), NULL,
                                 transfer->errors, err);
    if (status < 0 || command_helper_result(status, transfer->errors, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}
