/* A sandbox's record: its states, its deadlines, and its row in the catalog. */
#include "sandbox/record.h"
#include "support.h"

enum { DAY_MS = 24 * 3600 * 1000 };

/* A row of the catalog. `changes` replaces some of its members. */
static json_t *row_with(const char *changes)
{
    /* clang-format off */
    json_t *row = json_loads(
        "{\"id\": \"a0123456789abcdef012\", \"name\": \"n\", \"state\": \"running\","
        "\"reason\": null, \"parent\": \"p\", \"epoch\": 2, \"sibling\": 3, \"token\": \"t\","
        "\"generation\": \"g\", \"bound\": 0, \"created_ms\": 4, \"ttl_ms\": 5, \"expires_ms\": 6,"
        "\"profile\": {\"from\": \"f\", \"image\": \"i\", \"image_digest\": \"d\","
        "  \"kernel\": \"k\", \"kernel_digest\": \"e\", \"vmm\": \"qemu\", \"accel\": \"tcg\","
        "  \"hardware\": 2, \"cpus\": 1, \"memory_bytes\": 134217728, \"disk_bytes\": 16777216,"
        "  \"env\": {}, \"labels\": {}},"
        "\"report\": {\"steps\": [1], \"shared\": [], \"warnings\": []}, \"manifest\": null,"
        "\"pause_on_ttl\": 1, \"network\": {\"mode\": \"none\"}, \"drops_memory\": 0,"
        "\"auto_resume\": 1, \"retention_ms\": 70, \"paused_ms\": 800, \"paused_disk_only\": 0,"
        "\"totals\": {\"cpu_ns\": 9, \"peak_memory_bytes\": 10, \"sent_bytes\": 11, \"received_bytes\": 12,"
        "  \"started_ms\": 13, \"ended_ms\": 14, \"vmm_pid\": 15, \"vmm_cpu_ns\": 8},"
        "\"request\": \"r\", \"paused_unfrozen\": 0, \"evicted\": 0, \"paused_without_hooks\": 0}", 0, NULL);
    /* clang-format on */

    assert_int_equal(json_object_update_new(row, json_loads(changes, 0, NULL)), 0);
    return row;
}

static void test_a_row_is_written_back_as_it_was(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *changes;
        enum sandbox_state state;
        int64_t expires_ms;
        int64_t end_ms;
    } cases[] = {
        { "{}", SANDBOX_RUNNING, 6, 6 },
        { "{\"state\": \"paused\", \"manifest\": \"m\", \"expires_ms\": 0}", SANDBOX_PAUSED, 0,
          870 },
        { "{\"state\": \"paused\", \"manifest\": \"m\", \"evicted\": 1}", SANDBOX_PAUSED, 6, 6 },
        { "{\"state\": \"failed\", \"token\": \"\"}", SANDBOX_FAILED, 0, 6 },
        { "{\"state\": \"failed\", \"pause_on_ttl\": 0}", SANDBOX_FAILED, 6, 6 },
        { "{\"state\": \"failed\"}", SANDBOX_FAILED, 6, 0 },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_JSON *row = row_with(cases[i].changes);
        AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
        struct error err;

        assert_ok(sandbox_record_from_row(row, &record, &err), err);
        assert_int_equal(record.state, cases[i].state);
        assert_int_equal(record.expires_ms, cases[i].expires_ms);
        assert_int_equal(sandbox_record_end_ms(&record), cases[i].end_ms);

        AUTO_JSON *written = sandbox_record_to_row(&record);
        assert_true(json_equal(written, row));
    }
}

static void test_an_incomplete_row_is_refused(void **state G_GNUC_UNUSED)
{
    static const char *const members[] = { "id", "token", "generation", "network", "profile" };

    for (size_t i = 0; i < COUNT_OF(members); i++) {
        AUTO_JSON *row = row_with("{}");
        AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
        struct error err;

        json_object_del(row, members[i]);
        assert_int_equal(sandbox_record_from_row(row, &record, &err), -1);
        assert_int_equal(err.kind, ERROR_DAMAGED);
    }
}

static void test_only_a_failure_without_work_ends_after_a_day(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *row = row_with("{\"pause_on_ttl\": 0, \"expires_ms\": 0}");
    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
    struct error err;

    assert_ok(sandbox_record_from_row(row, &record, &err), err);
    sandbox_record_fail(&record, "why");
    assert_string_equal(record.token, "t");
    assert_string_equal(record.name, "n");
    assert_int_equal(sandbox_record_end_ms(&record), 0);
    record.token[0] = '\0';
    assert_int_equal(sandbox_record_end_ms(&record), record.failed_ms + DAY_MS);
}

static void test_only_a_start_a_resume_or_a_boot_leads_to_running(void **state G_GNUC_UNUSED)
{
    for (enum sandbox_state from = 0; from < SANDBOX_STATE_COUNT; from++) {
        assert_int_equal(sandbox_state_may_change(from, SANDBOX_RUNNING),
                         from == SANDBOX_STARTING || from == SANDBOX_RESUMING ||
                             from == SANDBOX_REBOOTING || from == SANDBOX_RECOVERING);
        assert_int_equal(sandbox_state_may_change(from, SANDBOX_REMOVED), from != SANDBOX_REMOVED);
        assert_false(sandbox_state_may_change(SANDBOX_REMOVED, from));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_row_is_written_back_as_it_was),
        cmocka_unit_test(test_an_incomplete_row_is_refused),
        cmocka_unit_test(test_only_a_failure_without_work_ends_after_a_day),
        cmocka_unit_test(test_only_a_start_a_resume_or_a_boot_leads_to_running),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
