/*
 * Changes in a folder, as a stream or by polling. A polled watcher is a lasting helper, whose id is
 * its pid and whose cursor the agent keeps, so it outlives a pause and a daemon.
 */
#include "api/handlers/entries.h"
#include "api/handlers/handlers.h"
#include "api/http/failure.h"
#include "base/text.h"
#include "proto/connect.h"
#include "sandbox/lifecycle.h"

#include <signal.h>

enum { POLL_MAX_READS = 128 };

static int start(struct request *request, struct helper *helper, uint32_t start_flags,
                 struct error *err)
{
    const char *user = request_user(request, err);
    const char *path = "";
    bool recursive = false;
    bool entries = false;
    bool network = false;
    struct frame ready;

    if (!user || json_field_text(request->json, "path", &path, err) < 0 ||
        json_field_flag(request->json, "recursive", &recursive, err) < 0 ||
        json_field_flag(request->json, "includeEntry", &entries, err) < 0 ||
        json_field_flag(request->json, "allowNetworkMounts", &network, err) < 0)
        return -1;

    g_autofree char *flags =
        g_strdup_printf("%d", (recursive ? WATCH_RECURSIVE : 0) | (entries ? WATCH_ENTRIES : 0) |
                                  (network ? WATCH_NETWORK_MOUNTS : 0));
    if (helper_start(helper, request, (const char *[]){ "watch", path, flags, NULL }, user,
                     start_flags, err) < 0)
        return -1;
    return helper_next_frame(helper, wait_until_hangup(request->socket), &ready, err) < 0 ? -1 : 0;
}

static json_t *parse_event(const struct frame *frame, struct error *err)
{
    static const char *const names[CHANGE_COUNT] = {
        [CHANGE_CREATE] = "EVENT_TYPE_CREATE", [CHANGE_WRITE] = "EVENT_TYPE_WRITE",
        [CHANGE_REMOVE] = "EVENT_TYPE_REMOVE", [CHANGE_RENAME] = "EVENT_TYPE_RENAME",
        [CHANGE_CHMOD] = "EVENT_TYPE_CHMOD",
    };
    struct reader fields = { .data = frame->data, .size = frame->size };
    const char *type = names[get_u32(&fields) % CHANGE_COUNT];
    const char *name = get_text(&fields);
    AUTO_JSON *entry = fields.size > 0 ? entries_parse(&fields, false, err) : NULL;

    if (reader_check(&fields, err) < 0)
        return NULL;
    return json_pack("{s:o, s:s, s:O*}", "name", json_text(name), "type", type, "entry", entry);
}

/* Takes `value`. */
static int put_message(GByteArray *out, const char *name, json_t *value)
{
    AUTO_JSON *message = json_pack("{s:o}", name, value);

    connect_put(out, CONNECT_MESSAGE, message);
    return STREAM_MORE;
}

struct watch {
    struct helper helper;
    bool announced;
};

static void watch_free(void *data)
{
    struct watch *watch = data;

    helper_clear(&watch->helper);
    g_free(watch);
}

static int next_change(struct request *request, GByteArray *out)
{
    struct watch *watch = request->state;
    struct wait wait = wait_for_ms(request_keepalive_ms(request));
    struct frame frame;
    struct error err;

    if (!watch->announced) {
        watch->announced = true;
        return put_message(out, "start", json_object());
    }
    wait.hangup_fd = request->socket;

    int found = helper_next_frame(&watch->helper, wait, &frame, &err);
    json_t *event = found > 0 ? parse_event(&frame, &err) : NULL;
    if (event)
        return put_message(out, "filesystem", event);
    if (found == 0)
        return failure_end_stream(out, NULL);
    if (err.kind == ERROR_TIMEOUT)
        return put_message(out, "keepalive", json_object());
    lifecycle_explain(request->supervisor, request->sandbox, request->agent, &err);
    return failure_end_stream(out, &err);
}

int handle_watch(struct request *request, struct error *err)
{
    struct watch *watch = request->state = g_new0(struct watch, 1);

    request->free_state = watch_free;
    return start(request, &watch->helper, 0, err) < 0
               ? -1
               : reply_stream(request, CONNECT_STREAM_TYPE, next_change);
}

/* Moves the cursor past the frames that have been taken. */
static int commit(const struct helper *helper, struct error *err)
{
    uint64_t offset = helper->command.offsets[STREAM_STDOUT] - (helper->output->len - helper->used);

    return command_cursor(helper->command.agent, helper->command.pid, &offset, err);
}

int handle_watcher_create(struct request *request, struct error *err)
{
    AUTO(helper_clear) struct helper helper = { 0 };

    if (start(request, &helper, START_LASTING, err) < 0 || commit(&helper, err) < 0)
        return -1;
    helper.command.kill_if_abandoned = false;
    return reply_json(request, MHD_HTTP_OK,
                      json_pack("{s:o}", "watcherId", json_sprintf("w%u", helper.command.pid)));
}

static int find_watcher(const struct request *request, uint32_t *pid, uint64_t *cursor,
                        struct error *err)
{
    const char *id = "";
    guint64 number = 0;

    if (json_field_text(request->json, "watcherId", &id, err) < 0)
        return -1;
    if (id[0] == 'w')
        g_ascii_string_to_unsigned(id + 1, 10, 1, UINT32_MAX, &number, NULL);
    *pid = (uint32_t)number;
    *cursor = 0;
    if (command_cursor(request->agent, *pid, cursor, err) == 0)
        return 0;
    return err->kind == ERROR_NOT_FOUND
               ? error_set(err, ERROR_NOT_FOUND, "there is no watcher '%.100s'", id)
               : -1;
}

int handle_watcher_events(struct request *request, struct error *err)
{
    AUTO(helper_clear) struct helper helper = { 0 };
    AUTO_JSON *events = json_array();
    struct frame frame;
    uint64_t offset;
    uint32_t pid;
    int found = 0;

    if (find_watcher(request, &pid, &offset, err) < 0)
        return -1;
    helper_attach(&helper, request, pid, offset);
    /* Reads until nothing is left, up to a limit. The next poll reads the rest. */
    for (int reads = 0; reads < POLL_MAX_READS && helper.output->len < MIB; reads++) {
        offset = helper.command.offsets[STREAM_STDOUT];
        if (helper_read(&helper, READ_NO_WAIT, wait_until_hangup(request->socket), err) < 0)
            return error_wrap(err, "this watcher is of no more use");
        if (helper.command.offsets[STREAM_STDOUT] == offset)
            break;
    }
    while ((found = helper_take_frame(&helper, &frame, err)) > 0)
        if (json_array_append_new(events, parse_event(&frame, err)) < 0)
            return -1;
    if (found < 0 || commit(&helper, err) < 0)
        return -1;
    return reply_json(request, MHD_HTTP_OK, json_pack("{s:O}", "events", events));
}

int handle_watcher_remove(struct request *request, struct error *err)
{
    uint64_t cursor;
    uint32_t pid;

    if (find_watcher(request, &pid, &cursor, err) < 0 ||
        (command_signal(request->agent, pid, SIGKILL, true, err) < 0 &&
         err->kind != ERROR_NOT_FOUND))
        return -1;
    return reply_json(request, MHD_HTTP_OK, json_object());
}
