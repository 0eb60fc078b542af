/*
 * The routes that move files' contents through a helper in the guest. /ramet/v1/archive carries tar
 * streams, which the daemon never parses. GET /files reads one file. POST /files takes one file as
 * the body, or several as a form, either of them perhaps in gzip.
 */
#include "proto/files.h"
#include "api/handlers/entries.h"
#include "api/handlers/handlers.h"
#include "api/handlers/helper.h"
#include "api/handlers/steps.h"
#include "image/unpack.h"

#define METADATA_HEADER "x-metadata-"

enum {
    BLOCK_BYTES = 64 * 1024,
    FILES_MAX = 10000,
    PATHS_NOTED = 16,
    METADATA_KEY_MAX_BYTES = 246,
    METADATA_MAX_BYTES = 4096,
};

static const char *flag(struct request *request, const char *name)
{
    return request_query_flag(request, name) ? "1" : "0";
}

/* Notes a call on the query's path in the history, and returns `result`. Takes `details`. */
static int note(struct request *request, const char *operation, json_t *details, int result,
                const struct error *err)
{
    const struct file_call call = { operation, request_query(request, "path", ""),
                                    request_query(request, "username", NULL), details };

    return steps_note_file(request, call, result, err);
}

static json_t *size_detail(uint64_t bytes)
{
    return json_pack("{s:I}", "bytes", (json_int_t)bytes);
}

static struct helper *start_archive(struct request *request, bool upload, struct error *err)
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

static int reply_archive(struct request *request, struct error *err)
{
    struct helper *helper = start_archive(request, false, err);

    if (!helper)
        return -1;
    /* Most failures come before the first byte, and those can still be an HTTP error. */
    while (helper->output->len == 0 && !helper->command.ended)
        if (helper_read(helper, 0, wait_until_hangup(request->socket), err) < 0)
            return -1;
    return reply_stream(request, "application/x-tar", helper_stream);
}

int handle_archive_get(struct request *request, struct error *err)
{
    return note(request, "pack", NULL, reply_archive(request, err), err);
}

int receive_archive(struct request *request, const void *data, size_t size, struct error *err)
{
    struct helper *helper = request->state ? request->state : start_archive(request, true, err);

    return helper && helper_write(helper, data, size, err) == 0
               ? 0
               : note(request, "unpack", NULL, -1, err);
}

static int finish_archive(struct request *request, struct error *err)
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

int handle_archive_put(struct request *request, struct error *err)
{
    const struct helper *helper = request->state;

    return note(request, "unpack", helper ? size_detail(helper->written) : NULL,
                finish_archive(request, err), err);
}

/* Reads a Range header with one range of bytes. Any other form is ignored, as HTTP allows. */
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

static int reply_file(struct request *request, struct reader *extent, bool ranged, json_t **details,
                      struct error *err)
{
    bool known = get_u8(extent);
    uint64_t first = get_u64(extent);
    uint64_t count = get_u64(extent) & INT64_MAX;
    uint64_t size = get_u64(extent);

    if (reader_check(extent, err) < 0)
        return -1;
    *details = known ? size_detail(count) : NULL;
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
    json_t *details = NULL;

    if (!*path)
        return error_set(err, ERROR_INVALID, "the query parameter path is required");
    if (helper_start(helper, request, argv, request_query(request, "username", NULL), 0, err) < 0 ||
        helper_next_frame(helper, wait_until_hangup(request->socket), &frame, err) < 0 ||
        reply_file(request, &(struct reader){ .data = frame.data, .size = frame.size }, range,
                   &details, err) < 0)
        return note(request, "read", NULL, -1, err);
    add_headers(request, path);
    return note(request, "read", details, 0, err);
}

/* Room in an upload's reply for one entry's keys, and for the folder before a relative path. */
enum { ENTRY_BYTES = 512 };

struct upload {
    struct helper helper;
    const char *path; /* from the query; may be empty */
    struct MHD_PostProcessor *form;
    struct unpacker *inflater;

    int files;
    json_t *paths;         /* of the first files, for the history */
    uint64_t bytes;        /* of all files */
    size_t metadata_bytes; /* as the reply repeats it for each file */
    size_t reply_bytes;    /* an upper bound */
    char *current;         /* the name of the file that is being written */
    uint64_t current_bytes;
    struct error *err; /* for the form's callback, which sets `failed` */
    bool failed;
};

static void upload_free(void *data)
{
    struct upload *upload = data;

    upload->failed = true;
    g_clear_pointer(&upload->form, MHD_destroy_post_processor);
    g_clear_pointer(&upload->inflater, unpacker_free);
    helper_clear(&upload->helper);
    g_free(upload->current);
    json_decref(upload->paths);
    g_free(upload);
}

static int send_frame(struct upload *upload, uint8_t type, const void *data, size_t size,
                      struct error *err)
{
    AUTO(writer_clear) struct writer frame = { 0 };

    put_frame(&frame, type, 0, data, size);
    upload->bytes += type == FILES_DATA ? size : 0;
    return helper_write(&upload->helper, frame.data, frame.size, err);
}

static size_t size_as_json(const char *text)
{
    AUTO_JSON *value = json_text(text);

    return json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
}

static int begin_file(struct upload *upload, const char *path, struct error *err)
{
    AUTO(writer_clear) struct writer fields = { 0 };

    if (!*path)
        return error_set(err, ERROR_INVALID,
                         "give the query parameter path, or each part a filename");
    if (*upload->path && upload->files > 0)
        return error_set(err, ERROR_INVALID,
                         "with the query parameter path, a form may hold only one file");
    if (++upload->files > FILES_MAX)
        return error_set(err, ERROR_INVALID, "one upload may hold up to %d files", FILES_MAX);
    /* Once the files are written, it is too late to find that their list does not fit. */
    upload->reply_bytes += ENTRY_BYTES + upload->metadata_bytes + 2 * size_as_json(path);
    if (upload->reply_bytes > ENTRIES_MAX_BYTES)
        return error_set(err, ERROR_INVALID,
                         "the reply, which repeats the metadata for each file, would be over the "
                         "limit of %d bytes; send fewer files at once",
                         ENTRIES_MAX_BYTES);
    if (upload->files > 1 && send_frame(upload, FILES_END, &(uint8_t){ true }, 1, err) < 0)
        return -1;
    if (upload->files <= PATHS_NOTED)
        json_array_append_new(upload->paths, json_text(path));
    put_text(&fields, path);
    return send_frame(upload, FILES_BEGIN, fields.data, fields.size, err);
}

/* Clients write a quotation mark as %22, and some double each backslash. */
static char *unquote_filename(const char *filename)
{
    GString *name = g_string_new(filename);

    g_string_replace(name, "%22", "\"", 0);
    g_string_replace(name, "\\\\", "\\", 0);
    return g_string_free(name, FALSE);
}

static int on_part(struct upload *upload, const char *filename, const char *data, uint64_t offset,
                   size_t size)
{
    /*
     * A part may first be announced with no bytes, so an offset of 0 alone does not mark a new
     * part.
     */
    if (offset == 0 && (upload->current_bytes > 0 || g_strcmp0(filename, upload->current) != 0)) {
        g_autofree char *path = *upload->path ? g_strdup(upload->path) : unquote_filename(filename);

        g_free(upload->current);
        upload->current = g_strdup(filename);
        if (begin_file(upload, path, upload->err) < 0)
            return -1;
    }
    upload->current_bytes = offset + size;
    return send_frame(upload, FILES_DATA, data, size, upload->err);
}

static enum MHD_Result on_form(void *context, enum MHD_ValueKind kind, const char *key,
                               const char *filename, const char *type, const char *encoding,
                               const char *data, uint64_t offset, size_t size)
{
    struct upload *upload = context;

    (void)kind;
    (void)type;
    (void)encoding;
    if (!upload->failed && g_strcmp0(key, "file") == 0)
        upload->failed = on_part(upload, filename ? filename : "", data, offset, size) < 0;
    return upload->failed ? MHD_NO : MHD_YES;
}

static int take_plain(struct upload *upload, const void *data, size_t size, struct error *err)
{
    if (!upload->form)
        return send_frame(upload, FILES_DATA, data, size, err);
    upload->err = err;
    if (MHD_post_process(upload->form, data, size) == MHD_YES)
        return 0;
    return upload->failed
               ? -1
               : error_set(err, ERROR_INVALID, "the body is not a proper multipart form");
}

/* Once the guest has refused the file, its answer says why, and no more is inflated. */
static int take_inflated(void *context, const void *data, size_t size, struct error *err)
{
    struct upload *upload = context;

    return take_plain(upload, data, size, err) < 0 || upload->helper.refused ? -1 : 0;
}

static int take_gzip(struct upload *upload, const void *data, size_t size, struct error *err)
{
    int result = unpack_gzip_feed(upload->inflater, data, size, take_inflated, upload, err);

    return upload->helper.refused ? 0 : result;
}

static enum MHD_Result add_metadata(void *argv, enum MHD_ValueKind kind, const char *name,
                                    const char *value)
{
    (void)kind;
    if (g_ascii_strncasecmp(name, METADATA_HEADER, strlen(METADATA_HEADER)) == 0) {
        g_autofree char *key = g_ascii_strdown(name + strlen(METADATA_HEADER), -1);

        g_ptr_array_add(argv, g_strconcat(key, "=", value, NULL));
    }
    return MHD_YES;
}

static int check_metadata(const char *const *pairs, struct error *err)
{
    size_t total = 0;

    for (; *pairs; pairs++) {
        size_t key_bytes = strcspn(*pairs, "=");

        total += strlen(FILES_METADATA_PREFIX) + strlen(*pairs) - 1;
        if (key_bytes == 0 || key_bytes > METADATA_KEY_MAX_BYTES || total > METADATA_MAX_BYTES ||
            !g_str_is_ascii(*pairs))
            return error_set(err, ERROR_INVALID,
                             "metadata must be ASCII, with keys of 1 to %d bytes and up to "
                             "%d bytes in all",
                             METADATA_KEY_MAX_BYTES, METADATA_MAX_BYTES);
    }
    return 0;
}

static int choose_decoding(struct upload *upload, const struct request *request, struct error *err)
{
    static const char form[] = MHD_HTTP_POST_ENCODING_MULTIPART_FORMDATA;
    const char *type = request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);
    const char *encoding = request_header(request, MHD_HTTP_HEADER_CONTENT_ENCODING);

    if (encoding && g_ascii_strcasecmp(encoding, "gzip") == 0) {
        if (!(upload->inflater = unpack_gzip_new(request->socket, err)))
            return -1;
    } else if (encoding && g_ascii_strcasecmp(encoding, "identity") != 0) {
        return error_set(err, ERROR_INVALID, "content-encoding may be gzip, and not '%.100s'",
                         encoding);
    }
    if (!type || g_ascii_strncasecmp(type, form, strlen(form)) != 0)
        return 0;
    upload->form = MHD_create_post_processor(request->connection, BLOCK_BYTES, on_form, upload);
    return upload->form
               ? 0
               : error_set(err, ERROR_INVALID, "the form's content-type has no usable boundary");
}

static int start_upload(struct request *request, struct error *err)
{
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    struct upload *upload = request->state = g_new0(struct upload, 1);

    request->free_state = upload_free;
    upload->paths = json_array();
    upload->path = request_query(request, "path", "");
    g_ptr_array_add(words, g_strdup("write"));
    MHD_get_connection_values(request->connection, MHD_HEADER_KIND, add_metadata, words);
    g_ptr_array_add(words, NULL);

    const char *const *argv = (const char *const *)words->pdata;
    for (const char *const *pair = argv + 1; *pair; pair++)
        upload->metadata_bytes += size_as_json(*pair) + strlen("\"\",");
    if (check_metadata(argv + 1, err) < 0 || choose_decoding(upload, request, err) < 0 ||
        helper_start(&upload->helper, request, argv, request_query(request, "username", NULL),
                     START_STDIN, err) < 0)
        return -1;
    return upload->form ? 0 : begin_file(upload, upload->path, err);
}

static int take_body(struct request *request, const void *data, size_t size, struct error *err)
{
    if (!request->state && start_upload(request, err) < 0)
        return -1;

    struct upload *upload = request->state;
    if (upload->helper.refused)
        return 0;
    return (upload->inflater ? take_gzip : take_plain)(upload, data, size, err);
}

/* The helper undoes what it has written, and the client must not hear of the failure before. */
static int give_up(struct upload *upload)
{
    helper_abort(&upload->helper);
    return -1;
}

static int note_upload(struct request *request, int result, const struct error *err)
{
    const struct upload *upload = request->state;
    json_t *details = size_detail(upload->bytes);

    json_object_set(details, "path", json_array_get(upload->paths, 0));
    if (upload->files > 1)
        json_object_update_new(details, json_pack("{s:i, s:o}", "files", upload->files, "paths",
                                                  json_copy(upload->paths)));
    return note(request, "write", details, result, err);
}

int receive_upload(struct request *request, const void *data, size_t size, struct error *err)
{
    return take_body(request, data, size, err) < 0
               ? note_upload(request, give_up(request->state), err)
               : 0;
}

/* The last file is ended only if the body was whole, so a broken upload changes nothing. */
static int finish(struct upload *upload, struct error *err)
{
    upload->err = err;
    if (upload->inflater && unpack_gzip_end(upload->inflater, err) < 0)
        return -1;
    if (upload->form && MHD_destroy_post_processor(TAKE(upload->form)) != MHD_YES)
        return error_set(err, ERROR_INVALID,
                         "the body is not a proper multipart form: it ends early");
    if (upload->files == 0)
        return error_set(err, ERROR_INVALID, "the form has no part named 'file'");
    return send_frame(upload, FILES_END, NULL, 0, err);
}

static void as_written(json_t *entry)
{
    AUTO_JSON *written = json_pack("{s:O, s:O, s:s, s:O*}", "name", json_object_get(entry, "name"),
                                   "path", json_object_get(entry, "path"), "type", "file",
                                   "metadata", json_object_get(entry, "metadata"));

    json_object_clear(entry);
    json_object_update(entry, written);
}

static int finish_upload(struct request *request, struct error *err)
{
    g_autoptr(GString) body = g_string_new("[");

    if (!request->state && start_upload(request, err) < 0)
        return -1;

    struct upload *upload = request->state;
    if (!upload->helper.refused && finish(upload, err) < 0)
        return give_up(upload);
    if (helper_end_input(&upload->helper, err) < 0 ||
        entries_collect(&upload->helper, false, as_written, body, err) < 0)
        return -1;
    return reply_text(request, "application/json", g_string_append(TAKE(body), "]"));
}

int handle_upload(struct request *request, struct error *err)
{
    return note_upload(request, finish_upload(request, err), err);
}
