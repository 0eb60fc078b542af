#include "cluster/aws_call.h"

#include "base/wait.h"

/*
 * The rules are those of the standard mode of AWS's SDKs: exponential backoff with full jitter, a
 * longer wait for a service that throttles, and at most 20 s. There are more tries than their
 * three, since one request that fails for good fails a whole pause.
 */
enum {
    MAX_FAILURES = 5,
    FAILURE_BASE_MS = 50,
    MAX_THROTTLES = 8,
    THROTTLE_BASE_MS = 1000,
    MAX_WAIT_MS = 20 * 1000,
    MAX_STALLS = 2,
};

void aws_prepare(CURL *curl, const void *ca_file)
{
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)AWS_STALL_S);
    if (ca_file)
        curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
}

struct search {
    const char *name;
    char *found;
};

static void on_text(GMarkupParseContext *context, const char *text, gsize size, void *data,
                    GError **error)
{
    struct search *search = data;

    (void)error;
    if (!search->found && g_strcmp0(g_markup_parse_context_get_element(context), search->name) == 0)
        search->found = g_strstrip(g_strndup(text, size));
}

char *aws_element(GBytes *xml, const char *name)
{
    static const GMarkupParser parser = { .text = on_text };
    struct search search = { .name = name };
    g_autoptr(GMarkupParseContext) context = g_markup_parse_context_new(&parser, 0, &search, NULL);
    size_t size = g_bytes_get_size(xml);

    if (size > 0)
        g_markup_parse_context_parse(context, g_bytes_get_data(xml, NULL), (gssize)size, NULL);
    return search.found;
}

char *aws_error_code(const struct http_client_call *call)
{
    g_autofree char *code = aws_element(call->reply, "Code");
    const char *start = code ? code : "";

    return g_strndup(start, MIN(strspn(start, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS), 64));
}

/* The reply to a HEAD has no code, so its status has to do. */
static bool is_throttled(long status, const char *code)
{
    static const char *const codes[] = { "SlowDown",
                                         "Throttling",
                                         "ThrottlingException",
                                         "ThrottledException",
                                         "RequestThrottled",
                                         "RequestThrottledException",
                                         "TooManyRequestsException",
                                         "RequestLimitExceeded",
                                         "BandwidthLimitExceeded",
                                         "LimitExceededException",
                                         "PriorRequestNotComplete",
                                         NULL };

    return status == 429 || status == 503 || g_strv_contains(codes, code);
}

static bool is_transient(long status, const char *code)
{
    static const char *const codes[] = { "RequestTimeout",        "RequestTimeoutException",
                                         "InternalError",         "OperationAborted",
                                         "IDPCommunicationError", NULL };

    return (status >= 500 && status != 501) || status == 408 || g_strv_contains(codes, code);
}

/* Counts a try that has failed. Unless it was the last, sleeps and returns 0. */
static int back_off(int *count, int most, int base_ms)
{
    if (++*count >= most)
        return -1;

    int ceiling_ms = MIN(base_ms << (*count - 1), MAX_WAIT_MS);
    g_usleep((gulong)g_random_int_range(0, ceiling_ms * 1000));
    return 0;
}

int aws_try(const struct http_client *client, struct http_client_call *call,
            struct aws_tries *tries, struct error *err)
{
    int64_t start_ms = clock_monotonic_ms();

    if (http_client_perform(client, call, err) < 0) {
        tries->stalls += clock_monotonic_ms() - start_ms >= (int64_t)AWS_STALL_S * 1000;
        if (err->kind != ERROR_UNAVAILABLE || tries->stalls == MAX_STALLS)
            return -1;
        return back_off(&tries->failures, MAX_FAILURES, FAILURE_BASE_MS);
    }
    if (call->status / 100 == 2)
        return 1;

    g_autofree char *code = aws_error_code(call);
    error_set(err, ERROR_UNAVAILABLE, "HTTP %ld%s%s", call->status, *code ? " " : "", code);
    if (is_throttled(call->status, code))
        return back_off(&tries->throttles, MAX_THROTTLES, THROTTLE_BASE_MS);
    if (is_transient(call->status, code))
        return back_off(&tries->failures, MAX_FAILURES, FAILURE_BASE_MS);
    return 1;
}

int aws_call(const struct http_client *client, struct http_client_call *call, struct error *err)
{
    struct aws_tries tries = { 0 };
    int result;

    while ((result = aws_try(client, call, &tries, err)) == 0)
        continue;
    return MIN(result, 0);
}

char *aws_variable(const char *name)
{
    g_autofree char *value = g_strdup(g_getenv(name));

    return value && *g_strstrip(value) ? TAKE(value) : NULL;
}
