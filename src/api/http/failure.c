#include "api/http/failure.h"

#include "base/log.h"
#include "proto/connect.h"

enum { HTTP_CLIENT_CLOSED = 499 };

static const struct wording {
    unsigned status;
    const char *connect;
} wordings[ERROR_KIND_COUNT] = {
    [ERROR_INTERNAL] = { MHD_HTTP_INTERNAL_SERVER_ERROR, "internal" },
    [ERROR_INVALID] = { MHD_HTTP_BAD_REQUEST, "invalid_argument" },
    [ERROR_NOT_FOUND] = { MHD_HTTP_NOT_FOUND, "not_found" },
    [ERROR_CONFLICT] = { MHD_HTTP_CONFLICT, "aborted" },
    [ERROR_UNAUTHENTICATED] = { MHD_HTTP_UNAUTHORIZED, "unauthenticated" },
    [ERROR_LIMIT] = { MHD_HTTP_TOO_MANY_REQUESTS, "resource_exhausted" },
    [ERROR_TIMEOUT] = { MHD_HTTP_GATEWAY_TIMEOUT, "deadline_exceeded" },
    [ERROR_CANCELLED] = { HTTP_CLIENT_CLOSED, "canceled" },
    [ERROR_UNAVAILABLE] = { MHD_HTTP_SERVICE_UNAVAILABLE, "unavailable" },
    [ERROR_UNSUPPORTED] = { MHD_HTTP_NOT_IMPLEMENTED, "unimplemented" },
    [ERROR_NOT_RUNNING] = { MHD_HTTP_CONFLICT, "unavailable" },
    [ERROR_NOT_SET_UP] = { MHD_HTTP_CONFLICT, "failed_precondition" },
    [ERROR_NO_PROGRAM] = { MHD_HTTP_BAD_REQUEST, "invalid_argument" },
    [ERROR_CANNOT_RUN] = { MHD_HTTP_BAD_REQUEST, "invalid_argument" },
    [ERROR_NO_USER] = { MHD_HTTP_UNAUTHORIZED, "unauthenticated" },
    [ERROR_KERNEL_REFUSED] = { MHD_HTTP_BAD_REQUEST, "invalid_argument" },
    [ERROR_DAMAGED] = { MHD_HTTP_UNPROCESSABLE_CONTENT, "data_loss" },
    [ERROR_FORK_UNSAFE] = { MHD_HTTP_CONFLICT, "failed_precondition" },
    [ERROR_HOOK_FAILED] = { MHD_HTTP_UNPROCESSABLE_CONTENT, "failed_precondition" },
    [ERROR_EXISTS] = { MHD_HTTP_CONFLICT, "already_exists" },
    [ERROR_NO_SPACE] = { MHD_HTTP_INSUFFICIENT_STORAGE, "resource_exhausted" },
    [ERROR_FORBIDDEN] = { MHD_HTTP_FORBIDDEN, "permission_denied" },
    [ERROR_RESEAL_FAILED] = { MHD_HTTP_INTERNAL_SERVER_ERROR, "internal" },
};

static json_t *describe(json_t *code, const struct error *err)
{
    return json_pack("{s:o, s:o, s:s}", "code", code, "message", json_text(err->message),
                     "error_code", error_kind_name(err->kind));
}

json_t *failure_json(const struct error *err)
{
    return describe(json_integer(wordings[err->kind].status), err);
}

json_t *failure_connect_json(const struct error *err)
{
    return describe(json_string(wordings[err->kind].connect), err);
}

int failure_end_stream(GByteArray *out, const struct error *failure)
{
    AUTO_JSON *end =
        failure ? json_pack("{s:o}", "error", failure_connect_json(failure)) : json_object();

    connect_put(out, CONNECT_END, end);
    return STREAM_END;
}

static void reply_end_frame(struct request *request, const struct error *err)
{
    g_autoptr(GByteArray) frame = g_byte_array_new();

    failure_end_stream(frame, err);
    reply_text(request, CONNECT_STREAM_TYPE,
               g_string_new_len((const char *)frame->data, frame->len));
}

/* E2B's clients tell a sandbox that is not running from a broken path by these words. */
static void reply_not_running(struct request *request, const struct error *err)
{
    json_t *body = describe(json_integer(MHD_HTTP_BAD_GATEWAY), err);

    if (!request->agent && !strstr(err->message, "was not found")) {
        json_object_set(body, "reason", json_object_get(body, "message"));
        json_object_set_new(
            body, "message",
            json_sprintf("a running sandbox was not found: %s", json_get_text(body, "reason")));
    }
    json_object_set_new(
        body, "sandboxId",
        json_text(request->sandbox ? request->sandbox->record.id : request->sandbox_id));
    reply_json(request, MHD_HTTP_BAD_GATEWAY, body);
}

void failure_reply(struct request *request, const struct error *err)
{
    enum plane plane = request->route ? request->route->plane : PLANE_CONTROL;
    unsigned status = wordings[err->kind].status;

    if (request->guest_port && err->kind == ERROR_UNAUTHENTICATED)
        status = MHD_HTTP_FORBIDDEN; /* as at E2B. A 401 would be taken for the guest's server's. */
    if (err->kind == ERROR_INTERNAL)
        log_warn("%s: %s", request->route ? request->route->pattern : "request", err->message);

    if (plane != PLANE_CONTROL && plane != PLANE_VOLUME && err->kind == ERROR_NOT_RUNNING) {
        reply_not_running(request, err);
    } else if (strcmp(err->message, SIGNATURE_EXPIRED) == 0) {
        /* Clients compare this whole body. */
        reply_json(request, status,
                   json_pack("{s:i, s:s}", "code", status, "message", err->message));
    } else if (plane == PLANE_STREAM && err->kind != ERROR_UNAUTHENTICATED) {
        reply_end_frame(request, err);
    } else {
        reply_json(request, status,
                   plane >= PLANE_RPC ? failure_connect_json(err)
                                      : describe(json_integer(status), err));
    }
    /* The SDKs would repeat a create or a fork, which is not safe. */
    reply_header(request, "Should-Retry", "false");
}
