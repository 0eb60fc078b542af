#include "mcp/invocation.h"

#include "base/wait.h"
#include "mcp/jsonrpc.h"

enum { REPEAT_MS = 2000 };

static void send_progress(struct invocation *invocation)
{
    invocation->reported_ms = clock_monotonic_ms();
    if (invocation->progress_token && !invocation->cancelled)
        jsonrpc_notify("notifications/progress",
                       json_pack("{s:O, s:I, s:o}", "progressToken", invocation->progress_token,
                                 "progress", (json_int_t)++invocation->steps, "message",
                                 json_text(invocation->status)));
}

void invocation_report(struct invocation *invocation, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_vsnprintf(invocation->status, sizeof(invocation->status), format, args);
    va_end(args);
    send_progress(invocation);
}

static bool goes_on(void *data)
{
    struct invocation *invocation = data;

    if (invocation->status[0] && clock_monotonic_ms() - invocation->reported_ms >= REPEAT_MS)
        send_progress(invocation);
    return !invocation->cancelled;
}

struct client *invocation_new_client(struct invocation *invocation, struct error *err)
{
    struct client *client = client_new(true, err);

    if (client)
        client_supervise(client, goes_on, invocation);
    return client;
}

struct mcp_sandbox *invocation_sandbox(const struct invocation *invocation, struct error *err)
{
    return mcp_session_find(invocation->session, json_get_text(invocation->arguments, "sandbox_id"),
                            err);
}

struct mcp_sandbox *invocation_lock_sandbox(struct invocation *invocation, struct error *err)
{
    AUTO(mcp_sandbox_unrefp) struct mcp_sandbox *sandbox = invocation_sandbox(invocation, err);
    struct timespec until;

    while (sandbox) {
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec++;
        if (pthread_mutex_timedlock(&sandbox->busy, &until) == 0)
            return TAKE(sandbox);
        g_strlcpy(invocation->status, "waiting for another call on this sandbox",
                  sizeof(invocation->status));
        if (!goes_on(invocation)) {
            error_set(err, ERROR_CANCELLED, "it was cancelled");
            break;
        }
    }
    return NULL;
}

char *invocation_path(const struct invocation *invocation, const char *name)
{
    const char *given = json_get_text(invocation->arguments, name);
    const char *path = given ? given : "";

    return !invocation->session->project || path[0] == '/' || path[0] == '~'
               ? g_strdup(path)
               : g_build_filename(WORKSPACE_PATH, path, NULL);
}
