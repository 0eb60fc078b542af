#include "vmm/qemu/qmp.h"

#include "base/socket.h"

enum { MESSAGE_MAX_BYTES = 4 * 1024 * 1024, COMMAND_TIMEOUT_MS = 30000 };

struct qmp {
    int socket;
    GString *input;
    int64_t last_id;
    bool greeted;
    const char *expected;
    json_t *event;
};

struct qmp *qmp_new(int socket)
{
    struct qmp *qmp = g_new0(struct qmp, 1);

    qmp->socket = socket;
    qmp->input = g_string_new(NULL);
    return qmp;
}

void qmp_free(struct qmp *qmp)
{
    closep(&qmp->socket);
    g_string_free(qmp->input, TRUE);
    json_decref(qmp->event);
    g_free(qmp);
}

static int fill(struct qmp *qmp, struct wait wait, struct error *err)
{
    char block[8192];

    if (qmp->input->len > MESSAGE_MAX_BYTES)
        return error_set(err, ERROR_INTERNAL, "QEMU sent a message of over %d bytes",
                         MESSAGE_MAX_BYTES);
    if (wait_fd(wait, qmp->socket, POLLIN, err) < 0)
        return error_set(err, err->kind, "QEMU did not answer in time");

    ssize_t count = read(qmp->socket, block, sizeof(block));
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        return error_set(err, ERROR_NOT_RUNNING, "QEMU closed its monitor");
    g_string_append_len(qmp->input, block, MAX(count, 0));
    return 0;
}

static json_t *receive(struct qmp *qmp, struct wait wait, struct error *err)
{
    const char *end;

    while (!(end = memchr(qmp->input->str, '\n', qmp->input->len)))
        if (fill(qmp, wait, err) < 0)
            return NULL;

    json_t *message = json_decode_object(qmp->input->str, (size_t)(end - qmp->input->str), err);
    g_string_erase(qmp->input, 0, end + 1 - qmp->input->str);
    if (!message)
        error_set(err, ERROR_INTERNAL, "QEMU's monitor: %s", err->message);
    else if (qmp->expected && !qmp->event &&
             !g_strcmp0(json_get_text(message, "event"), qmp->expected))
        qmp->event = json_incref(message);
    return message;
}

static json_t *exchange(struct qmp *qmp, const char *command, json_t *arguments, int fd,
                        struct error *err)
{
    struct wait wait = wait_for_ms(COMMAND_TIMEOUT_MS);
    AUTO_JSON *request = json_pack("{s:s, s:I, s:O*}", "execute", command, "id",
                                   (json_int_t)++qmp->last_id, "arguments", arguments);
    g_autofree char *text = json_encode(request, 0);

    if (socket_send(qmp->socket, text, strlen(text), fd, wait, err) < 0) {
        error_set(err, err->errnum ? ERROR_NOT_RUNNING : err->kind, "QEMU's monitor: %s",
                  err->message);
        return NULL;
    }
    for (;;) {
        AUTO_JSON *message = receive(qmp, wait, err);

        if (!message)
            return NULL;
        if (json_get_int(message, "id") != qmp->last_id)
            continue; /* An event, the greeting, or the reply to a command that timed out. */
        if (json_object_get(message, "return"))
            return json_incref(json_object_get(message, "return"));

        const char *why = json_get_text(json_object_get(message, "error"), "desc");
        error_set(err, ERROR_INTERNAL, "QEMU refused %s: %s", command, why ? why : "no reason");
        return NULL;
    }
}

int qmp_greet(struct qmp *qmp, struct error *err)
{
    if (qmp->greeted)
        return 0;

    AUTO_JSON *greeting = receive(qmp, wait_for_ms(COMMAND_TIMEOUT_MS), err);
    AUTO_JSON *result = greeting ? exchange(qmp, "qmp_capabilities", NULL, -1, err) : NULL;
    qmp->greeted = result;
    return result ? 0 : -1;
}

json_t *qmp_query(struct qmp *qmp, const char *command, json_t *arguments, int fd,
                  struct error *err)
{
    AUTO_JSON *owned = arguments;

    return qmp_greet(qmp, err) < 0 ? NULL : exchange(qmp, command, owned, fd, err);
}

int qmp_do(struct qmp *qmp, const char *command, json_t *arguments, struct error *err)
{
    AUTO_JSON *result = qmp_query(qmp, command, arguments, -1, err);

    return result ? 0 : -1;
}

void qmp_expect(struct qmp *qmp, const char *event)
{
    qmp->expected = event;
    json_decref(TAKE(qmp->event));
}

json_t *qmp_await(struct qmp *qmp, struct wait wait, struct error *err)
{
    while (!qmp->event) {
        AUTO_JSON *message = receive(qmp, wait, err);
        if (!message)
            return NULL;
    }
    qmp->expected = NULL;
    return TAKE(qmp->event);
}
