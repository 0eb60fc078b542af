/* Errors that gather context as they rise. A function that fails returns -1 and fills `err`. */
#pragma once

/* What a caller can do about an error. The agent sends these numbers, so only append. */
enum error_kind {
    ERROR_INTERNAL,
    ERROR_INVALID,
    ERROR_NOT_FOUND,
    ERROR_CONFLICT,
    ERROR_UNAUTHENTICATED,
    ERROR_LIMIT,
    ERROR_TIMEOUT,
    ERROR_CANCELLED,
    ERROR_UNAVAILABLE,
    ERROR_UNSUPPORTED,
    ERROR_NOT_RUNNING,
    ERROR_NOT_SET_UP,
    ERROR_NO_PROGRAM,
    ERROR_CANNOT_RUN,
    ERROR_NO_USER,
    ERROR_KERNEL_REFUSED,
    ERROR_RESEAL_FAILED,
    ERROR_DAMAGED,
    ERROR_FORK_UNSAFE,
    ERROR_HOOK_FAILED,
    ERROR_EXISTS,
    ERROR_NO_SPACE,
    ERROR_FORBIDDEN,
    ERROR_KIND_COUNT,
};

enum { ERROR_MESSAGE_BYTES = 2048 };

struct error {
    enum error_kind kind;
    int errnum; /* 0 unless a system call failed */
    char message[ERROR_MESSAGE_BYTES];
};

void error_fill(struct error *err, enum error_kind kind, int errnum, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The -1 comes from here, because compilers and analysers cannot see into a variadic function. */
static inline int error_result(void)
{
    return -1;
}

/*
 * error_set fills `err`, error_sys also appends the text of `errnum`, and error_wrap puts context
 * before the present message. Each evaluates to -1. The arguments may refer to err->message.
 */
#define error_set(err, kind, ...) (error_fill(err, kind, 0, __VA_ARGS__), error_result())
#define error_sys(err, errnum, ...) \
    (error_fill(err, ERROR_INTERNAL, errnum, __VA_ARGS__), error_result())
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_result())

/* Keeps the message and changes the kind. Returns -1. */
static inline int error_as(struct error *err, enum error_kind kind)
{
    err->kind = kind;
    return -1;
}

/* Convert a kind to its stable name in JSON output, and back. An unknown name is ERROR_INTERNAL. */
const char *error_kind_name(enum error_kind kind);
enum error_kind error_kind_parse(const char *name);
