#include "artifacts/guest_layer.h"

#include "agent/command.h"
#include "base/io.h"

enum { STALL_TIMEOUT_MS = 600 * 1000 };

int guest_layer_receive(struct agent_conn *agent, const char *key, struct budget *budget,
                        struct blob *layer, struct error *err)
{
    const struct command_spec spec = { .argv = (const char *[]){ key ? "mount-layer" : "oci-layer",
                                                                 key, NULL },
                                       .user = "0:0",
                                       .flags = START_HELPER };
    AUTO(command_clear) struct command helper = { 0 };
    g_autoptr(GString) errors = g_string_new(NULL);

    if ((layer->fd = budget_spool(budget, err)) < 0 ||
        command_start(agent, &spec, &helper, err) < 0)
        return -1;
    helper.kill_if_abandoned = true;
    for (struct wait wait = { clock_monotonic_ms() + STALL_TIMEOUT_MS, budget->hangup_fd };;) {
        AUTO(command_output_clear) struct command_output output = { 0 };
        const struct command_chunk *data = &output.chunks[STREAM_STDOUT];
        const struct command_chunk *said = &output.chunks[STREAM_STDERR];

        if (command_read(&helper, 0, wait, &output, err) < 0 ||
            budget_take_bytes(budget, data->size, err) < 0)
            return -1;
        if (io_write_all(layer->fd, data->data, data->size) < 0)
            return error_sys(err, errno, "store the layer");
        layer->size += data->size;
        g_string_append_len(errors, (const char *)said->data,
                            (gssize)MIN(said->size, ERROR_MESSAGE_BYTES - errors->len));
        if (output.end)
            return command_helper_result(output.status, errors, err);
        if (data->size > 0)
            wait.deadline_ms = clock_monotonic_ms() + STALL_TIMEOUT_MS;
        else if (clock_monotonic_ms() >= wait.deadline_ms || !budget_goes_on(budget))
            return error_set(err, ERROR_TIMEOUT, "the guest has stopped sending");
    }
}
