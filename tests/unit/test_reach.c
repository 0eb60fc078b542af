/* Where a registry may lead. Addresses are only compared here, and none is connected to. */
#include "image/oci/fetch.h"
#include "image/oci/reach.h"
#include "support.h"

#include <netdb.h>

#define REGISTRY "https://images.test"
#define OTHER "https://storage.test"
#define PUBLIC "203.0.113.200"

static bool may_reach(const char *registry, bool is_proxied, const char *origin, const char *target)
{
    AUTO(reach_clear) struct reach reach = { 0 };
    struct addrinfo *found = NULL;

    assert_int_equal(
        getaddrinfo(target, NULL, &(struct addrinfo){ .ai_flags = AI_NUMERICHOST }, &found), 0);
    reach_note_registry(&reach, REGISTRY, registry, is_proxied);

    const char *refused = reach_refuse_address(&reach, origin, found->ai_addr);
    freeaddrinfo(found);
    return !refused;
}

static void test_a_closed_range_is_open_to_its_own_registries_alone(void **state G_GNUC_UNUSED)
{
    /* The addresses of each row are in one range. */
    static const char *const ranges[][4] = {
        { "127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1" },
        { "10.77.0.200", "10.78.0.200", "::ffff:10.77.0.200", "64:ff9b::10.77.0.200" },
        { "192.168.77.200", "192.168.78.200", "192.168.79.200", "::ffff:192.168.77.200" },
        { "fd77::200", "fd78::200", "fc77::200", "fd79::200" },
        { "fe80::77:200", "fe80::78:200", "fe90::200", "febf::200" },
    };

    for (size_t row = 0; row < COUNT_OF(ranges); row++) {
        for (size_t i = 0; i < COUNT_OF(ranges[0]); i++) {
            assert_false(may_reach(PUBLIC, false, OTHER, ranges[row][i]));
            assert_true(may_reach(ranges[row][i], false, OTHER, PUBLIC));
            for (size_t home = 0; home < COUNT_OF(ranges); home++)
                assert_int_equal(may_reach(ranges[home][0], false, OTHER, ranges[row][i]),
                                 home == row);
        }
    }
    assert_false(may_reach(PUBLIC, false, OTHER, "0.0.0.0"));
    assert_false(may_reach(PUBLIC, false, OTHER, "::"));
    assert_true(may_reach(PUBLIC, false, OTHER, "2001:db8::200"));
}

static void test_a_registrys_name_cannot_change_sides(void **state G_GNUC_UNUSED)
{
    assert_true(may_reach(PUBLIC, false, REGISTRY, "203.0.113.201"));
    assert_false(may_reach(PUBLIC, false, REGISTRY, "10.77.0.200"));
    assert_false(may_reach("10.77.0.200", false, REGISTRY, PUBLIC));
    /* The proxy may have been given another address than the host was. */
    assert_false(may_reach("127.0.0.1", true, OTHER, "127.0.0.1"));
}

static void test_a_host_cannot_hide_another_in_escapes(void **state G_GNUC_UNUSED)
{
    static const char *const urls[] = { "https://10.77.0.200%2f.a.test/",
                                        "https://x%4010.77.0.200/", "https://10.77.0.200%3a81/",
                                        "https://a.test%0a/" };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(urls); i++)
        assert_fails(!fetch_origin(urls[i], &err), err, "not a plain HTTP URL");

    g_autofree char *literal = fetch_origin("https://[fd77::200]/v2/", &err);
    assert_string_equal(literal, "https://[fd77::200]:443");
}

static bool continues(const char *first, const char *later)
{
    struct error err;
    g_autofree char *one = fetch_origin(first, &err);
    g_autofree char *other = fetch_origin(later, &err);

    return fetch_origin_continues(one, other);
}

static void test_a_registry_may_move_to_https_and_not_back(void **state G_GNUC_UNUSED)
{
    assert_true(continues("http://images.test/a", "https://images.test/b"));
    assert_true(continues("http://images.test:5000", "https://images.test:5000"));
    assert_false(continues("https://images.test", "http://images.test"));
    assert_false(continues("http://images.test:5000", "https://images.test"));
    assert_false(continues("http://images.test", OTHER));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_closed_range_is_open_to_its_own_registries_alone),
        cmocka_unit_test(test_a_registrys_name_cannot_change_sides),
        cmocka_unit_test(test_a_host_cannot_hide_another_in_escapes),
        cmocka_unit_test(test_a_registry_may_move_to_https_and_not_back),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
