/* /ramet/v1/archive: tar streams to and from a helper in the guest, which the daemon never parses.
 */
#include "api/handlers/helper.h"
#include "daemon/routes.h"

static const char *flag(struct request *request, const char *name)
{
    return request_query_flag(request, name) ? "1" : "0";
}

static struct helper *start(struct request *request, bool upload, struct error *err)
{
    const char *path = request_query(request, "path", "");
    const char *const pack[] = { "pack", path, flag(request, "follow"), NULL };
    const char *const unpack[] = { "unpack", request_query(request, "source", "."), path,
                                   flag(request, "parents"), NULL };

    if (!*path) {
        error_set(err, ERROR_INVALID, "the query parameter path is required");
        return NULL;
    }
    if (helper_start(helper_of(request), request, upload ? unpack : pack,
                     request_query(request, "username", NULL), upload ? START_STDIN : 0, err) < 0)
        return NULL;
    return request->state;
}

int handle_archive_get(struct request *request, struct error *err)
{
    struct helper *helper = start(request, false, err);

    if (!helper)
        return -1;
    /* Most failures come before the first byte, and those can still be an HTTP error. */
    while (helper->output->len == 0 && !helper->command.ended)
        if (helper_read(helper, 0, wait_until_hangup(request->socket), err) < 0)
            return -1;
    return reply_stream(request, "application/x-tar", helper_stream);
}

int receive_archive(struct request *request, const void *data, size_t size, struct error *err)
{
    struct helper *helper = request->state ? request->state : start(request, true, err);

    return helper ? helper_write(helper, data, size, err) : -1;
}

int handle_archive_put(struct request *request, struct error *err)
{
    struct helper *helper = request->state;

    if (!helper)
        return error_set(err, ERROR_INVALID, "the body must be a tar archive");
    if (helper_end_input(helper, err) < 0)
        return -1;

    int status = command_collect(&helper->command, wait_until_hangup(request->socket), NULL,
                                 helper->errors, err);
    if (status < 0 || command_helper_result(status, helper->errors, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}
