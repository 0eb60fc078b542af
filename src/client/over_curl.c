#include "client/over_curl.h"

enum { BUFFER_BYTES = 256 * 1024 };

struct transfer {
    struct http_exchange *exchange;
    CURL *curl;
    bool aborted; /* One of our callbacks has failed, and has set `err`. */
    struct error *err;
};

static void note_status(const struct transfer *transfer)
{
    long status = 0;

    curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
    transfer->exchange->status = (int)status;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    const struct http_exchange *exchange = transfer->exchange;

    (void)one;
    note_status(transfer);
    transfer->aborted = exchange->receive(exchange->data, bytes, size, transfer->err) < 0;
    return transfer->aborted ? 0 : size;
}

static size_t on_upload(char *bytes, size_t one, size_t size, void *data)
{
    struct transfer *transfer = data;
    ssize_t count = read(transfer->exchange->upload, bytes, size);

    (void)one;
    if (count >= 0)
        return (size_t)count;
    transfer->aborted = error_sys(transfer->err, errno, "read what is to be sent");
    return CURL_READFUNC_ABORT;
}

static int on_progress(void *data, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up)
{
    struct transfer *transfer = data;
    const struct http_exchange *exchange = transfer->exchange;

    (void)down_total;
    (void)up_total;
    transfer->aborted =
        transfer->aborted ||
        exchange->progress(exchange->data, (uint64_t)(down + up), transfer->err) < 0;
    return transfer->aborted;
}

static void prepare(struct transfer *transfer, const char *origin)
{
    const struct http_exchange *exchange = transfer->exchange;
    g_autofree char *url = g_strconcat(origin, exchange->path, NULL);
    CURL *curl = transfer->curl;

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* No proxy may see the keys and tokens. */
    if (g_getenv("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, g_getenv("SSL_CERT_FILE"));
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)EXCHANGE_CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, exchange->method);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)BUFFER_BYTES);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);

    if (exchange->upload > 0) {
        curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, (long)BUFFER_BYTES);
        curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_upload);
        curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
    } else if (exchange->body->len > 0) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)exchange->body->len);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, exchange->body->data);
    }
}

static const char *hint_for(CURLcode code, const char *origin, const struct http_exchange *exchange)
{
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return "; if the daemon made its own certificate, set SSL_CERT_FILE to a copy of "
               "api-ca.pem from its home, and use a name or an address that the certificate has";
    if (g_str_has_prefix(origin, "http://") && !exchange->status && code != CURLE_COULDNT_CONNECT &&
        code != CURLE_COULDNT_RESOLVE_HOST && code != CURLE_OPERATION_TIMEDOUT)
        return "; if it listens beyond loopback, it needs https://";
    return "";
}

enum exchange_result exchange_over_curl(struct http_exchange *exchange, CURL *curl,
                                        const char *origin, struct error *err)
{
    struct transfer transfer = { .exchange = exchange, .curl = curl, .err = err };
    AUTO(curl_slist_free_allp) struct curl_slist *headers = NULL;
    struct curl_header *token;

    prepare(&transfer, origin);
    for (guint i = 0; i < exchange->headers->len; i++)
        headers = curl_slist_append(headers, exchange->headers->pdata[i]);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);

    CURLcode code = curl_easy_perform(curl);
    note_status(&transfer);
    if (transfer.aborted)
        return EXCHANGE_ABORTED;
    if (code != CURLE_OK) {
        error_set(err, ERROR_UNAVAILABLE, "%s%s", curl_easy_strerror(code),
                  hint_for(code, origin, exchange));
        return code == CURLE_COULDNT_CONNECT || code == CURLE_PEER_FAILED_VERIFICATION
                   ? EXCHANGE_UNREACHABLE
                   : EXCHANGE_BROKEN;
    }
    if (curl_easy_header(curl, NEXT_TOKEN_HEADER, 0, CURLH_HEADER, -1, &token) == CURLHE_OK)
        exchange->next_token = g_strdup(token->value);
    return EXCHANGE_DONE;
}
