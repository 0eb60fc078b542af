#include "api/handlers/helper.h"

enum { ERRORS_MAX_BYTES = 4096, ABORT_TIMEOUT_MS = 120 * 1000 };

static void helper_free(void *helper)
{
    helper_clear(helper);
    g_free(helper);
}

struct helper *helper_of(struct request *request)
{
    request->free_state = helper_free;
    return request->state = g_new0(struct helper, 1);
}

static void init(struct helper *helper, const struct request *request)
{
    helper->request = request;
    helper->errors = g_string_new(NULL);
    helper->input = g_byte_array_new();
    helper->output = g_byte_array_new();
}

int helper_start(struct helper *helper, const struct request *request, const char *const *argv,
                 const char *user, uint32_t flags, struct error *err)
{
    const struct spec *spec = &request->sandbox->record.spec;
    const struct command_spec launch = { .argv = argv,
                                         .user = user ? user : spec->user,
                                         .cwd = spec->cwd,
                                         .flags = START_HELPER | flags };

    init(helper, request);
    if (command_start(request->agent, &launch, &helper->command, err) < 0)
        return -1;
    helper->takes_input = flags & START_STDIN;
    helper->command.kill_if_abandoned = !helper->takes_input;
    return 0;
}

void helper_attach(struct helper *helper, const struct request *request, uint32_t pid,
                   uint64_t offset)
{
    init(helper, request);
    command_attach(request->agent, pid, (const uint64_t[]){ offset, 0 }, false, &helper->command);
}

void helper_clear(struct helper *helper)
{
    AUTO(writer_clear) struct writer args = { 0 };

    if (!helper->request)
        return;
    if (helper->takes_input && !helper->command.ended) {
        put_u32(&args, helper->command.pid);
        agent_conn_notify(helper->command.agent, OP_CLOSE_STDIN, &args);
    }
    command_clear(&helper->command);
    g_string_free(helper->errors, TRUE);
    g_byte_array_unref(helper->input);
    g_byte_array_unref(helper->output);
}

static int flush(struct helper *helper, struct error *err)
{
    int result = helper->refused ? 0
                                 : command_write(helper->command.agent, helper->command.pid,
                                                 helper->input->data, helper->input->len,
                                                 helper->request->socket, err);

    g_byte_array_set_size(helper->input, 0);
    helper->refused = helper->refused || (result < 0 && err->kind == ERROR_CONFLICT);
    return helper->refused ? 0 : result;
}

int helper_write(struct helper *helper, const void *data, size_t size, struct error *err)
{
    helper->written += size;
    for (size_t done = 0, part; done < size; done += part) {
        part = MIN(size - done, PROTOCOL_CHUNK_BYTES - helper->input->len);
        g_byte_array_append(helper->input, (const uint8_t *)data + done, (guint)part);
        if (helper->input->len == PROTOCOL_CHUNK_BYTES && flush(helper, err) < 0)
            return -1;
    }
    return 0;
}

int helper_end_input(struct helper *helper, struct error *err)
{
    return flush(helper, err) < 0
               ? -1
               : command_close_stdin(helper->command.agent, helper->command.pid, err);
}

void helper_abort(struct helper *helper)
{
    struct wait wait = wait_for_ms(ABORT_TIMEOUT_MS);
    struct error ignored; /* the caller reports why it gave up */

    if (!helper->takes_input)
        return;
    wait.hangup_fd = helper->request->socket;
    command_close_stdin(helper->command.agent, helper->command.pid, &ignored);
    command_collect(&helper->command, wait, NULL, NULL, &ignored);
}

static void drop_used(struct helper *helper)
{
    g_byte_array_remove_range(helper->output, 0, (guint)helper->used);
    helper->used = 0;
}

int helper_read(struct helper *helper, uint32_t flags, struct wait wait, struct error *err)
{
    AUTO(command_output_clear) struct command_output output = { 0 };
    const struct command_chunk *data = &output.chunks[STREAM_STDOUT];
    const struct command_chunk *errors = &output.chunks[STREAM_STDERR];

    helper->command.most_bytes = request_read_bytes(helper->request);
    if (command_read(&helper->command, flags, wait, &output, err) < 0)
        return -1;
    if (data->dropped)
        return error_set(err, ERROR_LIMIT,
                         "more came than the guest keeps, and %lu bytes were lost "
                         "unread",
                         data->dropped);
    drop_used(helper);
    g_byte_array_append(helper->output, data->data, (guint)data->size);
    g_string_append_len(helper->errors, (const char *)errors->data,
                        (gssize)MIN(errors->size, ERRORS_MAX_BYTES - helper->errors->len));
    return output.end ? command_helper_result(output.status, helper->errors, err) : 0;
}

int helper_take_frame(struct helper *helper, struct frame *frame, struct error *err)
{
    ssize_t size = helper->used == helper->output->len
                       ? 0
                       : frame_parse(helper->output->data + helper->used,
                                     helper->output->len - helper->used, frame, err);

    if (size < 0)
        return error_wrap(err, "the guest's agent broke the protocol");
    helper->used += (size_t)size;
    return size > 0;
}

int helper_next_frame(struct helper *helper, struct wait wait, struct frame *frame,
                      struct error *err)
{
    int found;

    while ((found = helper_take_frame(helper, frame, err)) == 0 && !helper->command.ended)
        if (helper_read(helper, 0, wait, err) < 0)
            return -1;
    return found;
}

int helper_stream(struct request *request, GByteArray *out)
{
    struct helper *helper = request->state;
    struct error err;

    drop_used(helper);
    if (helper->output->len == 0 && !helper->command.ended &&
        helper_read(helper, 0, wait_until_hangup(request->socket), &err) < 0)
        return STREAM_ABORT; /* the body is cut short, which no client mistakes for a whole one */
    g_byte_array_append(out, helper->output->data, helper->output->len);
    g_byte_array_set_size(helper->output, 0);
    return helper->command.ended ? STREAM_END : STREAM_MORE;
}
