#include "artifacts/guest_layer.h"

#include "agent/command.h"

enum {
    STALL_TIMEOUT_MS = 600 * 1000,
    FIRST_WAIT_MS = 1000,
    LONGEST_WAIT_MS = 16 * 1000,
    INPUT_AT_ONCE = 32 * 1024
};

struct transfer {
    const struct guest_layer_request *request;
    struct budget *budget;
    struct command helper;
    int64_t stalled_ms; /* when the guest will have been silent for too long */
};

static void transfer_clear(struct transfer *transfer)
{
    command_clear(&transfer->helper);
}

static int check(const struct transfer *transfer, struct error *err)
{
    const struct guest_layer_request *request = transfer->request;

    if (clock_monotonic_ms() >= transfer->stalled_ms || !budget_goes_on(transfer->budget))
        return error_set(err, ERROR_TIMEOUT, "the guest has stopped sending");
    return request->check ? request->check(request->data, err) : 0;
}

static int send_input(struct transfer *transfer, struct error *err)
{
    struct command *helper = &transfer->helper;
    size_t size;
    const uint8_t *data = g_bytes_get_data(transfer->request->input, &size);

    for (size_t at = 0; at < size; at += INPUT_AT_ONCE)
        if (check(transfer, err) < 0 || command_write_within(helper->agent, helper->pid, data + at,
                                                             MIN(size - at, INPUT_AT_ONCE),
                                                             wait_for_ms(LONGEST_WAIT_MS), err) < 0)
            return -1;
    return command_close_stdin(helper->agent, helper->pid, err);
}

int guest_layer_receive(struct agent_conn *agent, const struct guest_layer_request *request,
                        struct budget *budget, struct blob *layer, struct error *err)
{
    const struct command_spec spec = { .argv = request->argv,
                                       .user = "0:0",
                                       .flags = START_HELPER | (request->input ? START_STDIN : 0) };
    AUTO(transfer_clear)
    struct transfer transfer = { request, budget,
                                 .stalled_ms = clock_monotonic_ms() + STALL_TIMEOUT_MS };
    g_autoptr(GString) errors = g_string_new(NULL);

    if ((layer->fd = budget_spool(budget, err)) < 0 ||
        command_start(agent, &spec, &transfer.helper, err) < 0)
        return -1;
    transfer.helper.kill_if_abandoned = true;
    if (request->input && send_input(&transfer, err) < 0)
        return -1;
    for (int wait_ms = FIRST_WAIT_MS; check(&transfer, err) == 0;) {
        AUTO(command_output_clear) struct command_output output = { 0 };
        const struct command_chunk *data = &output.chunks[STREAM_STDOUT];
        const struct command_chunk *said = &output.chunks[STREAM_STDERR];

        if (command_read(&transfer.helper, 0, wait_for_ms(wait_ms), &output, err) < 0) {
            wait_ms = MIN(2 * wait_ms, LONGEST_WAIT_MS); /* A late answer is dropped. */
            if (err->kind == ERROR_TIMEOUT)
                continue;
            return -1;
        }
        if (budget_append(budget, layer->fd, &layer->size, data->data, data->size, err) < 0)
            return -1;
        g_string_append_len(errors, (const char *)said->data,
                            (gssize)MIN(said->size, ERROR_MESSAGE_BYTES - errors->len));
        if (output.end)
            return command_helper_result(output.status, errors, err);
        if (data->size > 0)
            transfer.stalled_ms = clock_monotonic_ms() + STALL_TIMEOUT_MS;
    }
    return -1;
}
