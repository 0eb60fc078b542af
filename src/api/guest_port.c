#include "api/guest_port.h"

#include "api/views.h"
#include "base/lock.h"
#include "net/http.h"
#include "sandbox/port.h"
#include "template/interpreter.h"

#include <sys/socket.h>

enum { RESPONSE_BLOCK_BYTES = 128 * 1024 };

struct passage {
    struct request *request;
    struct command port;
    GByteArray *input; /* from the guest */
    struct http_body body;
    bool chunked;  /* the request's body */
    bool unwanted; /* the server has stopped reading it; its response says why */
};

static void passage_free(void *data)
{
    struct passage *passage = data;

    command_clear(&passage->port);
    g_byte_array_unref(passage->input);
    g_free(passage);
}

/* ramet's own secrets are not the guest's business. */
static enum MHD_Result add_header(void *data, enum MHD_ValueKind kind, const char *name,
                                  const char *value)
{
    static const char *const withheld[] = { "x-api-key", "x-access-token", TRAFFIC_TOKEN_HEADER,
                                            NULL };
    g_autofree char *lower = g_ascii_strdown(name, -1);

    (void)kind;
    if (http_is_token(name) && value && !strpbrk(value, "\r\n") && !http_is_hop_header(name) &&
        !g_strv_contains(withheld, lower))
        g_string_append_printf(data, "%s: %s\r\n", name, value);
    return MHD_YES;
}

/* The code interpreter was started in the template, before the sandbox had its variables. */
static void add_environment(GString *head, const struct sandbox *sandbox)
{
    AUTO_JSON *variables = view_variables(sandbox);

    json_object_update(variables, sandbox->profile.env);

    g_autofree char *text = json_encode(variables, JSON_COMPACT);
    g_autofree char *encoded = g_base64_encode((const guchar *)text, strlen(text));
    g_string_append_printf(head, "Ramet-Environment: %s\r\n", encoded);
}

static int pass_on(struct passage *passage, const void *data, size_t size, struct error *err)
{
    const struct request *request = passage->request;

    if (passage->unwanted ||
        command_write(request->link, passage->port.pid, data, size, request->socket, err) == 0)
        return 0;
    passage->unwanted = err->kind == ERROR_CONFLICT || err->kind == ERROR_NOT_FOUND;
    return passage->unwanted ? 0 : -1;
}

static struct passage *begin(struct request *request, struct error *err)
{
    const char *upgrade = request_header(request, MHD_HTTP_HEADER_UPGRADE);
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    g_autoptr(GString) head = g_string_new(NULL);
    struct passage *passage = request->state;

    if (passage)
        return passage;
    passage = request->state = g_new0(struct passage, 1);
    request->free_state = passage_free;
    passage->request = request;
    passage->input = g_byte_array_new();
    passage->chunked = request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);

    g_string_printf(head, "%s %s HTTP/1.1\r\n", request->method, request->target);
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, add_header, head);
    if (interpreter_serves(&request->sandbox->profile, request->guest_port))
        add_environment(head, request->sandbox);
    if (passage->chunked)
        g_string_append(head, "Transfer-Encoding: chunked\r\n");
    else if (length)
        g_string_append_printf(head, "Content-Length: %lu\r\n", g_ascii_strtoull(length, NULL, 10));
    if (upgrade && http_is_token(upgrade))
        g_string_append_printf(head, "Connection: Upgrade\r\nUpgrade: %s\r\n\r\n", upgrade);
    else
        g_string_append(head, "Connection: close\r\n\r\n");

    if (sandbox_require_network(request->sandbox, err) < 0 ||
        port_open(request->link, request->guest_port, request->socket, &passage->port,
                  passage->input, err) < 0)
        return NULL;
    return pass_on(passage, head->str, head->len, err) < 0 ? NULL : passage;
}

static int receive(struct request *request, const void *data, size_t size, struct error *err)
{
    struct passage *passage = begin(request, err);
    g_autoptr(GString) chunk = g_string_new(NULL);

    if (!passage || !passage->chunked)
        return passage ? pass_on(passage, data, size, err) : -1;
    g_string_printf(chunk, "%zx\r\n", size);
    g_string_append(g_string_append_len(chunk, data, (gssize)size), "\r\n");
    return pass_on(passage, chunk->str, chunk->len, err);
}

static int bad_response(const struct passage *passage, struct error *err)
{
    return error_set(err, ERROR_NOT_RUNNING, "the server on port %d gave no proper HTTP response",
                     passage->request->guest_port);
}

/* Returns the status, past any that is only informational. */
static int read_head(struct passage *passage, struct http_head *head, struct error *err)
{
    for (guint64 status;;) {
        ssize_t size = http_parse_head(passage->input->data, passage->input->len, head);

        if (size == 0 && !passage->port.ended) {
            if (port_read(&passage->port, passage->request->socket, passage->input, err) < 0)
                return -1;
            continue;
        }
        if (size <= 0 || !g_ascii_string_to_unsigned(head->words[1], 10, 100, 599, &status, NULL) ||
            !http_body_begin(&passage->body, head, false))
            return bad_response(passage, err);
        g_byte_array_remove_range(passage->input, 0, (guint)size);
        if (status >= MHD_HTTP_OK || status == MHD_HTTP_SWITCHING_PROTOCOLS)
            return (int)status;
    }
}

static ssize_t read_content(void *data, uint64_t position, char *out, size_t capacity)
{
    struct passage *passage = data;
    struct error ignored;

    (void)position;
    for (;;) {
        ssize_t size = http_body_read(&passage->body, passage->input, out, capacity);
        bool ended = passage->port.ended;

        if (size > 0)
            return size;
        if (passage->body.state == BODY_DONE || (ended && passage->body.state == BODY_UNTIL_CLOSE))
            return MHD_CONTENT_READER_END_OF_STREAM;
        if (size < 0 || ended ||
            port_read(&passage->port, passage->request->socket, passage->input, &ignored) < 0)
            return MHD_CONTENT_READER_END_WITH_ERROR;
    }
}

static bool enlist(struct upgrades *upgrades, int fd)
{
    LOCKED(&upgrades->lock);
    g_queue_push_tail(&upgrades->sockets, GINT_TO_POINTER(fd));
    return !upgrades->closing;
}

static void on_upgrade(void *data, struct MHD_Connection *connection, void *context,
                       const char *early, size_t early_size, MHD_socket fd,
                       struct MHD_UpgradeResponseHandle *handle)
{
    struct passage *passage = data;
    struct upgrades *upgrades = passage->request->upgrades;
    struct error ignored;

    (void)connection;
    (void)context;
    if (enlist(upgrades, fd) && pass_on(passage, early, early_size, &ignored) == 0)
        port_relay(&passage->port, passage->input, fd);

    LOCKED(&upgrades->lock);
    g_queue_remove(&upgrades->sockets, GINT_TO_POINTER(fd));
    MHD_upgrade_action(handle, MHD_UPGRADE_ACTION_CLOSE);
    g_cond_broadcast(&upgrades->changed);
}

void upgrades_close(struct upgrades *upgrades)
{
    LOCKED(&upgrades->lock);
    upgrades->closing = true;
    for (const GList *item = upgrades->sockets.head; item; item = item->next)
        shutdown(GPOINTER_TO_INT(item->data), SHUT_RDWR);
    while (upgrades->sockets.length > 0)
        g_cond_wait(&upgrades->changed, &upgrades->lock);
}

static int handle(struct request *request, struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    struct passage *passage = begin(request, err);

    if (!passage ||
        (passage->chunked && pass_on(passage, "0\r\n\r\n", strlen("0\r\n\r\n"), err) < 0))
        return -1;

    int status = read_head(passage, &head, err);
    const char *upgrade = http_header(&head, MHD_HTTP_HEADER_UPGRADE);
    if (status < 0)
        return -1;
    if (status == MHD_HTTP_SWITCHING_PROTOCOLS &&
        !(upgrade && request_header(request, MHD_HTTP_HEADER_UPGRADE)))
        return bad_response(passage, err);

    bool counted = http_header(&head, MHD_HTTP_HEADER_CONTENT_LENGTH);
    request->status = (unsigned)status;
    request->response =
        status == MHD_HTTP_SWITCHING_PROTOCOLS
            ? MHD_create_response_for_upgrade(on_upgrade, passage)
            : MHD_create_response_from_callback(counted ? passage->body.left : MHD_SIZE_UNKNOWN,
                                                RESPONSE_BLOCK_BYTES, read_content, passage, NULL);
    for (const struct http_header *header = head.headers;
         request->response && header < head.headers + head.count; header++)
        if (!http_is_hop_header(header->name) ||
            (header->value == upgrade && status == MHD_HTTP_SWITCHING_PROTOCOLS))
            MHD_add_response_header(request->response, header->name, header->value);
    MHD_set_connection_option(request->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
    return 0;
}

const struct route guest_port_route = { "*", "a guest's port", PLANE_DATA, handle, receive };
