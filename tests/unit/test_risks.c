/* From an agent's reply to a freeze to the report, and to a refusal. */
#include "agent/risks.h"
#include "proto/protocol.h"
#include "support.h"

static json_t *report_of_facts(uint32_t facts, uint32_t listed, uint32_t total, bool hooks)
{
    AUTO(writer_clear) struct writer survey = { 0 };

    put_u32(&survey, total);
    for (uint32_t pid = 1; pid <= listed; pid++) {
        put_u32(&survey, pid);
        put_text(&survey, "a\033b");
        put_u32(&survey, pid == listed ? facts : 0);
    }
    struct reader reply = { .data = survey.data, .size = survey.size };
    return risks_of_processes(&reply, PROTOCOL_OLDEST, hooks);
}

static void test_covered_needs_the_hook_and_no_other_generator(void **state G_GNUC_UNUSED)
{
    enum { HOOKED = FACT_PYTHON | FACT_PYTHON_HOOK };
    static const struct {
        uint32_t facts;
        bool hooks;
        const char *risk;
    } cases[] = {
        { 0, true, "unknown" },
        { FACT_PYTHON, true, "repeats" },
        { HOOKED, true, "covered" },
        { HOOKED | FACT_NUMPY, true, "repeats" },
        { HOOKED | FACT_HOOK_REFUSED, true, "repeats" },
        { HOOKED | FACT_OPENSSL, true, "cryptographic" },
        { HOOKED | FACT_PROVIDER | FACT_OLD_OPENSSL, true, "cryptographic" },
        { FACT_NODE | FACT_NODE_HOOK, true, "cryptographic" },
        { FACT_NODE | FACT_PROVIDER, true, "cryptographic" },
        { FACT_JVM, true, "repeats" },
        { FACT_JVM, false, "cryptographic" },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON *report = report_of_facts(cases[i].facts, 1, 1, cases[i].hooks);

        assert_string_equal(json_get_text(json_array_get(report, 0), "risk"), cases[i].risk);
        assert_null(strchr(json_get_text(json_array_get(report, 0), "command"), '\033'));
    }
}

static void test_a_risk_is_not_lost_in_a_crowd(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *harmless = report_of_facts(0, 1000, 1000, true);
    AUTO_JSON *last = report_of_facts(FACT_OPENSSL, 1000, 1000, true);
    AUTO_JSON *unlisted = report_of_facts(0, 1000, 1001, true);
    struct error err;

    assert_int_equal(json_array_size(harmless), RISKS_MAX_LISTED);
    assert_ok(risks_refuse(harmless, TOLERATE_USUAL, &err), err);
    assert_fails(risks_refuse(last, TOLERATE_USUAL, &err) < 0, err, "(pid 1000)");
    assert_fails(risks_refuse(unlisted, TOLERATE_USUAL, &err) < 0, err, "too many");
}

/* The indexes of the findings that begin_survey lists. */
#define RENEWED_KEYS "\1"
#define KEPT_KEYS "\2"
#define SHARED_KEYS "\3"
#define SUSPECTED_KEYS "\4"
#define RENEWED "\5"
#define SHARED "\7"
#define SUSPECTED "\10"

static void begin_survey(struct writer *survey, const char *generator, uint32_t total)
{
    put_u8(survey, 1 + 2 * OUTCOME_COUNT);
    for (int i = -1; i < 2 * OUTCOME_COUNT; i++) {
        put_text(survey, generator);
        put_u8(survey, i < OUTCOME_COUNT);
        put_u8(survey, (uint8_t)(MAX(i, 0) % OUTCOME_COUNT));
        put_text(survey, i % OUTCOME_COUNT >= OUTCOME_SHARED ? "why" : "");
    }
    put_u32(survey, total);
}

static void put_process(struct writer *survey, uint32_t pid, const char *indexes)
{
    put_u32(survey, pid);
    put_text(survey, "program");
    put_bytes(survey, indexes, strlen(indexes));
}

static json_t *read_survey(const struct writer *survey, bool hooks)
{
    return risks_of_processes(&(struct reader){ .data = survey->data, .size = survey->size },
                              PROTOCOL_FINDINGS, hooks);
}

static json_t *report_of_findings(const char *indexes, bool hooks)
{
    AUTO(writer_clear) struct writer survey = { 0 };

    begin_survey(&survey, "a\033;b", 1);
    put_process(&survey, 7, indexes);
    return read_survey(&survey, hooks);
}

static void test_a_process_has_the_risk_of_its_worst_finding(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *indexes;
        bool hooks;
        const char *risk;
    } cases[] = {
        { "", true, "unknown" },
        { RENEWED_KEYS KEPT_KEYS RENEWED, true, "covered" },
        { RENEWED SUSPECTED, true, "unknown" },
        { SUSPECTED SHARED, true, "repeats" },
        { SHARED SUSPECTED_KEYS, true, "suspected" },
        { SUSPECTED_KEYS SHARED_KEYS RENEWED, true, "cryptographic" },
        { RENEWED_KEYS, false, "cryptographic" },
        { RENEWED, false, "repeats" },
        { KEPT_KEYS, false, "covered" },
        { "\100", true, "cryptographic" },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON *report = report_of_findings(cases[i].indexes, cases[i].hooks);

        assert_string_equal(json_get_text(json_array_get(report, 0), "risk"), cases[i].risk);
    }
}

static void test_findings_are_listed_worst_first_once_and_clean(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *report = report_of_findings(RENEWED SHARED_KEYS RENEWED, true);
    const json_t *entry = json_array_get(report, 0);
    g_autofree char *generators = json_encode(json_object_get(entry, "generators"), 0);

    assert_string_equal(json_get_text(entry, "what"), "a\\x1b,b (shared: why); a\\x1b,b (renewed)");
    assert_string_equal(
        g_strdelimit(generators, "\"", '\''),
        "[{'generator':'a\\\\x1b,b','keys':true,'outcome':'shared','reason':'why'},"
        "{'generator':'a\\\\x1b,b','keys':false,'outcome':'renewed','reason':null}]");
}

static void test_unlisted_processes_hold_the_other_findings(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = { { SHARED_KEYS SUSPECTED_KEYS SHARED, "unknown" },
                                            { SHARED_KEYS, "suspected" } };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(writer_clear) struct writer survey = { 0 };

        begin_survey(&survey, "generator", 2);
        put_process(&survey, 7, cases[i][0]);

        AUTO_JSON *report = read_survey(&survey, true);
        const json_t *others = json_array_get(report, 1);
        assert_string_equal(json_get_text(others, "command"), "other processes");
        assert_string_equal(json_get_text(others, "risk"), cases[i][1]);
    }
}

static void test_a_long_report_is_cut_after_its_worst(void **state G_GNUC_UNUSED)
{
    AUTO(writer_clear) struct writer survey = { 0 };
    g_autofree char *generator = g_strnfill(4096, '\1');

    begin_survey(&survey, generator, 1000);
    for (uint32_t pid = 1; pid <= 1000; pid++)
        put_process(&survey, pid, pid == 1000 ? SHARED_KEYS : RENEWED SHARED SUSPECTED);

    AUTO_JSON *report = read_survey(&survey, true);
    assert_int_equal(json_get_int(json_array_get(report, 0), "pid"), 1000);
    assert_in_range(json_dumpb(report, NULL, 0, JSON_COMPACT), RISKS_MAX_BYTES,
                    RISKS_MAX_BYTES + 8192);
}

static void test_what_each_tolerance_refuses(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *shared = report_of_findings(SHARED_KEYS, true);
    AUTO_JSON *suspected = report_of_findings(SUSPECTED_KEYS, true);
    AUTO_JSON *harmless = report_of_findings(SHARED SUSPECTED, true);
    AUTO_JSON *damaged = json_pack("[i, {}, {s:s}]", 1, "risk", "cryptographic");
    struct error err;

    assert_ok(risks_refuse(shared, TOLERATE_SHARED, &err), err);
    assert_fails(risks_refuse(shared, TOLERATE_USUAL, &err) < 0, err, "program (pid 7): a");
    assert_fails(risks_refuse(damaged, TOLERATE_USUAL, &err) < 0, err, "--allow-shared");
    assert_ok(risks_refuse(suspected, TOLERATE_USUAL, &err), err);
    assert_fails(risks_refuse(suspected, TOLERATE_STRICT, &err) < 0, err, "(suspected: why)");
    assert_ok(risks_refuse(harmless, TOLERATE_STRICT, &err), err);

    risks_add_credential(harmless, "api", "it has no revoke command");
    assert_ok(risks_refuse(harmless, TOLERATE_USUAL, &err), err);
    assert_fails(risks_refuse(harmless, TOLERATE_STRICT, &err) < 0, err, "credential api");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_covered_needs_the_hook_and_no_other_generator),
        cmocka_unit_test(test_a_risk_is_not_lost_in_a_crowd),
        cmocka_unit_test(test_a_process_has_the_risk_of_its_worst_finding),
        cmocka_unit_test(test_findings_are_listed_worst_first_once_and_clean),
        cmocka_unit_test(test_unlisted_processes_hold_the_other_findings),
        cmocka_unit_test(test_what_each_tolerance_refuses),
        cmocka_unit_test(test_a_long_report_is_cut_after_its_worst),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
