#include "agent/openssl_config.h"
#include "support.h"

/* What is added to this configuration, or NULL if it is left alone. */
static char *addition_to(const char *original)
{
    g_autofree char *here = g_get_current_dir();
    g_autofree char *chosen = g_build_filename(here, "image.cnf", NULL);
    g_autofree char *folder = g_build_filename(here, "runtime", NULL);
    char path[PATH_MAX];
    char *text = NULL;

    assert_shell("rm -rf runtime; mkdir runtime", "");
    assert_true(g_file_set_contents(chosen, original, -1, NULL));
    if (openssl_config_provide(chosen, folder, path))
        assert_true(g_file_get_contents(path, &text, NULL, NULL) && strstr(text, chosen));
    return text;
}

static void test_the_images_sections_are_extended(void **state G_GNUC_UNUSED)
{
    g_autofree char *here = g_get_current_dir();
    g_autofree char *original = g_strdup_printf("openssl_conf = own\n.include = %s/more\n", here);

    assert_shell("mkdir more; printf '[ own ]\\nproviders = list # why\\n[list]\\nlegacy = old\\n"
                 "[old]\\nactivate = 1\\n' >more/a.cnf",
                 "");
    g_autofree char *added = addition_to(original);
    assert_non_null(strstr(added, "[own]\nrandom = ramet_random\n\n[list]\nramet = "));

    g_autofree char *bare = addition_to("");
    assert_non_null(strstr(bare, "default = ramet_default\nramet = "));
}

static void test_a_choice_of_generator_or_an_unclear_file_is_left_alone(void **state G_GNUC_UNUSED)
{
    static const char *const cases[] = {
        "openssl_conf = a\n[a]\nrandom = b",
        "openssl_conf = a\n[a]\nproviders = b\n[b]\nfips = c\n[c]\nactivate = 1",
        "openssl_conf = a\n[a]\nalg_section = b\n[b]\ndefault_properties = fips=yes",
        "openssl_conf = $ENV::WHICH",
        ".include relative.cnf",
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_null(addition_to(cases[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_the_images_sections_are_extended),
        in_folder(test_a_choice_of_generator_or_an_unclear_file_is_left_alone),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
