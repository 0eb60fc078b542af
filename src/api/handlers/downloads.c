/* GET /files. */
#include "api/handlers/helper.h"
#include "daemon/routes.h"
#include "proto/files.h"

/* One range of bytes. Any other form is ignored, as HTTP allows. */
static char **read_range(const struct request *request)
{
    const char *header = request_header(request, MHD_HTTP_HEADER_RANGE);

    if (!header || !g_regex_match_simple("^bytes=(\\d{1,18}-\\d{0,18}|-0*[1-9]\\d{0,17})$", header,
                                         G_REGEX_RAW, 0))
        return NULL;
    return g_strsplit(strchr(header, '=') + 1, "-", 2);
}

/* A signed URL may be opened in a browser, which must not run what a guest wrote. */
static void add_headers(struct request *request, const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *encoded = g_uri_escape_string(name, NULL, FALSE);
    g_autofree char *disposition = g_strconcat("attachment; filename*=UTF-8''", encoded, NULL);

    reply_header(request, MHD_HTTP_HEADER_CONTENT_DISPOSITION, disposition);
    reply_header(request, MHD_HTTP_HEADER_X_CONTENT_TYPE_OPTIONS, "nosniff");
}

static int reply_file(struct request *request, struct reader *extent, bool ranged,
                      struct error *err)
{
    bool known = get_u8(extent);
    uint64_t first = get_u64(extent);
    uint64_t count = get_u64(extent) & INT64_MAX;
    uint64_t size = get_u64(extent);

    if (reader_check(extent, err) < 0)
        return -1;
    reply_stream_of(request, known ? count : MHD_SIZE_UNKNOWN, "application/octet-stream",
                    helper_stream);
    reply_header(request, MHD_HTTP_HEADER_ACCEPT_RANGES, known ? "bytes" : NULL);
    if (known && ranged) {
        g_autofree char *range =
            count ? g_strdup_printf("bytes %lu-%lu/%lu", first, first + count - 1, size)
                  : g_strdup_printf("bytes */%lu", size);

        request->status = count ? MHD_HTTP_PARTIAL_CONTENT : MHD_HTTP_RANGE_NOT_SATISFIABLE;
        reply_header(request, MHD_HTTP_HEADER_CONTENT_RANGE, range);
    }
    return 0;
}

int handle_download(struct request *request, struct error *err)
{
    const char *path = request_query(request, "path", "");
    g_auto(GStrv) range = read_range(request);
    const char *const argv[] = { "read", path, range ? range[0] : "", range ? range[1] : "", NULL };
    struct helper *helper = helper_of(request);
    struct frame frame = { 0 };

    if (!*path)
        return error_set(err, ERROR_INVALID, "the query parameter path is required");
    if (helper_start(helper, request, argv, request_query(request, "username", NULL), 0, err) < 0 ||
        helper_next_frame(helper, wait_until_hangup(request->socket), &frame, err) < 0 ||
        reply_file(request, &(struct reader){ .data = frame.data, .size = frame.size }, range,
                   err) < 0)
        return -1;
    add_headers(request, path);
    return 0;
}
