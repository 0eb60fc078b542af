#include "cli/args.h"
#include "support.h"

static const struct option_spec options[] = {
    { "env", 'e', "K=V", "" },
    { "count", 'n', "N", "" },
    { "quiet", 'q', NULL, "" },
    { 0 },
};

static const struct option_spec *const tables[ARGS_MAX_TABLES] = { options };

static void test_options_words_and_the_rest(void **state G_GNUC_UNUSED)
{
    g_auto(GStrv) argv =
        g_strsplit("x -qn4 id --env A=1 --env=B=2 -e --count two -- ls -q --", " ", -1);
    const char *const env[] = { "A=1", "B=2", "--count", NULL };
    const char *const rest[] = { "ls", "-q", "--", NULL };
    AUTO(args_clear) struct args args = { 0 };
    struct error err;

    assert_ok(args_parse((int)g_strv_length(argv), argv, tables, &args, &err), err);
    assert_true(args_flag(&args, "quiet"));
    assert_string_equal(args_text(&args, "count"), "4");
    assert_true(g_strv_equal(args_all(&args, "env"), env));
    assert_int_equal(args.word_count, 2);
    assert_string_equal(args.words[0], "id");
    assert_true(g_strv_equal((const char *const *)args.rest, rest));
}

static void test_mistakes_are_named(void **state G_GNUC_UNUSED)
{
    static const char *const cases[][2] = {
        { "x id --nope=1", "unknown option --nope" }, { "x -qz", "unknown option -z" },
        { "x --cou 3", "unknown option --cou" },      { "x id --qui", "unknown option --qui" },
        { "x -n -- 3", "--count needs a value" },     { "x --quiet=1", "--quiet takes no value" },
    };
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_auto(GStrv) argv = g_strsplit(cases[i][0], " ", -1);
        AUTO(args_clear) struct args args = { 0 };

        assert_fails(args_parse((int)g_strv_length(argv), argv, tables, &args, &err) < 0, err,
                     cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_options_words_and_the_rest),
        cmocka_unit_test(test_mistakes_are_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
