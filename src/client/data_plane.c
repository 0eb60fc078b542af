#include "client/data_plane.h"

#include "base/file.h"
#include "proto/connect.h"

#define PROCESS_SERVICE "/process.Process/"
#define FILE_SERVICE "/filesystem.Filesystem/"

/* Keepalives say why a sandbox waits, so they come more often than the connection needs them. */
#define KEEPALIVE "keepalive-ping-interval", "2"

/* A smaller file is read without a range, as it may be in /proc or /sys, which support none. */
enum { RANGE_FROM_BYTES = 1024 * 1024 };

struct events {
    const struct process_observer *observer;
    struct process_result *result;
    GByteArray *input;
    bool closed;
    bool waiting;
};

static int on_event(struct events *events, const json_t *event, struct error *err)
{
    static const char *const streams[STREAM_COUNT] = { "stdout", "stderr" };
    const struct process_observer *observer = events->observer;
    struct process_result *result = events->result;
    const json_t *start = json_object_get(event, "start");
    const json_t *end = json_object_get(event, "end");
    const char *waiting =
        json_get_text(json_object_get(json_object_get(event, "keepalive"), "ramet"), "waiting");

    if (waiting && !events->waiting && observer->waiting)
        observer->waiting(observer->data, waiting);
    events->waiting = waiting;
    if (start) {
        result->pid = json_get_int(start, "pid");
        if (observer->started)
            observer->started(observer->data, result->pid);
    }
    for (int i = 0; i < STREAM_COUNT; i++) {
        int64_t dropped = json_get_int(json_object_get(event, "dropped"), streams[i]);
        const json_t *data = json_object_get(event, "data");
        const char *encoded = json_get_text(
            data, i == STREAM_STDOUT && json_object_get(data, "pty") ? "pty" : streams[i]);
        gsize size = 0;
        g_autofree guchar *bytes = encoded ? g_base64_decode(encoded, &size) : NULL;

        if (dropped)
            observer->dropped(observer->data, i, dropped);
        if (size && observer->output(observer->data, i, bytes, size, err) < 0)
            return -1;
    }
    if (end) {
        const json_t *own = json_object_get(end, "ramet");

        result->ended = true;
        result->exit_code = (int)json_get_int(end, "exitCode");
        result->signal = (int)json_get_int(own, "signal");
        result->timed_out = json_get_flag(own, "timed_out");
        result->oom_killed = json_get_flag(own, "oom_killed");
    }
    return 0;
}

static int receive_events(void *data, const void *bytes, size_t size, struct error *err)
{
    struct events *events = data;

    g_byte_array_append(events->input, bytes, (guint)size);
    for (;;) {
        AUTO_JSON *message = NULL;
        uint8_t flag;
        ssize_t used = connect_parse(events->input->data, events->input->len, &flag, &message, err);

        if (used <= 0)
            return (int)used;
        g_byte_array_remove_range(events->input, 0, (guint)used);
        if (json_object_get(message, "error"))
            return json_to_error(json_object_get(message, "error"), err);
        if (flag == CONNECT_END)
            events->closed = true;
        else if (on_event(events, json_object_get(message, "event"), err) < 0)
            return -1;
    }
}

static int stream(struct client *client, struct call *call, const struct process_observer *observer,
                  struct process_result *result, struct error *err)
{
    g_autoptr(GByteArray) input = g_byte_array_new();
    struct events events = { .observer = observer, .result = result, .input = input };

    *result = (struct process_result){ 0 };
    call->method = "POST";
    call->enveloped = true;
    call->receive = receive_events;
    call->data = &events;
    int outcome = client_call(client, call, NULL, err);
    call->data = NULL;
    if (outcome == 0 && !events.closed)
        return error_set(err, ERROR_UNAVAILABLE, "the daemon's stream ended early");
    return outcome;
}

static char *basic_authorization(const char *user)
{
    g_autofree char *pair = g_strconcat(user, ":", NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));

    return g_strconcat("Basic ", encoded, NULL);
}

static json_t *terminal_json(int columns, int rows)
{
    return json_pack("{s:{s:i, s:i}}", "size", "cols", columns, "rows", rows);
}

int client_process_start(struct client *client, const struct target *target,
                         const struct process_request *request,
                         const struct process_observer *observer, struct process_result *result,
                         struct error *err)
{
    g_autofree char *authorization = request->user ? basic_authorization(request->user) : NULL;
    g_autofree char *timeout = g_strdup_printf("%ld", request->timeout_ms);
    const char *const headers[] = { "connect-timeout-ms", timeout,       KEEPALIVE,
                                    "Authorization",      authorization, NULL };
    json_t *arguments = json_copy((json_t *)request->argv);

    json_array_remove(arguments, 0);
    AUTO_JSON *body =
        json_pack("{s:{s:O, s:o, s:O*, s:s*}, s:b, s:{s:b, s:b, s:b, s:b, s:b}}", "process", "cmd",
                  json_array_get(request->argv, 0), "args", arguments, "envs", request->env, "cwd",
                  request->cwd, "stdin", request->with_stdin, "ramet", "until_exit", true, "detach",
                  request->detach, "kill_on_disconnect", !request->detach && !request->hangs_up,
                  "hang_up_on_disconnect", request->hangs_up, "shell", request->through_shell);
    struct call call = {
        .path = PROCESS_SERVICE "Start", .body = body, .target = target, .headers = headers
    };

    if (request->terminal)
        json_object_set_new(body, "pty", terminal_json(request->columns, request->rows));
    return stream(client, &call, observer, result, err);
}

int client_process_attach(struct client *client, const struct target *target, int64_t pid,
                          const int64_t offsets[STREAM_COUNT], enum process_attach how,
                          const struct process_observer *observer, struct process_result *result,
                          struct error *err)
{
    AUTO_JSON *body = json_pack(
        "{s:{s:I}, s:{s:{s:I, s:I}, s:b, s:b, s:b, s:b}}", "process", "pid", (json_int_t)pid,
        "ramet", "offsets", "stdout", (json_int_t)offsets[STREAM_STDOUT], "stderr",
        (json_int_t)offsets[STREAM_STDERR], "replay", true, "until_exit", how == ATTACH_LOSSLESS,
        "follow", how != ATTACH_SO_FAR, "hold", how == ATTACH_LOSSLESS);
    const char *const headers[] = { KEEPALIVE, NULL };
    struct call call = {
        .path = PROCESS_SERVICE "Connect", .body = body, .target = target, .headers = headers
    };

    return stream(client, &call, observer, result, err);
}

/* Takes ownership of `body`, and adds the pid to it. */
static int call_on_process(struct client *client, const struct target *target, const char *path,
                           int64_t pid, json_t *body, struct error *err)
{
    AUTO_JSON *owned = body;
    const struct call call = { .method = "POST", .path = path, .body = owned, .target = target };

    json_object_set_new(owned, "process", json_pack("{s:I}", "pid", (json_int_t)pid));
    return client_call(client, &call, NULL, err);
}

int client_process_input(struct client *client, const struct target *target, int64_t pid,
                         const void *bytes, size_t size, struct error *err)
{
    if (size == 0)
        return call_on_process(client, target, PROCESS_SERVICE "CloseStdin", pid, json_object(),
                               err);
    return call_on_process(client, target, PROCESS_SERVICE "SendInput", pid,
                           json_pack("{s:{s:o}}", "input", "stdin", json_base64(bytes, size)), err);
}

int client_process_resize(struct client *client, const struct target *target, int64_t pid,
                          int columns, int rows, struct error *err)
{
    return call_on_process(client, target, PROCESS_SERVICE "Update", pid,
                           json_pack("{s:o}", "pty", terminal_json(columns, rows)), err);
}

int client_process_signal(struct client *client, const struct target *target, int64_t pid,
                          int signal, struct error *err)
{
    return call_on_process(client, target, PROCESS_SERVICE "SendSignal", pid,
                           json_pack("{s:i, s:{s:b}}", "signal", signal, "ramet", "tree", true),
                           err);
}

json_t *client_process_list(struct client *client, const struct target *target, struct error *err)
{
    AUTO_JSON *body = json_object();
    const struct call call = {
        .method = "POST", .path = PROCESS_SERVICE "List", .body = body, .target = target
    };
    AUTO_JSON *reply = NULL;
    const json_t *process;
    size_t i;

    if (client_call(client, &call, &reply, err) < 0)
        return NULL;

    json_t *list = json_array();
    json_array_foreach (json_object_get(reply, "processes"), i, process) {
        const json_t *config = json_object_get(process, "config");
        json_t *argv = json_pack("[O]", json_object_get(config, "cmd"));

        json_array_extend(argv, json_object_get(config, "args"));
        json_array_insert_new(list, 0,
                              json_pack("{s:O, s:o, s:O}", "pid", json_object_get(process, "pid"),
                                        "argv", argv, "cwd", json_object_get(config, "cwd")));
    }
    return list;
}

/* Takes ownership of `body`, and returns one member of the reply. */
static json_t *ask(struct client *client, const struct target *target, const char *path,
                   json_t *body, const char *member, struct error *err)
{
    AUTO_JSON *owned = body;
    const struct call call = { .method = "POST", .path = path, .body = owned, .target = target };
    AUTO_JSON *reply = NULL;

    if (client_call(client, &call, &reply, err) < 0)
        return NULL;
    if (!json_object_get(reply, member))
        error_set(err, ERROR_UNAVAILABLE, "the reply has no %s", member);
    return json_incref(json_object_get(reply, member));
}

json_t *client_file_stat(struct client *client, const struct target *target, const char *path,
                         struct error *err)
{
    return ask(client, target, FILE_SERVICE "Stat",
               json_pack("{s:o, s:{}}", "path", json_text(path), "ramet"), "entry", err);
}

json_t *client_file_list(struct client *client, const struct target *target, const json_t *folders,
                         struct error *err)
{
    json_t *more = json_copy((json_t *)folders);

    json_array_remove(more, 0);
    return ask(client, target, FILE_SERVICE "ListDir",
               json_pack("{s:O, s:{s:o}}", "path", json_array_get(folders, 0), "ramet",
                         "more_paths", more),
               "entries", err);
}

struct reading {
    GByteArray *bytes;
    uint64_t skip;
    size_t most;
    bool enough;
};

static int receive_part(void *data, const void *bytes, size_t size, struct error *err)
{
    struct reading *reading = data;
    size_t skipped = MIN(size, reading->skip);
    size_t room = reading->most - reading->bytes->len;

    reading->skip -= skipped;
    g_byte_array_append(reading->bytes, (const uint8_t *)bytes + skipped,
                        (guint)MIN(size - skipped, room));
    reading->enough = size - skipped > room;
    return reading->enough ? error_set(err, ERROR_LIMIT, "the file is longer") : 0;
}

GBytes *client_file_read(struct client *client, const struct target *target, const char *path,
                         uint64_t size, uint64_t offset, size_t most, struct error *err)
{
    bool ranged = size > RANGE_FROM_BYTES;
    g_autofree char *url = client_path("/files?path=", path, "");
    g_autofree char *range =
        ranged ? g_strdup_printf("bytes=%lu-%lu", offset, offset + most) : NULL;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct reading reading = { .bytes = bytes, .skip = ranged ? 0 : offset, .most = most };
    const struct call call = {
        .method = "GET",
        .path = url,
        .target = target,
        .headers = (const char *[]){ "Range", range, NULL },
        .receive = receive_part,
        .data = &reading,
    };

    if ((!ranged || offset < size) && client_call(client, &call, NULL, err) < 0 && !reading.enough)
        return NULL;
    return g_byte_array_free_to_bytes(TAKE(bytes));
}

json_t *client_file_write(struct client *client, const struct target *target, const char *path,
                          GBytes *content, struct error *err)
{
    g_autofree char *url = client_path("/files?path=", path, "");
    AUTO(closep)
    int body =
        file_anonymous("upload", g_bytes_get_data(content, NULL), g_bytes_get_size(content), err);
    const struct call call = { .method = "POST", .path = url, .upload = body, .target = target };
    AUTO_JSON *reply = NULL;

    if (body < 0 || client_call(client, &call, &reply, err) < 0)
        return NULL;
    if (!json_get_text(json_array_get(reply, 0), "path")) {
        error_set(err, ERROR_UNAVAILABLE, "the reply names no file");
        return NULL;
    }
    return json_incref(json_array_get(reply, 0));
}
