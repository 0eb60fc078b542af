#include "mcp/server.h"

#include "base/lock.h"
#include "base/wait.h"
#include "mcp/jsonrpc.h"
#include "mcp/outline.h"
#include "mcp/tools.h"

#include <signal.h>
#include <sys/signalfd.h>

/* From this revision on there is no handshake, and each request names its revision. */
#define STATELESS_REVISION "2026-07-28"
/* The only revision that has batches. */
#define BATCH_REVISION "2025-03-26"
#define META "io.modelcontextprotocol/"

#define INSTRUCTIONS                                                                          \
    "Sandboxes are Linux microVMs in which any code may be run. To try several approaches, "  \
    "prepare one sandbox and fork it. Before a risky step, take a snapshot to roll back to. " \
    "All sandboxes are removed when this session ends."
#define WORKSPACE_INSTRUCTIONS \
    " Each new sandbox has its own copy of the user's project in " WORKSPACE_PATH "."

enum { LINE_MAX_BYTES = 16 * 1024 * 1024, READ_BYTES = 64 * 1024, CALLS_MAX = 64, BATCH_MAX = 256 };

static const char *const handshake_revisions[] = { "2025-11-25", "2025-06-18", BATCH_REVISION,
                                                   "2024-11-05", NULL };

struct server {
    struct mcp_session session;
    json_t *tools;
    struct outline outline; /* Of the line that is being read. */
    bool takes_batches;
    GMutex lock;
    GCond changed;
    GQueue tasks;        /* The tool calls that are running. */
    GThread *last_ended; /* Each thread joins the one that ended before it. */
};

struct task {
    struct server *server;
    struct batch *batch;
    json_t *message;
    const json_t *description;
    struct invocation invocation;
};

static const json_t *meta_of(const json_t *message)
{
    return json_object_get(json_object_get(message, "params"), "_meta");
}

static json_t *server_info(void)
{
    return json_pack("{s:s, s:s}", "name", "ramet", "version", RAMET_VERSION);
}

/* Takes ownership of `result`. */
static void answer(struct batch *batch, const json_t *message, json_t *result, bool cacheable)
{
    if (json_object_get(meta_of(message), META "protocolVersion")) {
        json_object_update_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
                                                 "_meta", META "serverInfo", server_info()));
        if (cacheable)
            json_object_update_new(result,
                                   json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
    }
    jsonrpc_result(batch, json_object_get(message, "id"), result);
}

static void task_end(struct task *task)
{
    struct server *server = task->server;

    batch_unrefp(&task->batch);

    LOCKED(&server->lock);
    g_queue_remove(&server->tasks, task);
    json_decref(task->invocation.arguments);
    json_decref(task->message);
    g_free(task);
    g_cond_broadcast(&server->changed);
}

/* Libraries free a thread's data after its function returns, which must be before we exit. */
static void join_last_ended(struct server *server, GThread *next)
{
    g_mutex_lock(&server->lock);
    GThread *last = server->last_ended;
    server->last_ended = next;
    g_mutex_unlock(&server->lock);
    if (last)
        g_thread_join(last);
}

static void *task_run(void *data)
{
    struct task *task = data;
    AUTO_JSON *result = tools_call(task->description, &task->invocation);

    if (!task->invocation.cancelled)
        answer(task->batch, task->message, TAKE(result), false);
    join_last_ended(task->server, g_thread_ref(g_thread_self()));
    task_end(task);
    return NULL;
}

static const json_t *find_tool(const struct server *server, const char *name)
{
    const json_t *description;
    size_t i;

    json_array_foreach (server->tools, i, description)
        if (g_strcmp0(json_get_text(description, "name"), name) == 0)
            return description;
    return NULL;
}

static bool add_task(struct server *server, struct task *task)
{
    LOCKED(&server->lock);
    g_queue_push_tail(&server->tasks, task);
    return server->tasks.length <= CALLS_MAX;
}

static void call_tool(struct server *server, struct batch *batch, json_t *message)
{
    const json_t *id = json_object_get(message, "id");
    const json_t *params = json_object_get(message, "params");
    const char *name = json_get_text(params, "name");
    const json_t *description = find_tool(server, name);
    json_t *arguments = NULL;
    struct error err;

    if (!description)
        error_set(&err, ERROR_INVALID, "there is no tool '%.100s'", name ? name : "");
    if (!description || json_field_object(params, "arguments", &arguments, &err) < 0) {
        jsonrpc_error(batch, id, RPC_INVALID_PARAMS, NULL, "%s", err.message);
        return;
    }

    struct task *task = g_new(struct task, 1);
    *task = (struct task){
        .server = server,
        .batch = batch_ref(batch),
        .message = json_incref(message),
        .description = description,
        .invocation = { .session = &server->session,
                        .settings = server->session.settings,
                        .arguments = arguments ? json_copy(arguments) : json_object(),
                        .progress_token = json_object_get(meta_of(message), "progressToken") },
    };

    GThread *thread =
        add_task(server, task) ? g_thread_try_new("tool", task_run, task, NULL) : NULL;
    if (thread) {
        g_thread_unref(thread);
        return;
    }
    jsonrpc_error(batch, id, RPC_INVALID_REQUEST, NULL,
                  "too many calls are under way; the limit is %d", CALLS_MAX);
    task_end(task);
}

/* Cancels the call with this id. If `id` is NULL, cancels all calls and waits for them to end. */
static void cancel(struct server *server, const json_t *id)
{
    LOCKED(&server->lock);
    for (const GList *item = server->tasks.head; item; item = item->next) {
        struct task *task = item->data;

        if (!id || json_equal(id, json_object_get(task->message, "id")))
            task->invocation.cancelled = true;
    }
    while (!id && server->tasks.length > 0)
        g_cond_wait(&server->changed, &server->lock);
}

static json_t *introduction(const struct server *server)
{
    return json_pack("{s:{s:{}}, s:s}", "capabilities", "tools", "instructions",
                     server->session.project ? INSTRUCTIONS WORKSPACE_INSTRUCTIONS : INSTRUCTIONS);
}

static json_t *all_revisions(void)
{
    json_t *revisions = json_pack("[s]", STATELESS_REVISION);

    for (const char *const *revision = handshake_revisions; *revision; revision++)
        json_array_append_new(revisions, json_string(*revision));
    return revisions;
}

static void initialize(struct server *server, const json_t *message)
{
    const char *asked = json_get_text(json_object_get(message, "params"), "protocolVersion");
    json_t *result = introduction(server);

    json_object_update_new(result, json_pack("{s:s, s:o}", "protocolVersion",
                                             asked && g_strv_contains(handshake_revisions, asked)
                                                 ? asked
                                                 : handshake_revisions[0],
                                             "serverInfo", server_info()));
    server->takes_batches = g_strcmp0(asked, BATCH_REVISION) == 0;
    answer(NULL, message, result, false);
}

static void discover(const struct server *server, struct batch *batch, const json_t *message)
{
    json_t *result = introduction(server);

    json_object_set_new(result, "supportedVersions", all_revisions());
    answer(batch, message, result, true);
}

static void on_request(struct server *server, struct batch *batch, json_t *message,
                       const char *method)
{
    const char *revision = json_get_text(meta_of(message), META "protocolVersion");
    const json_t *id = json_object_get(message, "id");

    if (revision && strcmp(revision, STATELESS_REVISION) != 0)
        jsonrpc_error(batch, id, RPC_UNSUPPORTED_VERSION,
                      json_pack("{s:o, s:s}", "supported", all_revisions(), "requested", revision),
                      "this revision of the protocol is not supported");
    else if (strcmp(method, "initialize") == 0 && batch)
        jsonrpc_error(batch, id, RPC_INVALID_REQUEST, NULL, "initialize may not be in a batch");
    else if (strcmp(method, "initialize") == 0)
        initialize(server, message);
    else if (strcmp(method, "server/discover") == 0)
        discover(server, batch, message);
    else if (strcmp(method, "ping") == 0)
        answer(batch, message, json_object(), false);
    else if (strcmp(method, "tools/list") == 0)
        answer(batch, message, json_pack("{s:O}", "tools", server->tools), true);
    else if (strcmp(method, "tools/call") == 0)
        call_tool(server, batch, message);
    else
        jsonrpc_error(batch, id, RPC_NO_METHOD, NULL, "there is no method '%.100s'", method);
}

static void on_message(struct server *server, struct batch *batch, json_t *message)
{
    const char *method = json_get_text(message, "method");
    const json_t *id = json_object_get(message, "id");
    const json_t *cancelled = json_object_get(json_object_get(message, "params"), "requestId");

    if (!method && !json_object_get(message, "result") && !json_object_get(message, "error"))
        jsonrpc_error(batch, id, RPC_INVALID_REQUEST, NULL,
                      "a message must be an object with a method");
    else if (method && id)
        on_request(server, batch, message, method);
    else if (method && cancelled && strcmp(method, "notifications/cancelled") == 0)
        cancel(server, cancelled);
}

static const json_t *request_id(const json_t *message)
{
    return json_object_get(message, "method") ? json_object_get(message, "id") : NULL;
}

/*
 * Answers each request in the present line with an error. A client waits for the answer under its
 * request's id, and ignores an error without one.
 */
static void refuse_line(const struct server *server, int code, const struct error *why)
{
    AUTO_JSON *outline = outline_parse(&server->outline);
    AUTO(batch_unrefp) struct batch *batch = server->takes_batches ? batch_new() : NULL;
    bool answered = false;
    const json_t *message;
    size_t i;

    json_array_foreach (outline, i, message) {
        if (batch && request_id(message)) {
            jsonrpc_error(batch, request_id(message), code, NULL, "%s", why->message);
            answered = true;
        }
    }
    if (!answered)
        jsonrpc_error(NULL, request_id(outline), code, NULL, "%s", why->message);
}

static int check_batch(const struct server *server, const json_t *messages, struct error *err)
{
    if (!server->takes_batches)
        return error_set(err, ERROR_INVALID,
                         "only revision " BATCH_REVISION
                         " has batches; send one object on each line");
    if (json_array_size(messages) == 0 || json_array_size(messages) > BATCH_MAX)
        return error_set(err, ERROR_INVALID, "a batch must have 1 to %d messages", BATCH_MAX);
    return 0;
}

static json_t *parse_line(const GString *line, struct error *err)
{
    json_error_t problem;
    json_t *parsed = json_loadb(line->str, line->len, JSON_ALLOW_NUL | JSON_DECODE_ANY, &problem);

    /* Such a string has no UTF-8 form, and a replacement would change a file or a command. */
    if (!parsed && g_str_has_prefix(problem.text, "invalid Unicode '"))
        error_set(err, ERROR_INVALID,
                  "a string holds half of a surrogate pair (%s); send whole characters, or base64",
                  problem.text);
    else if (!parsed)
        error_set(err, ERROR_INVALID, "bad JSON at byte %d: %s", problem.position, problem.text);
    return parsed;
}

static void on_line(struct server *server, const GString *line)
{
    struct error err;

    if (line->len > LINE_MAX_BYTES) {
        error_set(&err, ERROR_LIMIT, "a message is over the limit of %d bytes", LINE_MAX_BYTES);
        refuse_line(server, RPC_INVALID_REQUEST, &err);
        return;
    }

    AUTO_JSON *parsed = parse_line(line, &err);
    if (!parsed) {
        refuse_line(server, RPC_PARSE_ERROR, &err);
    } else if (!json_is_array(parsed)) {
        on_message(server, NULL, parsed);
    } else if (check_batch(server, parsed, &err) < 0) {
        refuse_line(server, RPC_INVALID_REQUEST, &err);
    } else {
        AUTO(batch_unrefp) struct batch *batch = batch_new();

        for (size_t i = 0; i < json_array_size(parsed); i++)
            on_message(server, batch, json_array_get(parsed, i));
    }
}

/*
 * `line` is the incomplete line so far. An overlong line is cut to one byte over the limit, and is
 * refused when it ends.
 */
static void on_input(struct server *server, GString *line, const char *bytes, size_t size)
{
    while (size > 0) {
        const char *end = memchr(bytes, '\n', size);
        size_t part = end ? (size_t)(end - bytes) : size;

        g_string_append_len(line, bytes, (gssize)MIN(part, LINE_MAX_BYTES + 1 - line->len));
        outline_add(&server->outline, bytes, part);
        if (!end)
            return;
        if (line->len > LINE_MAX_BYTES || strspn(line->str, " \t\r") < line->len)
            on_line(server, line);
        g_string_truncate(line, 0);
        server->outline = (struct outline){ 0 };
        bytes += part + 1;
        size -= part + 1;
    }
}

static int read_all(struct server *server, struct error *err)
{
    g_autoptr(GString) line = g_string_new(NULL);
    g_autofree char *block = g_malloc(READ_BYTES);
    sigset_t stopping;

    sigemptyset(&stopping);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    sigaddset(&stopping, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &stopping, NULL);

    AUTO(closep) int signals = signalfd(-1, &stopping, SFD_CLOEXEC);
    struct pollfd fds[] = { { .fd = STDIN_FILENO, .events = POLLIN },
                            { .fd = signals, .events = POLLIN },
                            { .fd = STDOUT_FILENO } };
    if (signals < 0)
        return error_sys(err, errno, "watch for signals");
    while (wait_poll(wait_until_hangup(-1), fds, COUNT_OF(fds), err) == 0) {
        ssize_t count =
            fds[1].revents || fds[2].revents ? 0 : read(STDIN_FILENO, block, READ_BYTES);

        if (count > 0)
            on_input(server, line, block, (size_t)count);
        else if (count == 0 || (errno != EAGAIN && errno != EINTR))
            return 0;
    }
    return -1;
}

int mcp_serve(const struct mcp_settings *settings, struct error *err)
{
    AUTO_JSON *tools = tools_offered(settings);
    struct server server = { .tools = tools };
    int result = mcp_session_init(&server.session, settings, err) < 0 ? -1 : read_all(&server, err);

    cancel(&server, NULL);
    join_last_ended(&server, NULL);
    mcp_session_clear(&server.session);
    return result;
}
