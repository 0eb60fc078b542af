#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const kind_names[ERROR_KIND_COUNT] = {
    [ERROR_INTERNAL] = "internal",
    [ERROR_INVALID] = "invalid_argument",
    [ERROR_NOT_FOUND] = "not_found",
    [ERROR_CONFLICT] = "conflict",
    [ERROR_UNAUTHENTICATED] = "unauthenticated",
    [ERROR_LIMIT] = "limit_exceeded",
    [ERROR_TIMEOUT] = "timeout",
    [ERROR_CANCELLED] = "cancelled",
    [ERROR_UNAVAILABLE] = "unavailable",
    [ERROR_UNSUPPORTED] = "unsupported",
    [ERROR_NOT_RUNNING] = "not_running",
    [ERROR_NOT_SET_UP] = "not_set_up",
    [ERROR_NO_PROGRAM] = "command_not_found",
    [ERROR_CANNOT_RUN] = "cannot_run",
    [ERROR_NO_USER] = "unknown_user",
    [ERROR_KERNEL_REFUSED] = "kernel_refused",
    [ERROR_RESEAL_FAILED] = "reseal_failed",
    [ERROR_DAMAGED] = "damaged",
    [ERROR_FORK_UNSAFE] = "fork_unsafe",
    [ERROR_HOOK_FAILED] = "hook_failed",
    [ERROR_EXISTS] = "already_exists",
    [ERROR_NO_SPACE] = "no_space",
    [ERROR_FORBIDDEN] = "forbidden",
};

/* Stores "HEAD: CAUSE". A long head is cut in the middle, so that the cause always shows. */
static void compose(struct error *err, const char *cause, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

static void compose(struct error *err, const char *cause, const char *format, va_list args)
{
    enum { HEAD_KEEP_BYTES = 400 };
    char head[4 * ERROR_MESSAGE_BYTES];
    char text[sizeof(head) + ERROR_MESSAGE_BYTES + 2];

    vsnprintf(head, sizeof(head), format, args);
    size_t length = strlen(head);
    if (length + strlen(cause) + 2 >= ERROR_MESSAGE_BYTES && length > 2 * HEAD_KEEP_BYTES + 3) {
        memset(head + HEAD_KEEP_BYTES, '.', 3);
        memmove(head + HEAD_KEEP_BYTES + 3, head + length - HEAD_KEEP_BYTES, HEAD_KEEP_BYTES + 1);
    }
    snprintf(text, sizeof(text), "%s%s%s", head, *cause ? ": " : "", cause);
    memccpy(err->message, text, '\0', ERROR_MESSAGE_BYTES - 1);
    err->message[ERROR_MESSAGE_BYTES - 1] = '\0';
}

void error_fill(struct error *err, enum error_kind kind, int errnum, const char *format, ...)
{
    char buffer[128];
    va_list args;

    va_start(args, format);
    compose(err, errnum ? strerror_r(errnum, buffer, sizeof(buffer)) : "", format, args);
    va_end(args);
    err->kind = kind;
    err->errnum = errnum;
}

void error_prefix(struct error *err, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}

const char *error_kind_name(enum error_kind kind)
{
    return kind_names[kind < ERROR_KIND_COUNT ? kind : ERROR_INTERNAL];
}

enum error_kind error_kind_parse(const char *name)
{
    for (int kind = 0; name && kind < ERROR_KIND_COUNT; kind++)
        if (strcmp(name, kind_names[kind]) == 0)
            return (enum error_kind)kind;
    return ERROR_INTERNAL;
}
