/* The stock of SSH host keys. The end-to-end tests show that OpenSSH accepts the keys. */
#include "base/wait.h"
#include "sandbox/ssh_key.h"
#include "support.h"

enum { STOCKED = 2, TAKERS = 3, PATIENCE_MS = 100 * 1000 };

/* Returns the public key. */
static void *take_rsa(void *stock)
{
    AUTO(ssh_key_clear) struct ssh_key key = { 0 };
    struct error err;

    return ssh_key_take(stock, "rsa", "root@test", &key, &err) < 0 ? NULL : TAKE(key.public_text);
}

static void test_each_key_is_given_out_once(void **state G_GNUC_UNUSED)
{
    struct ssh_key_stock *stock = ssh_key_stock_new();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    int64_t deadline_ms = clock_monotonic_ms() + PATIENCE_MS;
    GThread *takers[TAKERS];

    g_hash_table_add(seen, take_rsa(stock));
    while (ssh_key_stock_count(stock) < STOCKED) {
        assert_true(clock_monotonic_ms() < deadline_ms);
        g_usleep(10 * G_TIME_SPAN_MILLISECOND);
    }
    for (int i = 0; i < TAKERS; i++)
        takers[i] = g_thread_new("taker", take_rsa, stock);
    for (int i = 0; i < TAKERS; i++) {
        char *key = g_thread_join(takers[i]);

        assert_true(key && g_str_has_prefix(key, "ssh-rsa "));
        assert_true(g_hash_table_add(seen, key));
    }
    ssh_key_stock_free(stock);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_each_key_is_given_out_once) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
