/* What a guest sends to the network, and the rules that judge it. */
#include "fuzz.h"

#include "net/broker.h"
#include "net/dns.h"
#include "net/inspector.h"
#include "net/stack/frames.h"

enum { SMALL_PIECE_BYTES = 7, ANSWER_BYTES = 16 };

static bool is_normal(const char *name)
{
    char again[POLICY_NAME_BYTES];

    return policy_normalise_name(name, strlen(name), again) && strcmp(name, again) == 0;
}

static bool dns(const uint8_t *data, size_t size)
{
    AUTO(writer_clear) struct writer answer = { 0 };
    struct dns_query query;

    if (!dns_parse(data, size, &query))
        return false;
    REQUIRE(query.size <= size && (!query.name[0] || is_normal(query.name)));
    dns_answer(&query, 0, (uint32_t[]){ 1 }, 1, &answer);
    REQUIRE(answer.size == query.size + ANSWER_BYTES);
    REQUIRE(!dns_parse(answer.data, answer.size, &query));
    return true;
}

static bool sni(const uint8_t *data, size_t size)
{
    char name[POLICY_NAME_BYTES];
    char early[POLICY_NAME_BYTES];
    int result = sni_parse(data, size, name);

    REQUIRE(result <= 0 || is_normal(name));
    /* What follows a hello cannot change its name. */
    if (size <= SNI_MAX_BYTES && sni_parse(data, size / 2, early) > 0)
        REQUIRE(result > 0 && strcmp(name, early) == 0);
    return result > 0;
}

static bool allows_site(void *unused G_GNUC_UNUSED, const char *name)
{
    return strcmp(name, "site.test") == 0;
}

/* Returns the bytes that pass the inspector when they arrive in pieces of this size. */
static GBytes *inspect(const uint8_t *data, size_t size, size_t piece, const char *proxy_headers)
{
    struct inspector inspector = { .allows = allows_site, .proxy_headers = proxy_headers };
    g_autoptr(GByteArray) input = g_byte_array_new();
    GByteArray *output = g_byte_array_new();

    for (size_t at = 0; at < size; at += piece) {
        g_byte_array_append(input, data + at, (guint)MIN(piece, size - at));
        if (inspector_pass(&inspector, input, output))
            break;
    }
    return g_byte_array_free_to_bytes(output);
}

static bool http_requests(const uint8_t *data, size_t size)
{
    g_autoptr(GBytes) whole = inspect(data, size, size, NULL);
    g_autoptr(GBytes) pieces = inspect(data, size, SMALL_PIECE_BYTES, NULL);
    g_autoptr(GBytes) proxied = inspect(data, size, size, "Via: 1.1 fuzz\r\n");
    g_autoptr(GBytes) start = g_bytes_new_static(data, MIN(size, g_bytes_get_size(whole)));

    REQUIRE(g_bytes_equal(whole, start) && g_bytes_equal(whole, pieces));
    REQUIRE(g_bytes_get_size(proxied) == 0 || g_bytes_get_size(whole) > 0);
    return g_bytes_get_size(whole) > 0;
}

static bool http_response(const uint8_t *data, size_t size)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    g_autoptr(GByteArray) input = g_byte_array_new();
    ssize_t used = http_parse_head(data, size, &head);
    char content[SMALL_PIECE_BYTES];
    struct http_body body;
    size_t total = 0;

    if (used <= 0 || !http_body_begin(&body, &head, false))
        return false;
    REQUIRE((size_t)used <= size && head.count <= HTTP_MAX_HEADERS);
    for (int i = 0; i < head.count; i++)
        REQUIRE(http_is_token(head.headers[i].name) && !strpbrk(head.headers[i].value, "\r\n"));
    g_byte_array_append(input, data + used, (guint)(size - (size_t)used));
    for (ssize_t count; (count = http_body_read(&body, input, content, sizeof(content))) > 0;)
        total += (size_t)count;
    REQUIRE(total <= size - (size_t)used);
    return body.state == BODY_DONE;
}

static uint64_t delivered; /* A hash of all frames so far. */

static void note_frame(const uint8_t *frame, size_t size)
{
    REQUIRE(size >= FRAMES_HEADER_BYTES && size <= FRAMES_MAX_BYTES && frames_wanted(frame, size));
    delivered = delivered * 31 + size + frame[size - 1];
}

static uint64_t split(const uint8_t *data, size_t size, size_t piece)
{
    static struct frames_stream stream;

    stream.size = stream.skip = delivered = 0;
    for (size_t at = 0, part; at < size; at += part) {
        part = MIN(MIN(piece, size - at), sizeof(stream.bytes) - stream.size);
        REQUIRE(part > 0);
        memcpy(stream.bytes + stream.size, data + at, part);
        stream.size += part;
        frames_split(&stream, note_frame);
    }
    return delivered;
}

static bool ethernet(const uint8_t *data, size_t size)
{
    uint64_t whole = split(data, size, size);

    frames_wanted(data, size);
    REQUIRE(whole == split(data, size, SMALL_PIECE_BYTES));
    return whole != 0;
}

static bool policy(const uint8_t *data, size_t size)
{
    const struct endpoint public = { .address = 0x5db8d822, .port = 443 };
    struct error err;
    AUTO_JSON *document = json_decode_object(data, size, &err);
    AUTO(policy_unrefp) struct policy *rules = document ? policy_new(document, &err) : NULL;
    const char *why = NULL;

    if (!rules)
        return false;

    /* A policy is stored as its document, and must mean the same to the next daemon. */
    AUTO(policy_unrefp) struct policy *again = policy_new(policy_document(rules), &err);
    enum verdict verdict = policy_check(rules, public, false, &why);
    REQUIRE(verdict != VERDICT_DENIED || why);
    REQUIRE(again && policy_check(again, public, false, &why) == verdict);
    REQUIRE(!policy_denies(rules, public, false, "") == (verdict >= VERDICT_ALLOWED));

    /* As a ceiling, a policy allows no more than it does by itself. */
    AUTO_JSON *open = json_pack("{s:s, s:[s]}", "mode", "public", "allow", "10.0.0.0/8");
    AUTO(policy_unrefp) struct policy *capped = policy_new_under(open, document, &err);
    const struct endpoint private = { .address = 0x0a010203, .port = 443 };
    json_object_del(document, POLICY_CEILING);
    AUTO(policy_unrefp) struct policy *alone = policy_new(document, &err);
    REQUIRE(policy_check(capped, public, false, &why) == policy_check(alone, public, false, &why));
    REQUIRE(policy_check(capped, private, false, &why) ==
            policy_check(alone, private, false, &why));
    return true;
}

static bool broker_path(const uint8_t *data, size_t size)
{
    const struct config_broker broker = { .methods = (char *[]){ "GET", NULL },
                                          .paths = (char *[]){ "/v1/*", NULL } };
    g_autofree char *target = fuzz_text(data, size);
    const char *why;

    if (!broker_allows(&broker, "GET", target, &why))
        return false;

    /* The path must still match the rule after a server has decoded and normalized it. */
    g_autofree char *path = g_uri_unescape_segment(target, strchrnul(target, '?'), NULL);
    g_autofree char *tidy = g_canonicalize_filename(g_strdelimit(path, "\\", '/'), "/");
    REQUIRE(strcmp(tidy, "/v1") == 0 || g_str_has_prefix(tidy, "/v1/"));
    return true;
}

const struct fuzz_target fuzz_net[] = {
    { "net_dns", dns },
    { "net_sni", sni },
    { "net_http_requests", http_requests },
    { "net_http_response", http_response },
    { "net_ethernet", ethernet },
    { "net_policy", policy },
    { "net_broker_path", broker_path },
    { 0 },
};
