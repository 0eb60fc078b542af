#include "cli/env_file.h"
#include "config/config.h"
#include "support.h"

#define FILE_OF(literal) g_bytes_new_static(literal, sizeof(literal) - 1)

static void test_config_reads_the_same_however_it_was_saved(void **state G_GNUC_UNUSED)
{
    GBytes *files[] = {
        FILE_OF("[limits]\nmax_sandboxes=7\n"),
        FILE_OF("[limits]\nmax_sandboxes\xc2\xa0=\xc2\xa0\"7\"\n"),
        FILE_OF("\xef\xbb\xbf[limits]\r\nmax_sandboxes = 7\r\n"),
        FILE_OF("; note\r  [ Limits ]\xc2\xa0\r\tmax_sandboxes\t=\t7  # why"),
        FILE_OF("\xff\xfe[\0l\0i\0m\0i\0t\0s\0]\0\n\0m\0a\0x\0_\0s\0a\0n\0d\0b\0o\0x\0e\0s\0=\0"
                "7\0"),
    };
    struct config config;
    struct error err;

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        assert_ok(config_parse(files[i], &config, &err), err);
        assert_int_equal(config.max_sandboxes, 7);
        assert_int_equal(config.reseal_timeout_ms, 30000);
        config_clear(&config);
        g_bytes_unref(files[i]);
    }
}

static void test_config_errors_name_their_line(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "[limits]\r\n\r\nmax = 1", "line 3: unknown key 'max'" },
        { "\n[limit]", "line 2: unknown section [limit]" },
        { "max_sandboxes = 1", "line 1: 'max_sandboxes' comes before any" },
        { "[limits]\nmax_sandboxes = many", "line 2: max_sandboxes: 'many' is not" },
        { "[limits]\nreseal_timeout = 1\nreseal_timeout = 2", "line 3: reseal_timeout is already" },
        { "[sandbox]\ndisk_rate = 100", "line 2: disk_rate: '100' is not a valid rate" },
        { "[limits]\novercommit = 0", "line 2: overcommit: " },
        { "[limits]\nmax_memory = 512M", "must be more than min_free_memory, which keeps 512M" },
        { "[limits]\nmax_sandboxes", "line 2: expected KEY = VALUE" },
        { "[limits]\n# caf\xe9", "line 2 is not UTF-8" },
        { "[credential a]\nrevoke = x\n[pool]", "line 1: this [credential] needs 'issue'" },
        { "[credential a]\nissue = x\n[credential a]", "line 3: there is already" },
        { "[network]\nproxy = socks5://a:secret@b", "line 2: proxy: write http://" },
        { "[broker identity]", "line 1: the name identity is taken" },
        { "[broker a]\nupstream = http://a.test", "only localhost may be reached by http" },
        { "[broker a]\nupstream = https://a.test\n[pool]", "line 1: this [broker] needs 'source'" },
        { "[broker a]\nsource = secret", "source: write env:VARIABLE" },
        { "[broker a]\nheader = Authorization: secret", "with {} for the secret" },
        { "[broker a]\nmethods = get, trace", "other than TRACE" },
        { "[broker a]\npaths =", "start with a slash" },
        { "[credential a]\nissue = x\nrevoke =", "line 3: revoke: the command is empty" },
        { "[limits]\nmax_memory =", "line 2: max_memory: " },
        { "[credential ../a]", "line 1: the credential's name" },
        { "[credential a]\nissue = x | y", "line 2: issue: no shell reads" },
        { "[credential a]\nissue = x 'y", "line 2: issue: a quotation mark" },
    };
    struct config config;
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_autoptr(GBytes) file = g_bytes_new_static(cases[i][0], strlen(cases[i][0]));
        assert_fails(config_parse(file, &config, &err) < 0, err, cases[i][1]);
        assert_null(strstr(err.message, ":secret"));
        config_clear(&config);
    }
}

static void test_credentials_keep_their_commands_as_typed(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) file = FILE_OF("[credential a]\nissue = sh -c 'x; y #z' # why\ntimeout = 2s\n"
                                     "[Credential \"b\"]\nissue = \"p q\" \"r\"\nrevoke = s");
    AUTO(config_clear) struct config config;
    struct error err;

    assert_ok(config_parse(file, &config, &err), err);
    assert_string_equal(config_credential(&config, "a")->issue, "sh -c 'x; y #z'");
    assert_null(config_credential(&config, "a")->revoke);
    assert_int_equal(config_credential(&config, "a")->timeout_ms, 2000);
    assert_string_equal(config_credential(&config, "b")->issue, "\"p q\" \"r\"");
    assert_int_equal(config_credential(&config, "b")->timeout_ms, CONFIG_CREDENTIAL_TIMEOUT_MS);
}

static void test_env_files(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) file = FILE_OF(
        "\xef\xbb\xbf A = x=y # z \r\n\r\n#B=1\nexport C=\"q\"\nD=\nFROM_HOST\nUNSET_ON_HOST");
    g_autoptr(GBytes) bad = FILE_OF("A=1\nmy key=secret\n");
    AUTO_JSON *env = json_object();
    struct error err;

    g_setenv("FROM_HOST", "h", TRUE);
    assert_ok(env_file_parse(file, env, &err), err);
    g_autofree char *text = json_encode(env, 0);
    assert_string_equal(text,
                        "{\"A\":\"x=y # z\",\"C\":\"\\\"q\\\"\",\"D\":\"\",\"FROM_HOST\":\"h\"}");
    assert_fails(env_file_parse(bad, env, &err) < 0, err, "line 2");
    assert_null(strstr(err.message, "secret"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_config_reads_the_same_however_it_was_saved),
        cmocka_unit_test(test_config_errors_name_their_line),
        cmocka_unit_test(test_credentials_keep_their_commands_as_typed),
        cmocka_unit_test(test_env_files),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
