/* Which images the pool expects to be asked for. Requests come at made-up times. */
#include "sandbox/forecast.h"
#include "support.h"

enum { IMAGES = 200, READY = 2, SLOWLY_MS = 1500, AT_ONCE_MS = 10 };

struct host {
    struct forecast images[IMAGES];
    int64_t requests;
    int64_t now_ms;
};

static void ask(struct host *host, int image, int64_t after_ms)
{
    host->now_ms += after_ms;
    forecast_note(&host->images[image], ++host->requests, host->now_ms);
}

static int target(const struct host *host, int image)
{
    struct traffic traffic = { .requests = host->requests };

    for (int i = 0; i < IMAGES; i++) {
        traffic.images += host->images[i].last_request > 0;
        traffic.newcomers += host->images[i].last_request > 0 && !host->images[i].returned;
    }
    return forecast_target(&host->images[image], &traffic, READY);
}

static void rotate(struct host *host, int burst)
{
    for (int i = 0; i < IMAGES * burst; i++)
        ask(host, i / burst, i % burst ? AT_ONCE_MS : SLOWLY_MS);
}

static void test_only_a_single_new_image_is_expected_again(void **state G_GNUC_UNUSED)
{
    struct host host = { 0 };

    ask(&host, 0, SLOWLY_MS);
    assert_int_equal(target(&host, 0), READY);
    for (int i = 0; i < 8; i++)
        ask(&host, 1, AT_ONCE_MS);
    assert_int_equal(target(&host, 0) + target(&host, 1), 0);
    ask(&host, 0, SLOWLY_MS);
    assert_int_equal(target(&host, 0), 1);
}

static void test_a_rotation_gets_what_each_turn_takes_in_order(void **state G_GNUC_UNUSED)
{
    for (int burst = 1; burst <= 8; burst += 7) {
        struct host host = { 0 };

        rotate(&host, burst);
        for (int i = 0; i < IMAGES; i++)
            assert_int_equal(target(&host, i), 0);
        rotate(&host, burst);
        rotate(&host, burst);
        for (int i = 0; i < IMAGES; i++) {
            assert_int_equal(target(&host, i), MIN(burst, READY));
            assert_int_equal(forecast_due(&host.images[i]), host.requests + (int64_t)i * burst + 1);
            assert_false(forecast_displaces(&host.images[i], &host.images[0]));
        }
    }
}

static void test_a_busy_image_displaces_a_rotation_that_has_ended(void **state G_GNUC_UNUSED)
{
    struct host host = { 0 };

    rotate(&host, 1);
    rotate(&host, 1);
    for (int i = 0; i < 50; i++)
        ask(&host, 0, AT_ONCE_MS);
    assert_true(forecast_displaces(&host.images[0], &host.images[1]));
    assert_int_equal(target(&host, 1), 1);
    for (int i = 0; i < 2 * IMAGES; i++)
        ask(&host, 0, AT_ONCE_MS);
    assert_int_equal(target(&host, 0), READY);
    for (int i = 1; i < IMAGES; i++)
        assert_int_equal(target(&host, i), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_single_new_image_is_expected_again),
        cmocka_unit_test(test_a_rotation_gets_what_each_turn_takes_in_order),
        cmocka_unit_test(test_a_busy_image_displaces_a_rotation_that_has_ended),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
