#include "agent/init.h"

#include "agent/command.h"

enum { RETRY_MS = 500 };

int init_call(struct agent_conn *agent, bool start, struct wait wait, struct init_state *out,
              struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    put_u8(&args, start);
    if (agent_conn_call(agent, OP_INIT, &args, wait, &reply, err) < 0)
        return -1;

    bool present = get_u8(&reply.fields);
    bool started = get_u8(&reply.fields);
    if (out)
        *out = (struct init_state){ present, started };
    return reader_check(&reply.fields, err);
}

int init_await(struct agent_conn *agent, struct wait wait, struct error *err)
{
    const struct command_spec spec = { .argv = (const char *[]){ "systemctl", "is-system-running",
                                                                 "--wait", NULL } };

    /* systemctl fails at once until systemd listens. */
    for (;; g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND)) {
        AUTO(command_clear) struct command command = { 0 };
        g_autoptr(GString) state = g_string_new(NULL);

        if (wait_hung_up(wait.hangup_fd))
            return error_set(err, ERROR_CANCELLED, "the client went away");
        if (clock_monotonic_ms() >= wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "its time ran out");
        if (command_start(agent, &spec, &command, err) < 0)
            return -1;
        command.kill_if_abandoned = true;
        if (command_collect(&command, wait, state, NULL, err) < 0)
            return -1;
        if (strcmp(state->str, "running\n") == 0)
            return 0;
        if (strcmp(state->str, "degraded\n") == 0)
            return 1;
        if (strcmp(state->str, "maintenance\n") == 0)
            return error_set(err, ERROR_CANNOT_RUN, "it has entered its emergency mode");
    }
}
