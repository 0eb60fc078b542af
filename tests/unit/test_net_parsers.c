/* Tests the parsers for what a guest sends: whole, in pieces and mutated. */
#include "net/dns.h"
#include "net/http.h"
#include "net/inspector.h"
#include "net/stack/frames.h"
#include "support.h"

#include <openssl/ssl.h>

#define QUERY "\x12\x34\1\0\0\1\0\0\0\0\0\0\4Site\4test\0\0\1\0\1"
#define REQUEST                                                     \
    "POST /a HTTP/1.1\r\nHost: site.test:80\r\nTransfer-Encoding: " \
    "chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"

enum { ROUNDS = 20000 };

static GByteArray *bytes_of(const void *data, size_t size)
{
    return g_byte_array_append(g_byte_array_new(), data, (guint)size);
}

static void assert_normal(const char *name)
{
    char again[POLICY_NAME_BYTES];

    assert_true(policy_normalise_name(name, strlen(name), again));
    assert_string_equal(name, again);
}

static void check_dns(const uint8_t *data, size_t size)
{
    AUTO(writer_clear) struct writer answer = { 0 };
    struct dns_query query;

    if (!dns_parse(data, size, &query))
        return;
    if (query.name[0])
        assert_normal(query.name);
    dns_answer(&query, 0, (uint32_t[]){ 1 }, 1, &answer);
    assert_int_equal(answer.size, query.size + 16);
    assert_true(query.size <= size && !dns_parse(answer.data, answer.size, &query));
}

static void test_dns(void **state G_GNUC_UNUSED)
{
    struct dns_query query;

    assert_true(dns_parse((const uint8_t *)QUERY, sizeof(QUERY) - 1, &query));
    assert_string_equal(query.name, "site.test");
    fuzz(ROUNDS, QUERY, sizeof(QUERY) - 1, check_dns);
}

static GByteArray *hello_for(const char *name)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *client = SSL_new(context);
    BIO *sent = BIO_new(BIO_s_mem());
    char *data;

    SSL_set_bio(client, BIO_new(BIO_s_mem()), sent);
    SSL_set_tlsext_host_name(client, name);
    SSL_connect(client);

    long size = BIO_get_mem_data(sent, &data);
    GByteArray *hello = bytes_of(data, (size_t)size);
    SSL_free(client);
    SSL_CTX_free(context);
    return hello;
}

static void check_sni(const uint8_t *data, size_t size)
{
    char name[POLICY_NAME_BYTES];

    if (sni_parse(data, size, name) > 0)
        assert_normal(name);
}

static void test_sni(void **state G_GNUC_UNUSED)
{
    g_autoptr(GByteArray) hello = hello_for("Site.test");
    g_autoptr(GByteArray) nameless = hello_for(NULL);
    g_autoptr(GByteArray) crumbs = g_byte_array_new();
    char name[POLICY_NAME_BYTES];

    for (size_t size = 0; size < hello->len; size++)
        assert_int_equal(sni_parse(hello->data, size, name), 0);
    for (size_t at = 5; at < hello->len; at++)
        g_byte_array_append(crumbs, (uint8_t[]){ SNI_FIRST_BYTE, 3, 1, 0, 1, hello->data[at] }, 6);
    assert_int_equal(sni_parse(crumbs->data, crumbs->len, name), 1);
    assert_string_equal(name, "site.test");
    assert_int_equal(sni_parse(nameless->data, nameless->len, name), -1);
    fuzz(ROUNDS, hello->data, hello->len, check_sni);
}

static bool allows_site(void *unused G_GNUC_UNUSED, const char *name)
{
    return strcmp(name, "site.test") == 0;
}

/* Returns how many bytes pass the inspector when they arrive in pieces of this size. */
static size_t passed(const void *data, size_t size, size_t piece)
{
    struct inspector inspector = { .allows = allows_site };
    g_autoptr(GByteArray) input = g_byte_array_new();
    g_autoptr(GByteArray) output = g_byte_array_new();

    for (size_t at = 0; at < size; at += piece) {
        g_byte_array_append(input, (const uint8_t *)data + at, (guint)MIN(piece, size - at));
        if (inspector_pass(&inspector, input, output))
            break;
    }
    assert_true(output->len == 0 || memcmp(output->data, data, output->len) == 0);
    return output->len;
}

static void check_http(const uint8_t *data, size_t size)
{
    assert_int_equal(passed(data, size, size), passed(data, size, 7));
}

static void test_http(void **state G_GNUC_UNUSED)
{
    static const char *const refused[] = {
        "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: site.test\r\nHost: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: site.test\r\nHost : other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: site.test\r\nX: y\nHost: other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: site.test\r\n .other.test\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: site.test:80@other.test\r\n\r\n",
        "GET http://other.test/ HTTP/1.1\r\nHost: site.test\r\n\r\n",
        "CONNECT / HTTP/1.1\r\nHost: site.test\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\n",
        ("PUT / HTTP/1.1\r\nHost: site.test\r\nContent-Length: 3\r\n"
         "Transfer-Encoding: chunked\r\n\r\n"),
        "PUT / HTTP/1.1\r\nHost: site.test\r\nContent-Length: +3\r\n\r\n",
    };

    assert_int_equal(passed(REQUEST REQUEST, 2 * strlen(REQUEST), 1), 2 * strlen(REQUEST));
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        g_autofree char *both = g_strconcat(REQUEST, refused[i], NULL);

        assert_int_equal(passed(both, strlen(both), 1), strlen(REQUEST));
    }
    fuzz(ROUNDS, REQUEST REQUEST, 2 * strlen(REQUEST), check_http);
}

static void test_websocket_frames(void **state G_GNUC_UNUSED)
{
    const uint8_t masked[] = { 0x81, 0x85 };
    const uint8_t medium[] = { 0x81, 126, 1, 0 };
    const uint8_t large[] = { 0x82, 127, 0, 0, 0, 1, 0, 0, 0, 0 };

    assert_int_equal(http_websocket_frame_size(masked, sizeof(masked)), 2 + 4 + 5);
    assert_int_equal(http_websocket_frame_size(medium, sizeof(medium)), 4 + 256);
    assert_int_equal(http_websocket_frame_size(large, sizeof(large)), 10 + (UINT64_C(1) << 32));
    for (size_t size = 0; size < sizeof(large); size++)
        assert_int_equal(http_websocket_frame_size(large, size), 0);
}

static size_t delivered;

static void count_frame(const uint8_t *frame, size_t size)
{
    assert_true(size <= FRAMES_MAX_BYTES && frame[12] == 8);
    delivered += size + frame[size - 1];
}

static size_t split(const uint8_t *data, size_t size, size_t piece)
{
    static struct frames_stream stream;

    stream.size = stream.skip = delivered = 0;
    for (size_t at = 0; at < size; at += piece) {
        memcpy(stream.bytes + stream.size, data + at, MIN(piece, size - at));
        stream.size += MIN(piece, size - at);
        frames_split(&stream, count_frame);
    }
    return delivered;
}

static void check_frames(const uint8_t *data, size_t size)
{
    frames_wanted(data, size);
    assert_int_equal(split(data, size, size), split(data, size, 3));
}

static void test_frames(void **state G_GNUC_UNUSED)
{
    const uint8_t tcp[44] = { [3] = 40, [16] = 8, [18] = 0x45, [27] = 6 };
    const uint8_t icmp[44] = { [3] = 40, [16] = 8, [18] = 0x45, [27] = 1 };
    const uint8_t fragment[44] = { [3] = 40, [16] = 8, [18] = 0x45, [25] = 1, [27] = 6 };
    g_autofree uint8_t *too_long = g_malloc0(4 + 65536 + sizeof(tcp));

    assert_int_equal(split(tcp, sizeof(tcp), 1), 40);
    assert_int_equal(split(icmp, sizeof(icmp), 1), 0);
    assert_int_equal(split(fragment, sizeof(fragment), 1), 0);
    memcpy(too_long + 4, tcp + 4, sizeof(tcp) - 4);
    memcpy(too_long + 4 + 65536, tcp, sizeof(tcp));
    too_long[1] = 1;
    assert_int_equal(split(too_long, 4 + 65536 + sizeof(tcp), 1000), 40);
    fuzz(ROUNDS, tcp, sizeof(tcp), check_frames);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_dns),    cmocka_unit_test(test_sni),
        cmocka_unit_test(test_http),   cmocka_unit_test(test_websocket_frames),
        cmocka_unit_test(test_frames),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
