#include "base/socket.h"
#include "base/text.h"
#include "support.h"

static void test_sizes(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = {
        { "512M", 512 * MIB }, { "2g", 2 * GIB },       { "2GiB", 2 * GIB }, { "2 gb", 2 * GIB },
        { "1Gi", GIB },        { "1.5G", 3 * GIB / 2 }, { "7B", 7 }
    };
    static const char *const bad[] = { "",      "M",    "-1G", "1X",  "1e3M",
                                       "0x10M", "1,5G", "1GG", "1bb", "9999999T" };
    struct error err;
    uint64_t bytes;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_ok(text_parse_size(good[i].text, &bytes, &err), err);
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(text_parse_size(bad[i], &bytes, &err) < 0, err, bad[i]);
    assert_fails(text_parse_size("512", &bytes, &err) < 0, err, "needs a unit");
}

static void test_durations(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text;
        int64_t ms;
    } good[] = { { "30", 30000 },      { "30s", 30000 }, { "5m", 300000 }, { "250ms", 250 },
                 { "1h30m", 5400000 }, { "0.5", 500 },   { "0", 0 },       { "0.0001s", 1 } };
    static const char *const bad[] = { "", "s", "-5", "5x", "1m30", "5 m", "99999d", "inf" };
    struct error err;
    int64_t ms;

    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_ok(text_parse_duration(good[i].text, &ms, &err), err);
        assert_int_equal(ms, good[i].ms);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(text_parse_duration(bad[i], &ms, &err) < 0, err, bad[i]);
}

static void test_no_control_character_reaches_a_terminal(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(2);
    g_autofree char *known = text_printable("é\x1b[2J\r\n\xc2\x9b\r\xff", -1);
    char bytes[64];

    assert_string_equal(known, "é\\x1b[2J\n\\x9b\\x0d\xef\xbf\xbd");
    for (int round = 0; round < 2000; round++) {
        fill_random(rand, bytes, sizeof(bytes));
        g_autofree char *text = text_printable(bytes, sizeof(bytes));
        assert_true(g_utf8_validate(text, -1, NULL));
        for (const char *at = text; *at; at = g_utf8_next_char(at))
            assert_true(!g_unichar_iscntrl(g_utf8_get_char(at)) || *at == '\n' || *at == '\t');
    }
}

static void test_base64_is_strict(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) padded = text_decode_base64("+/8=");
    g_autoptr(GBytes) bare = text_decode_base64("-_8");

    assert_int_equal(g_bytes_get_size(padded), 2);
    assert_memory_equal(g_bytes_get_data(padded, NULL), "\xfb\xff", 2);
    assert_true(g_bytes_equal(padded, bare));
    assert_null(text_decode_base64("ab!d"));
    assert_null(text_decode_base64("ab=d"));
    assert_null(text_decode_base64("abcde"));
}

static void test_socket_paths_end_at_107_bytes(void **state G_GNUC_UNUSED)
{
    g_autofree char *path = g_strnfill(5000, 'x');
    struct error err;

    assert_fails(socket_check_path(path, &err) < 0, err,
                 "5000 bytes long and the limit is 107; remove 4893 bytes");
    path[108] = '\0';
    assert_fails(socket_check_path(path, &err) < 0, err, "remove 1 byte from");
    path[107] = '\0';
    assert_ok(socket_check_path(path, &err), err);
}

static void test_a_long_error_keeps_its_cause(void **state G_GNUC_UNUSED)
{
    g_autofree char *path = g_strnfill(5000, 'x');
    struct error err;

    error_sys(&err, ENOENT, "open %s/end", path);
    error_wrap(&err, "start");
    assert_true(g_str_has_prefix(err.message, "start: open xxx"));
    assert_true(g_str_has_suffix(err.message, "xxx/end: No such file or directory"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sizes),
        cmocka_unit_test(test_durations),
        cmocka_unit_test(test_no_control_character_reaches_a_terminal),
        cmocka_unit_test(test_base64_is_strict),
        cmocka_unit_test(test_socket_paths_end_at_107_bytes),
        cmocka_unit_test(test_a_long_error_keeps_its_cause),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
