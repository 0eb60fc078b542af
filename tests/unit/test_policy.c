#include "net/broker.h"
#include "net/header_rules.h"
#include "net/inherit.h"
#include "net/policy.h"
#include "net/redactor.h"
#include "support.h"

#include <arpa/inet.h>

static struct policy *policy_of(const char *mode, const char *rule, struct error *err)
{
    AUTO_JSON *document = json_pack("{s:s, s:[s*]}", "mode", mode, "allow", rule);

    return policy_new(document, err);
}

static struct endpoint at(const char *address, uint16_t port)
{
    return (struct endpoint){ ntohl(inet_addr(address)), port, 0 };
}

static enum verdict verdict_of(const char *mode, const char *rule, const char *address,
                               uint16_t port, bool is_host)
{
    struct error err;
    AUTO(policy_unrefp) struct policy *policy = policy_of(mode, rule, &err);
    const char *why;

    assert_ok(policy ? 0 : -1, err);
    return policy_check(policy, at(address, port), is_host, &why);
}

static void test_public_ends_exactly_at_each_closed_range(void **state G_GNUC_UNUSED)
{
    /* The first and last address of each closed range, between their allowed neighbours. */
    static const char *const edges[][4] = {
        { NULL, "0.0.0.0", "0.255.255.255", "1.0.0.0" },
        { "9.255.255.255", "10.0.0.0", "10.255.255.255", "11.0.0.0" },
        { "100.63.255.255", "100.64.0.0", "100.127.255.255", "100.128.0.0" },
        { "126.255.255.255", "127.0.0.0", "127.255.255.255", "128.0.0.0" },
        { "168.63.129.15", "168.63.129.16", "168.63.129.16", "168.63.129.17" },
        { "169.253.255.255", "169.254.0.0", "169.254.255.255", "169.255.0.0" },
        { "172.15.255.255", "172.16.0.0", "172.31.255.255", "172.32.0.0" },
        { "192.167.255.255", "192.168.0.0", "192.168.255.255", "192.169.0.0" },
        { "223.255.255.255", "224.0.0.0", "255.255.255.255", NULL },
    };

    for (size_t i = 0; i < COUNT_OF(edges); i++) {
        for (int at = 0; at < 4; at++) {
            enum verdict expected = at % 3 ? VERDICT_DENIED : VERDICT_ALLOWED;

            if (!edges[i][at])
                continue;
            assert_int_equal(verdict_of("public", NULL, edges[i][at], 80, false), expected);
            assert_int_equal(verdict_of("none", "0.0.0.0/0", edges[i][at], 80, false), expected);
            assert_int_equal(verdict_of("none", NULL, edges[i][at], 80, false), VERDICT_DENIED);
        }
    }
}

static void test_a_rule_opens_what_it_names_and_no_more(void **state G_GNUC_UNUSED)
{
    assert_int_equal(verdict_of("none", "10.1.0.0/16:5432", "10.1.2.3", 5432, false),
                     VERDICT_OPENED);
    assert_int_equal(verdict_of("none", "10.1.0.0/16:5432", "10.1.2.3", 22, false), VERDICT_DENIED);
    assert_int_equal(verdict_of("none", "10.1.0.0/16", "10.1.2.3", 22, true), VERDICT_DENIED);
    assert_int_equal(verdict_of("none", "10.1.2.3", "10.1.2.3", 22, true), VERDICT_OPENED);
    assert_int_equal(verdict_of("none", "8.0.0.0/6", "10.1.2.3", 22, false), VERDICT_DENIED);
    assert_int_equal(verdict_of("none", "*:443", "203.0.113.1", 443, false), VERDICT_ALLOWED);
    assert_int_equal(verdict_of("none", ":443", "203.0.113.1", 80, false), VERDICT_DENIED);
    assert_int_equal(verdict_of("none", "a.test", "203.0.113.1", 80, false), VERDICT_BY_NAME);
    assert_int_equal(verdict_of("none", "a.test", "169.254.169.254", 80, false), VERDICT_DENIED);
    assert_int_equal(verdict_of("none", "10.1.2.3:22", "10.1.2.3", 0, false), VERDICT_DENIED);
}

static void test_names_match_whole_labels_and_are_never_addresses(void **state G_GNUC_UNUSED)
{
    static const char *const bad[] = { "2130706433", "0x7f000001", "0177.1", "127.1", "a.1",
                                       "a b",        "*a.test",    "a.*",    "." };
    struct error err;
    AUTO(policy_unrefp) struct policy *policy = policy_of("none", "*.Wild.Test.:443", &err);

    assert_null(policy_denies(policy, at("192.0.2.1", 443), false, "a.b.wild.test"));
    assert_null(policy_denies_lookup(policy, "a.wild.test"));
    assert_non_null(policy_denies(policy, at("192.0.2.1", 80), false, "a.wild.test"));
    assert_non_null(policy_denies(policy, at("192.0.2.1", 443), false, "wild.test"));
    assert_non_null(policy_denies(policy, at("192.0.2.1", 443), false, "rewild.test"));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_fails(!policy_of("none", bad[i], &err), err, "write NAME");
}

/* `words` are a mode and then rules, of which those that start with '-' deny. */
static json_t *document_of(const char *words)
{
    g_auto(GStrv) list = words ? g_strsplit(words, " ", -1) : NULL;
    json_t *document = list ? json_pack("{s:s, s:[], s:[]}", "mode", *list, "allow", "deny") : NULL;

    for (size_t i = 1; list && list[i]; i++) {
        bool denies = list[i][0] == '-';

        json_array_append_new(json_object_get(document, denies ? "deny" : "allow"),
                              json_string(list[i] + denies));
    }
    return document;
}

static void test_a_destination_needs_the_policy_and_each_ceiling(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *daemon, *key, *own, *address, *name;
        const char *denial; /* A part of the reason, or NULL if the destination is allowed. */
    } cases[] = {
        { "none a.test", NULL, "public", "192.0.2.1", "a.test", NULL },
        { "none a.test", NULL, "public", "192.0.2.1", "b.test", "daemon's ceiling" },
        { "none a.test", NULL, "none 192.0.2.1", "192.0.2.1", "", "daemon's ceiling" },
        { "none a.test", NULL, "none 192.0.2.1", "192.0.2.1", "a.test", NULL },
        { "none a.test", NULL, "none", "192.0.2.1", "a.test", "not an allowed address" },
        { "none *.test", "none a.test", "none *.test", "192.0.2.1", "a.test", NULL },
        { "none *.test", "none a.test", "none *.test", "192.0.2.1", "b.test", "API key" },
        { NULL, "public -192.0.2.0/24", "none a.test", "192.0.2.1", "a.test", "API key" },
        { NULL, "public -192.0.2.0/24", "none a.test", "192.0.3.1", "a.test", NULL },
        /* Closed ranges. */
        { NULL, NULL, "none 10.1.2.3", "10.1.2.3", "", NULL },
        { "public", NULL, "none 10.1.2.3", "10.1.2.3", "", "daemon's ceiling" },
        { "none 0.0.0.0/0", NULL, "none 10.1.2.3", "10.1.2.3", "", "daemon's ceiling" },
        { "none 10.1.0.0/16:80", NULL, "none 10.1.2.3", "10.1.2.3", "", "daemon's ceiling" },
        { "none 10.1.0.0/16", "public", "none 10.1.2.3", "10.1.2.3", "", "API key" },
        { "none 10.1.0.0/16", "none 10.1.2.3", "public", "10.1.2.3", "", NULL },
        { "none 10.1.0.0/16", NULL, "public -10.1.2.0/24", "10.1.2.3", "", "allowed address" },
        { "none 10.1.0.0/16", NULL, "none a.test", "10.1.2.3", "a.test", NULL },
        { "none 10.1.0.0/16", NULL, "none a.test", "10.1.2.3", "b.test", "not an allowed name" },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON *daemon = document_of(cases[i].daemon);
        AUTO_JSON *own = document_of(cases[i].own);
        struct error err;

        json_object_set_new(own, POLICY_CEILING, document_of(cases[i].key));

        AUTO(policy_unrefp) struct policy *policy = policy_new_under(own, daemon, &err);
        const char *why = policy_denies(policy, at(cases[i].address, 443), false, cases[i].name);
        if (cases[i].denial ? !why || !strstr(why, cases[i].denial) : why != NULL)
            fail_msg("case %zu: %s", i, why ? why : "allowed");
    }
}

static void test_a_ceiling_bounds_lookups_and_is_not_inherited(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *saved = document_of("public");
    AUTO_JSON *asked = document_of("public");
    struct error err;
    const char *why;

    json_object_set_new(saved, POLICY_CEILING, document_of("none a.test 10.1.2.3"));
    AUTO(policy_unrefp) struct policy *capped = policy_new(saved, &err);
    assert_null(policy_denies_lookup(capped, "a.test"));
    assert_non_null(strstr(policy_denies_lookup(capped, "b.test"), "ceiling"));
    assert_true(policy_may_resolve_to(capped, at("10.1.2.3", PORT_ANY), false, &why));
    assert_false(policy_may_resolve_to(capped, at("10.1.2.4", PORT_ANY), false, &why));

    json_object_set_new(saved, POLICY_INHERITED, json_true());
    AUTO(policy_unrefp) struct policy *public_only = policy_new(saved, &err);
    assert_false(policy_may_resolve_to(public_only, at("10.1.2.3", PORT_ANY), false, &why));

    json_object_set_new(asked, POLICY_CEILING, document_of("none"));
    AUTO_JSON *inherited = inherit_network(asked, INHERIT_RULES, saved, NULL, &err);
    assert_ptr_equal(json_object_get(inherited, POLICY_CEILING),
                     json_object_get(asked, POLICY_CEILING));
}

static void test_a_brokers_path_is_allowed_however_a_server_reads_it(void **state G_GNUC_UNUSED)
{
    static const char *const refused[] = { "/b",
                                           "/a/../b",
                                           "/a/%2e%2E/b",
                                           "/a/..;/b",
                                           "/a/%252e%252e/b",
                                           "/a/x\\..\\..\\b",
                                           "/a/%",
                                           "/a/%00",
                                           "/b#/end",
                                           "/b%3f/end",
                                           "/b?/end",
                                           "//a/x",
                                           "/a/%c0%ae%c0%ae/b" };
    const struct config_broker broker = { .methods = (char *[]){ "GET", NULL },
                                          .paths = (char *[]){ "/a/*", "/*/end", NULL } };
    const char *why;

    assert_true(broker_allows(&broker, "GET", "/a/b%20c%2Fd.txt?x=../y", &why));
    assert_false(broker_allows(&broker, "get", "/a/b", &why));
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(broker_allows(&broker, "GET", refused[i], &why));
}

static json_t *rules_of(const char *host, const char *name, const char *value, struct error *err)
{
    AUTO_JSON *given = json_pack("{s:[{s:{s:{s:s}}}]}", host, "transform", "headers", name, value);

    return header_rules_parse(given, err);
}

static void test_header_rules_are_checked_and_masks_stay_with_their_host(void **state G_GNUC_UNUSED)
{
    static const char *const bad[][4] = {
        { "*", "A", "s3cret", "write NAME" },
        { "192.0.2.1", "A", "s3cret", "write NAME" },
        { "a.test:443", "A", "s3cret", "write NAME" },
        { "a.test", "Host", "s3cret", "not a header" },
        { "a.test", "Content-Length", "s3cret", "not a header" },
        { "a.test", "A: b", "s3cret", "not a header" },
        { "a.test", "A", "s3cret\r\nHost: b.test", "control character" },
        { "a.test", "A", "s3cret ${e2b.secrets.a}", "does not support" },
    };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        assert_fails(!rules_of(bad[i][0], bad[i][1], bad[i][2], &err), err, bad[i][3]);
        assert_null(strstr(err.message, "s3cret"));
    }

    AUTO_JSON *rules = rules_of("*.A.test", "Key", " s3cret ", &err);
    AUTO_JSON *same = header_rules_masked(rules);
    AUTO_JSON *moved = rules_of("b.test", "Key", HEADER_RULES_MASK, &err);
    assert_string_equal(json_get_text(header_rules_find(same, "x.y.a.test"), "Key"),
                        HEADER_RULES_MASK);
    assert_null(header_rules_find(rules, "a.test"));
    assert_fails(header_rules_unmask(moved, rules, &err) < 0, err, "has no value of Key");
    assert_ok(header_rules_unmask(same, rules, &err), err);
    assert_string_equal(json_get_text(header_rules_find(same, "x.a.test"), "Key"), "s3cret");
}

static void test_a_secret_is_hidden_wherever_the_pieces_are_cut(void **state G_GNUC_UNUSED)
{
    static const char text[] = "ababac-abac-aba";

    for (size_t piece = 1; piece < sizeof(text); piece++) {
        const char *const secrets[] = { "ba", "abac", NULL };
        AUTO(redactor_clear) struct redactor redactor = redactor_begin(secrets);
        GByteArray *pending = redactor.held;
        g_autoptr(GString) sent = g_string_new(NULL);

        for (size_t at = 0; at < strlen(text); at += piece) {
            redactor_add(&redactor, (const uint8_t *)text + at,
                         (guint)MIN(piece, strlen(text) - at));
            size_t ready = redactor_ready(&redactor);
            g_string_append_len(sent, (const char *)pending->data, (gssize)ready);
            g_byte_array_remove_range(pending, 0, (guint)ready);
        }
        g_string_append_len(sent, (const char *)pending->data, pending->len);
        assert_string_equal(sent->str, "a*****-****-a**");
    }
}

static void
test_the_record_is_bounded_and_denials_cannot_crowd_out_the_rest(void **state G_GNUC_UNUSED)
{
    struct record *record = record_new();

    for (uint16_t port = 1; port <= 1000; port++)
        record_bytes(record_add(record, ATTEMPT_DENIED,
                                &(struct attempt){ "tcp", "", { 1, port, 0 } }, NULL),
                     1, 0);
    record_add(record, ATTEMPT_ALLOWED, &(struct attempt){ .protocol = "dns", .name = "a\033" },
               NULL);

    AUTO_JSON *described = record_describe(record);
    const json_t *entries = json_object_get(described, "entries");
    record_free(record);
    assert_int_equal(json_array_size(entries), RECORD_MAX_ENTRIES + 1);
    assert_string_equal(json_get_text(json_array_get(entries, RECORD_MAX_ENTRIES), "name"),
                        "a\\x1b");
    assert_int_equal(json_get_int(described, "unlisted"), 1000 - RECORD_MAX_ENTRIES);
    assert_int_equal(json_get_int(described, "sent_bytes"), 1000);
}

static void test_a_snapshots_rules_open_no_closed_range_on_any_host(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *asked = json_pack("{s:s, s:[]}", "mode", "public", "brokers");
    AUTO_JSON *saved = json_pack("{s:s, s:[s, s, s, s, s], s:[s], s:b}", "mode", "none", "allow",
                                 "10.1.0.0/16:5432", "127.0.0.1", "192.0.2.7", "0.0.0.0/1",
                                 "a.test", "brokers", "api", POLICY_INHERITED, false);
    AUTO_JSON *notes = json_array();
    struct error err;
    AUTO_JSON *document = inherit_network(asked, INHERIT_RULES, saved, notes, &err);
    g_autofree char *text = json_encode(document, JSON_COMPACT | JSON_SORT_KEYS);

    assert_string_equal(text, "{\"allow\":[\"192.0.2.7\",\"0.0.0.0/1\",\"a.test\"],\"brokers\":[],"
                              "\"deny\":[],\"inherited\":true,\"mode\":\"none\"}");
    assert_int_equal(json_array_size(notes), 4);

    /* The sandbox moves to a host that has this address. */
    const struct endpoint to = { ntohl(inet_addr("192.0.2.7")), 22, 0 };
    AUTO(policy_unrefp) struct policy *inherited = policy_new(document, &err);
    AUTO(policy_unrefp) struct policy *given = policy_new(saved, &err);
    const char *why;
    assert_int_equal(policy_check(inherited, to, false, &why), VERDICT_ALLOWED);
    assert_int_equal(policy_check(inherited, to, true, &why), VERDICT_DENIED);
    assert_int_equal(policy_check(given, to, true, &why), VERDICT_OPENED);

    AUTO_JSON *garbage = json_string("none");
    assert_fails(!inherit_network(asked, INHERIT_RULES, garbage, notes, &err), err, "so give one");
}

static bool covers(const char *mode, const char *wide, const char *deny, const char *rule)
{
    struct error err;
    AUTO_JSON *document =
        json_pack("{s:s, s:[s*], s:[s*]}", "mode", mode, "allow", wide, "deny", deny);
    AUTO(policy_unrefp) struct policy *policy = policy_new(document, &err);
    AUTO(policy_unrefp) struct policy *other = policy_of("none", rule, &err);

    assert_ok(policy && other ? 0 : -1, err);
    return policy_covers_rule(policy, other, 0);
}

static void test_a_covered_rule_allows_nothing_new(void **state G_GNUC_UNUSED)
{
    /* A rule, one that it covers, and one that it does not. */
    static const char *const rules[][3] = {
        { "a.test", "A.test:443", "*.a.test" },
        { "a.test:443", "a.test:443", "a.test" },
        { "*.a.test", "x.a.test", "a.test" },
        { "*.a.test", "*.x.a.test", "*.xa.test" },
        { "*:443", "a.test:443", "a.test:80" },
        { "*", "*:80", "127.0.0.1" },
        { "0.0.0.0/0", "0.0.0.0/0:80", "*" },
        { "10.1.0.0/16", "10.1.0.0/16:80", "10.2.0.0/16" },
        { "10.1.0.0/16", "10.1.0.0/16", "10.1.0.0" },
    };

    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        assert_true(covers("none", rules[i][0], NULL, rules[i][1]));
        assert_false(covers("none", rules[i][0], NULL, rules[i][2]));
    }
    assert_true(covers("public", NULL, NULL, "a.test"));
    assert_false(covers("public", NULL, "192.0.2.0/24", "a.test"));
    assert_false(covers("public", NULL, NULL, "192.0.2.1"));
    assert_false(covers("none", NULL, NULL, "a.test"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_public_ends_exactly_at_each_closed_range),
        cmocka_unit_test(test_a_rule_opens_what_it_names_and_no_more),
        cmocka_unit_test(test_a_covered_rule_allows_nothing_new),
        cmocka_unit_test(test_a_snapshots_rules_open_no_closed_range_on_any_host),
        cmocka_unit_test(test_names_match_whole_labels_and_are_never_addresses),
        cmocka_unit_test(test_a_destination_needs_the_policy_and_each_ceiling),
        cmocka_unit_test(test_a_ceiling_bounds_lookups_and_is_not_inherited),
        cmocka_unit_test(test_a_brokers_path_is_allowed_however_a_server_reads_it),
        cmocka_unit_test(test_header_rules_are_checked_and_masks_stay_with_their_host),
        cmocka_unit_test(test_a_secret_is_hidden_wherever_the_pieces_are_cut),
        cmocka_unit_test(test_the_record_is_bounded_and_denials_cannot_crowd_out_the_rest),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
