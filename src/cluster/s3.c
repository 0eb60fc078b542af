#include "cluster/s3.h"

#include "base/io.h"
#include "base/parallel.h"
#include "base/scope.h"
#include "base/wait.h"
#include "cluster/http_client.h"

#include <openssl/sha.h>
#include <stdatomic.h>

enum { TRIES = 3, FIRST_WAIT_MS = 100, STALL_S = 8, MAX_STALLS = 2 };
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
    if (!parsed || !listing.whole || (listing.truncated && !next)) {
        error_set(err, ERROR_UNAVAILABLE, "S3 sent a listing that is malformed");
        return NULL;
    }
    *token = listing.truncated ? TAKE(next) : NULL;
    return TAKE(entries);
}

struct s3 {
    const struct config_cluster *config;
    char *bucket; /* its URL */
    char *folder; /* empty, or ends with a slash */
    char *signing;
    char *id;
    char *secret;
    char *token_header;
    struct http_client http_client;
    _Atomic uint64_t traffic[2];
    _Atomic uint64_t requests;
};

static void prepare(CURL *curl, const void *data)
{
    const struct s3 *s3 = data;

    curl_easy_setopt(curl, CURLOPT_AWS_SIGV4, s3->signing);
    curl_easy_setopt(curl, CURLOPT_USERNAME, s3->id);
    curl_easy_setopt(curl, CURLOPT_PASSWORD, s3->secret);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_S);
    if (s3->config->s3_ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, s3->config->s3_ca_file);
}

/* Reads an environment variable, without the newline that secrets often have. NULL if empty. */
static char *variable(const char *name)
{
    g_autofree char *value = g_strdup(g_getenv(name));

    return value && *g_strstrip(value) ? TAKE(value) : NULL;
}

struct s3 *s3_new(const struct config_cluster *config, struct error *err)
{
    g_auto(GStrv) parts = g_strsplit(config->s3, "/", 5); /* scheme, "", host, bucket, folder */
    g_autofree char *token = variable("AWS_SESSION_TOKEN");
    const char *folder = parts[4] ? parts[4] : "";
    struct s3 *s3 = g_new0(struct s3, 1);

    s3->config = config;
    s3->bucket = g_strjoin("/", parts[0], parts[1], parts[2], parts[3], NULL);
    s3->folder = g_strconcat(folder, !*folder || g_str_has_suffix(folder, "/") ? "" : "/", NULL);
    s3->signing =
        g_strdup_printf("aws:amz:%s:s3", config->s3_region ? config->s3_region : "us-east-1");
    s3->id = variable("AWS_ACCESS_KEY_ID");
    s3->secret = variable("AWS_SECRET_ACCESS_KEY");
    s3->token_header =
        token ? g_strconcat("x-amz-security-token: ", g_strdelimit(token, "\r\n", ' '), NULL)
              : NULL;
    s3->http_client = http_client_new(prepare, s3);
    if (s3->id && s3->secret)
        return s3;

    s3_free(s3);
    error_set(err, ERROR_INVALID,
              "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY in the daemon's environment");
    return NULL;
}

void s3_free(struct s3 *s3)
{
    http_client_clear(&s3->http_client);
    g_free(s3->bucket);
    g_free(s3->folder);
    g_free(s3->signing);
    g_free(s3->id);
    g_free(s3->secret);
    g_free(s3->token_header);
    g_free(s3);
}

static void add_headers(const struct s3 *s3, struct http_client_call *call)
{
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    char sum[2 * sizeof(bytes) + 1];

    SHA256(call->body ? call->body : "", call->body_size, bytes);
    io_hex(bytes, sizeof(bytes), sum);

    g_autofree char *content = g_strconcat("x-amz-content-sha256: ", sum, NULL);
    call->headers = curl_slist_append(call->headers, content);
    if (call->body)
        call->headers = curl_slist_append(call->headers, "Content-Type: application/octet-stream");
    if (s3->token_header)
        call->headers = curl_slist_append(call->headers, s3->token_header);
}

static char *error_code_of(const struct http_client_call *call)
{
    const char *text = g_bytes_get_data(call->reply, NULL);
    const char *start = text ? strstr(text, "<Code>") : NULL;

    start = start ? start + strlen("<Code>") : "";
    return g_strndup(start, MIN(strspn(start, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS), 64));
}

static int explain(const struct s3 *s3, const struct http_client_call *call, const char *name,
                   struct error *err)
{
    g_autofree char *code = error_code_of(call);

    if (call->status == 404 && strcmp(code, "NoSuchBucket") == 0)
        return error_set(err, ERROR_INVALID, "S3 has no bucket at %s; create it", s3->bucket);
    if (call->status == 404)
        return error_set(err, ERROR_NOT_FOUND, "%s is missing from S3", name);
    if (call->status == 416)
        return error_set(err, ERROR_DAMAGED, "%s in S3 is truncated", name);
    return error_set(err, ERROR_INVALID,
                     "S3 at %s refused %s %s with HTTP %ld %s; check the credentials, and "
                     "s3_region under [cluster] in config.ini",
                     s3->bucket, call->method, name, call->status, code);
}

/* `query` is sorted and encoded, since libcurl signs it as it stands. */
static int perform(struct s3 *s3, const char *name, const char *query,
                   struct http_client_call *call, struct error *err)
{
    g_autofree char *url = query ? g_strconcat(s3->bucket, "?", query, NULL)
                                 : g_strconcat(s3->bucket, "/", s3->folder, name, NULL);

    call->url = url;
    call->most_bytes = MAX(call->most_bytes, ERROR_MAX_BYTES);
    add_headers(s3, call);
    for (int try = 0, stalls = 0; try < TRIES && stalls < MAX_STALLS; try++) {
        int64_t start_ms = clock_monotonic_ms();

        if (try > 0)
            g_usleep((gulong)g_random_int_range(1000, 2000) * ((gulong)FIRST_WAIT_MS << (try - 1)));
        s3->requests++;
        if (http_client_perform(&s3->http_client, call, err) < 0) {
            if (err->kind == ERROR_DAMAGED)
                return error_wrap(err, "%s in S3", name);
            stalls += clock_monotonic_ms() - start_ms >= (int64_t)STALL_S * 1000;
        } else if (call->status / 100 == 2) {
            return 0;
        } else if (call->status >= 500 || call->status == 429 || call->status == 408) {
            error_set(err, ERROR_UNAVAILABLE, "HTTP %ld", call->status);
        } else {
            return explain(s3, call, name, err);
        }
    }
    return error_wrap(err, "S3 is unavailable at %s", s3->bucket);
}

GBytes *s3_get(struct s3 *s3, const char *name, size_t most_bytes, struct error *err)
{
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "GET", .most_bytes = most_bytes };

    if (perform(s3, name, NULL, &call, err) < 0)
        return NULL;
    s3->traffic[false] += g_bytes_get_size(call.reply);
    return TAKE(call.reply);
}

GBytes *s3_get_range(struct s3 *s3, const char *name, uint64_t offset, size_t size,
                     struct error *err)
{
    g_autofree char *range = g_strdup_printf("Range: bytes=%lu-%lu", offset, offset + size - 1);
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "GET",
                                     .headers = curl_slist_append(NULL, range),
                                     .most_bytes = size };

    if (perform(s3, name, NULL, &call, err) < 0)
        return NULL;
    s3->traffic[false] += g_bytes_get_size(call.reply);
    if (g_bytes_get_size(call.reply) == size)
        return TAKE(call.reply);
    error_set(err, ERROR_DAMAGED, "%s in S3 is truncated", name);
    return NULL;
}

int s3_has(struct s3 *s3, const char *name, struct error *err)
{
    AUTO(http_client_call_clear) struct http_client_call call = { .method = "HEAD" };

    if (perform(s3, name, NULL, &call, err) == 0)
        return 1;
    return err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

int s3_put(struct s3 *s3, const char *name, GBytes *bytes, struct error *err)
{
    size_t size = g_bytes_get_size(bytes);
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "PUT",
                                     .body = size ? g_bytes_get_data(bytes, NULL) : "",
                                     .body_size = size };

    if (perform(s3, name, NULL, &call, err) < 0)
        return -1;
    s3->traffic[true] += size;
    return 0;
}

int s3_delete(struct s3 *s3, const char *name, struct error *err)
{
    AUTO(http_client_call_clear) struct http_client_call call = { .method = "DELETE" };

    return perform(s3, name, NULL, &call, err) == 0 || err->kind == ERROR_NOT_FOUND ? 0 : -1;
}

GArray *s3_list(struct s3 *s3, const char *folder, char **token, struct error *err)
{
    AUTO(http_client_call_clear)
    struct http_client_call call = { .method = "GET", .most_bytes = LISTING_MAX_BYTES };
    g_autofree char *prefix = g_strconcat(s3->folder, folder, "/", NULL);
    g_autoptr(GString) query = g_string_new(NULL);

    if (*token) {
        g_string_append_uri_escaped(g_string_append(query, "continuation-token="), *token, NULL,
                                    FALSE);
        g_string_append_c(query, '&');
    }
    g_string_append_uri_escaped(g_string_append(query, "list-type=2&prefix="), prefix, NULL, FALSE);
    g_clear_pointer(token, g_free);

    GArray *entries = perform(s3, folder, query->str, &call, err) < 0
                          ? NULL
                          : s3_parse_listing(call.reply, token, err);
    for (guint i = 0; entries && i < entries->len; i++) {
        char *name = g_array_index(entries, struct s3_entry, i).name;
        size_t skip = g_str_has_prefix(name, prefix) ? strlen(prefix) : strlen(name);

        memmove(name, name + skip, strlen(name + skip) + 1);
    }
    return entries;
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
