#include "cli/dockerignore.h"
#include "support.h"

static enum tree_choice choose(const char *text, const char *path)
{
    g_autoptr(GBytes) file = g_bytes_new(text, strlen(text));
    struct error err;
    g_autoptr(GPtrArray) patterns = dockerignore_parse(file, &err);

    assert_non_null(patterns);
    return dockerignore_choose(patterns, path);
}

static void test_patterns_match_as_in_docker(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text;
        const char *path;
        enum tree_choice choice;
    } cases[] = {
        { "", "a", TREE_KEEP },
        { "# a", "# a", TREE_KEEP },
        { "\xef\xbb\xbf a \r\nb\r\n", "a", TREE_SKIP },
        { "a", "ab", TREE_KEEP },
        { "a", "b/a", TREE_KEEP },
        { "a", "a/b/c", TREE_SKIP },
        { "/a/", "a", TREE_SKIP },
        { "./b/../a", "a", TREE_SKIP },
        { "*.md", "x.md", TREE_SKIP },
        { "*.md", "d/x.md", TREE_KEEP },
        { "*.md", "x-md", TREE_KEEP },
        { "*/temp?", "d/temp1", TREE_SKIP },
        { "**/*.go", "x.go", TREE_SKIP },
        { "**/*.go", "a/b/x.go", TREE_SKIP },
        { "**.pem", "d/key.pem", TREE_SKIP },
        { "a/**/z", "a/z", TREE_SKIP },
        { "a/**", "a/b", TREE_SKIP },
        { "a/**", "a", TREE_KEEP },
        { "[a-c]+", "b+", TREE_SKIP },
        { "[^a-c]", "b", TREE_KEEP },
        { "\\*", "x", TREE_KEEP },
        { "caf?", "caf\xc3\xa9", TREE_SKIP },
        { "caf*", "caf\xe9", TREE_SKIP },
        { "*.md\n!README.md", "README.md", TREE_KEEP },
        { "!README.md\n*.md", "README.md", TREE_SKIP },
        { "*\n!src/main", "src", TREE_SEARCH },
        { "*\n!src/main", "src/main/x", TREE_KEEP },
        { "*\n!src/main", "docs", TREE_SKIP },
        { "*\n!**/*.py", "docs", TREE_SEARCH },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (choose(cases[i].text, cases[i].path) != cases[i].choice)
            fail_msg("'%s' on '%s'", cases[i].text, cases[i].path);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(test_patterns_match_as_in_docker) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
