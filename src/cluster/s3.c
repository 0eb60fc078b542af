#include "cluster/s3.h"

#include "base/io.h"
#include "base/parallel.h"
#include "base/scope.h"
#include "cluster/aws_call.h"
#include "cluster/aws_credentials.h"

#include <openssl/sha.h>
#include <stdatomic.h>

enum { ERROR_MAX_BYTES = 64 * 1024, LISTING_MAX_BYTES = 16 * 1024 * 1024 };

struct listing {
    GArray *entries;
    struct s3_entry entry;
    char *token;
    bool truncated;
    bool whole;
};

static void entry_clear(void *data)
{
    struct s3_entry *entry = data;

    g_clear_pointer(&entry->name, g_free);
    g_clear_pointer(&entry->version, g_free);
    entry->size = 0;
}

static void on_text(GMarkupParseContext *context, const char *text, gsize size, void *data,
                    GError **error)
{
    const char *element = g_markup_parse_context_get_element(context);
    g_autofree char *value = g_strndup(text, size);
    struct listing *listing = data;

    (void)error;
    if (g_strcmp0(element, "Key") == 0 && !listing->entry.name)
        listing->entry.name = TAKE(value);
    else if (g_strcmp0(element, "NextContinuationToken") == 0 && !listing->token)
        listing->token = TAKE(value);
    else if (g_strcmp0(element, "ETag") == 0 && !listing->entry.version)
        listing->entry.version = TAKE(value);
    else if (g_strcmp0(element, "Size") == 0)
        listing->entry.size = g_ascii_strtoull(value, NULL, 10);
    else if (g_strcmp0(element, "IsTruncated") == 0)
        listing->truncated = strcmp(value, "true") == 0;
}

static void on_end(GMarkupParseContext *context, const char *element, void *data, GError **error)
{
    struct listing *listing = data;

    (void)context;
    (void)error;
    listing->whole = strcmp(element, "ListBucketResult") == 0;
    if (strcmp(element, "Contents") == 0 && listing->entry.name) {
        g_array_append_val(listing->entries, listing->entry);
        listing->entry = (struct s3_entry){ 0 };
    }
}

GArray *s3_parse_listing(GBytes *xml, char **token, struct error *err)
{
    static const GMarkupParser parser = { .end_element = on_end, .text = on_text };
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct s3_entry));
    struct listing listing = { .entries = entries };
    g_autoptr(GMarkupParseContext) context = g_markup_parse_context_new(&parser, 0, &listing, NULL);
    size_t size = g_bytes_get_size(xml);

    g_array_set_clear_func(entries, entry_clear);
    bool parsed =
        size > 0 &&
        g_markup_parse_context_parse(context, g_bytes_get_data(xml, NULL), (gssize)size, NULL) &&
        g_markup_parse_context_end_parse(context, NULL);
    g_autofree char *next = listing.token;
    entry_clear(&listing.entry);
    if (!parsed || !listing.whole || (listing.truncated && !next && entries->len == 0)) {
        error_set(err, ERROR_UNAVAILABLE, "S3 sent a listing that is malformed");
        return NULL;
    }
    *token = listing.truncated ? g_strdup(next ? next : "") : NULL;
    return TAKE(entries);
}

struct s3 {
    char *bucket; /* its URL */
    char *folder; /* empty, or ends with a slash */
    char *signing;
    struct aws_credentials *credentials;
    struct http_client http_client;
    _Atomic uint64_t traffic[2];
    _Atomic uint64_t requests;
};

struct s3 *s3_new(const struct config_cluster *config)
{
    g_autofree char *url =
        g_strconcat(config->s3, g_str_has_suffix(config->s3, "/") ? "" : "/", NULL);
    g_autofree char *region = config_cluster_region(config);
    const char *slash = strchr(strstr(url, "//") + 2, '/');
    struct s3 *s3 = g_new0(struct s3, 1);

    if (!config_cluster_is_virtual_host(config))
        slash = strchr(slash + 1, '/');
    s3->bucket = g_strndup(url, (size_t)(slash - url));
    s3->folder = g_strdup(slash + 1);
    s3->signing = g_strdup_printf("aws:amz:%s:s3", region);
    s3->credentials = aws_credentials_new(config);
    s3->http_client = http_client_new(aws_prepare, config->s3_ca_file);
    return s3;
}

void s3_free(struct s3 *s3)
{
    http_client_clear(&s3->http_client);
    aws_credentials_free(s3->credentials);
    g_free(s3->bucket);
    g_free(s3->folder);
    g_free(s3->signing);
    g_free(s3);
}

/* All but `method` and `name` may be zero. */
struct s3_request {
    const char *method;
    const char *name;
    const char *query; /* sorted and encoded, since libcurl signs it as it stands */
    const char *range;
    const void *body;
    size_t body_size;
    size_t most_bytes;
    int (*may_try)(void *data, struct error *err);
    void *data;
};

static int explain(const struct s3 *s3, const struct s3_request *request,
                   const struct http_client_call *call, struct error *err)
{
    g_autofree char *code = aws_error_code(call);

    if (call->status == 404 && strcmp(code, "NoSuchBucket") == 0)
        return error_set(err, ERROR_INVALID, "S3 has no bucket at %s; create it", s3->bucket);
    if (call->status == 404 && request->query)
        return error_set(err, ERROR_INVALID,
                         "S3 cannot list %s; if the host's name has the bucket, set "
                         "s3_virtual_host = true under [cluster] in config.ini",
                         s3->bucket);
    if (call->status == 404)
        return error_set(err, ERROR_NOT_FOUND, "%s is missing from S3", request->name);
    if (call->status == 416)
        return error_set(err, ERROR_DAMAGED, "%s in S3 is truncated", request->name);
    return error_set(err, ERROR_INVALID,
                     "S3 at %s refused %s %s with HTTP %ld %s; check the credentials, and "
                     "s3_region under [cluster] in config.ini",
                     s3->bucket, call->method, request->name, call->status, code);
}

static struct http_client_call describe(const struct s3_request *request, const char *url,
                                        const char *body_sum)
{
    struct http_client_call call = { .method = request->method,
                                     .url = url,
                                     .body = request->body,
                                     .body_size = request->body_size,
                                     .most_bytes = MAX(request->most_bytes, ERROR_MAX_BYTES) };

    http_client_add_header(&call, "x-amz-content-sha256", body_sum);
    http_client_add_header(&call, "Content-Type", call.body ? "application/octet-stream" : NULL);
    http_client_add_header(&call, "Range", request->range);
    return call;
}

/* Returns the reply's body. Each try is signed anew, since the credentials may have changed. */
static GBytes *perform(struct s3 *s3, const struct s3_request *request, struct error *err)
{
    g_autofree char *url = request->query
                               ? g_strconcat(s3->bucket, "?", request->query, NULL)
                               : g_strconcat(s3->bucket, "/", s3->folder, request->name, NULL);
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    char sum[2 * sizeof(bytes) + 1];
    struct aws_tries tries = { 0 };

    SHA256(request->body ? request->body : "", request->body_size, bytes);
    io_hex(bytes, sizeof(bytes), sum);
    for (bool renewed = false;;) {
        AUTO(http_client_call_clear) struct http_client_call call = describe(request, url, sum);
        AUTO(aws_key_clear) struct aws_key key = { 0 };

        if (aws_credentials_get(s3->credentials, &key, err) < 0 ||
            (request->may_try && request->may_try(request->data, err) < 0))
            return NULL;
        aws_key_sign(&key, s3->signing, &call);
        s3->requests++;

        int answered = aws_try(&s3->http_client, &call, &tries, err);
        if (answered < 0) {
            if (err->kind == ERROR_DAMAGED)
                error_prefix(err, "%s in S3", request->name);
            else
                error_prefix(err, "S3 is unavailable at %s", s3->bucket);
            return NULL;
        }
        if (answered == 0)
            continue;
        if (call.status / 100 == 2)
            return TAKE(call.reply);
        if (renewed || (call.status != 400 && call.status != 403) ||
            !aws_credentials_replace(s3->credentials, &key)) {
            explain(s3, request, &call, err);
            return NULL;
        }
        renewed = true;
    }
}

static GBytes *get(struct s3 *s3, const char *name, const char *range, size_t most_bytes,
                   struct error *err)
{
    const struct s3_request request = {
        .method = "GET", .name = name, .range = range, .most_bytes = most_bytes
    };
    GBytes *reply = perform(s3, &request, err);

    s3->traffic[false] += reply ? g_bytes_get_size(reply) : 0;
    return reply;
}

GBytes *s3_get(struct s3 *s3, const char *name, size_t most_bytes, struct error *err)
{
    return get(s3, name, NULL, most_bytes, err);
}

GBytes *s3_get_range(struct s3 *s3, const char *name, uint64_t offset, size_t size,
                     struct error *err)
{
    g_autofree char *range = g_strdup_printf("bytes=%lu-%lu", offset, offset + size - 1);
    g_autoptr(GBytes) reply = get(s3, name, range, size, err);

    if (!reply || g_bytes_get_size(reply) == size)
        return TAKE(reply);
    error_set(err, ERROR_DAMAGED, "%s in S3 is truncated", name);
    return NULL;
}

int s3_has(struct s3 *s3, const char *name, struct error *err)
{
    g_autoptr(GBytes) reply =
        perform(s3, &(struct s3_request){ .method = "HEAD", .name = name }, err);

    if (reply)
        return 1;
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

int s3_put(struct s3 *s3, const char *name, GBytes *bytes, struct error *err)
{
    size_t size = g_bytes_get_size(bytes);
    const struct s3_request request = { .method = "PUT",
                                        .name = name,
                                        .body = size ? g_bytes_get_data(bytes, NULL) : "",
                                        .body_size = size };
    g_autoptr(GBytes) reply = perform(s3, &request, err);

    if (!reply)
        return -1;
    s3->traffic[true] += size;
    return 0;
}

int s3_delete(struct s3 *s3, const char *name, int (*may_try)(void *data, struct error *err),
              void *data, struct error *err)
{
    const struct s3_request request = {
        .method = "DELETE", .name = name, .may_try = may_try, .data = data
    };
    g_autoptr(GBytes) reply = perform(s3, &request, err);

    return reply || err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

/*
 * Returns the query for the page after `entries`. libcurl 8.14 signs %2B wrongly, and continuation
 * tokens often have a '+'. So a token is used only after an empty page, which has no last name.
 */
static char *next_query(const char *first_query, const GArray *entries, const char *token)
{
    if (entries->len == 0) {
        g_autofree char *escaped = g_uri_escape_string(token, NULL, FALSE);

        return g_strconcat("continuation-token=", escaped, "&", first_query, NULL);
    }

    g_autofree char *last =
        g_strdup(g_array_index(entries, struct s3_entry, entries->len - 1).name);
    char *plus = strchr(last, '+');
    if (plus) /* This skips only names with a '+' in that place, and ramet writes none. */
        memcpy(plus, ",", 2);

    g_autofree char *escaped = g_uri_escape_string(last, NULL, FALSE);
    return g_strconcat(first_query, "&start-after=", escaped, NULL);
}

/* The cursor is the next page's query. */
GArray *s3_list(struct s3 *s3, const char *folder, char **cursor, struct error *err)
{
    g_autofree char *prefix = g_strconcat(s3->folder, folder, "/", NULL);
    g_autofree char *escaped = g_uri_escape_string(prefix, NULL, FALSE);
    g_autofree char *first_query = g_strconcat("list-type=2&prefix=", escaped, NULL);
    g_autofree char *query = *cursor ? TAKE(*cursor) : g_strdup(first_query);
    const struct s3_request request = {
        .method = "GET", .name = folder, .query = query, .most_bytes = LISTING_MAX_BYTES
    };
    g_autoptr(GBytes) reply = perform(s3, &request, err);
    g_autofree char *token = NULL;
    g_autoptr(GArray) entries = reply ? s3_parse_listing(reply, &token, err) : NULL;

    if (!entries)
        return NULL;
    *cursor = token ? next_query(first_query, entries, token) : NULL;
    if (g_strcmp0(*cursor, query) == 0) {
        error_set(err, ERROR_UNSUPPORTED, "S3 at %s ignores start-after in a listing", s3->bucket);
        return NULL;
    }
    for (guint i = 0; i < entries->len; i++) {
        char *name = g_array_index(entries, struct s3_entry, i).name;
        size_t skip = g_str_has_prefix(name, prefix) ? strlen(prefix) : strlen(name);

        memmove(name, name + skip, strlen(name + skip) + 1);
    }
    return TAKE(entries);
}

struct batch {
    int (*work)(int index, void *data, struct error *err);
    void *data;
    atomic_bool failed;
    struct error *err;
};

static void work_one(int index, void *data)
{
    struct batch *batch = data;
    struct error err;

    if (!batch->failed && batch->work(index, batch->data, &err) < 0 &&
        !atomic_exchange(&batch->failed, true))
        *batch->err = err;
}

int s3_in_parallel(int count, int at_once, int (*work)(int index, void *data, struct error *err),
                   void *data, struct error *err)
{
    struct batch batch = { .work = work, .data = data, .err = err };

    parallel_for(count, at_once, work_one, &batch);
    return batch.failed ? -1 : 0;
}

uint64_t s3_traffic(struct s3 *s3, bool sent)
{
    return s3->traffic[sent];
}

uint64_t s3_requests(struct s3 *s3)
{
    return s3->requests;
}
