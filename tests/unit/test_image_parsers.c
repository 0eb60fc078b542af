/* Tests the parsers for the texts that come with images and templates, whole and mutated. */
#include "image/oci/fetch.h"
#include "image/oci/reference.h"
#include "image/oci/source.h"
#include "image/oci/tar.h"
#include "support.h"
#include "template/plan.h"

#define HEX "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define FUZZ(rounds, text, check) fuzz(rounds, text, strlen(text), check)

static int accepted;

static char *text_of(const uint8_t *data, size_t size)
{
    return g_strndup((const char *)data, size);
}

/* A run that accepted no input would have tested only the refusals. */
static int expect_some_accepted(void **state G_GNUC_UNUSED)
{
    int count = accepted;

    accepted = 0;
    return count > 10 ? 0 : -1;
}

static void check_reference(const uint8_t *data, size_t size)
{
    g_autofree char *text = text_of(data, size);
    AUTO(reference_clear) struct reference reference = { 0 };
    struct error err;

    if (reference_parse(text, &reference, &err) < 0)
        return;

    g_autofree char *base = reference_base_url(&reference);
    g_autofree char *path = g_strjoin("/", reference.repository, reference.tag, NULL);
    accepted++;
    assert_null(strpbrk(strstr(base, "://") + strlen("://"), "/@?# \r\n"));
    assert_null(strpbrk(path, "@?#% \r\n"));
    assert_null(strstr(path, "/."));
}

static void test_references(void **state G_GNUC_UNUSED)
{
    static const char *const forms[][3] = {
        { "alpine", "library/alpine:latest", "alpine" },
        { "docker.io/team/app:1.2", "team/app:1.2", "app:1.2" },
        { "https://library/alpine", "https://library/alpine:latest", "alpine" },
        { "docker.io/images.test/app", "docker.io/images.test/app:latest", "app" },
        { "docker://localhost/app", "localhost/app:latest", "app" },
        { "[::1]:5000/a/b@sha256:" HEX, "[::1]:5000/a/b@sha256:" HEX, "b" },
    };

    for (size_t i = 0; i < G_N_ELEMENTS(forms); i++) {
        AUTO(reference_clear) struct reference reference = { 0 };
        struct error err;

        assert_ok(reference_parse(forms[i][0], &reference, &err), err);

        g_autofree char *text = reference_text(&reference);
        g_autofree char *name = reference_local_name(&reference);
        assert_string_equal(text, forms[i][1]);
        assert_string_equal(name, forms[i][2]);
    }
    FUZZ(5000, "https://images.test:5000/team/my-app:v1.2", check_reference);
    FUZZ(1000, "app@sha256:" HEX, check_reference);
}

static void check_challenge(const uint8_t *data, size_t size)
{
    g_autofree char *text = text_of(data, size);
    AUTO_JSON *schemes = challenge_parse(text);
    const char *realm = json_get_text(json_object_get(schemes, "bearer"), "realm");

    assert_true(json_is_object(schemes));
    accepted += realm != NULL;
}

static void test_challenges(void **state G_GNUC_UNUSED)
{
    const char *header = "Basic realm=x, Bearer Realm = \"http://a.test/?b=1,2\",scope=\"c\\\"d\"";
    AUTO_JSON *schemes = challenge_parse(header);
    AUTO_JSON *expected = json_pack("{s:{s:s}, s:{s:s, s:s}}", "basic", "realm", "x", "bearer",
                                    "realm", "http://a.test/?b=1,2", "scope", "c\"d");

    assert_true(json_equal(schemes, expected));
    FUZZ(20000, header, check_challenge);
}

static void check_path(const uint8_t *data, size_t size)
{
    g_autofree char *text = text_of(data, size);
    g_autofree char *clean = tar_clean_path(text);
    g_autofree char *fenced = clean && *clean ? g_strconcat("/", clean, "/", NULL) : NULL;

    if (!fenced)
        return;
    accepted++;
    assert_false(strstr(fenced, "//") || strstr(fenced, "/./") || strstr(fenced, "/../"));
}

static void test_paths(void **state G_GNUC_UNUSED)
{
    assert_null(tar_clean_path("a/../../b"));
    FUZZ(20000, "./a//b/../.../c/./..d/../", check_path);
}

static char *expand(const char *text, struct error *err)
{
    AUTO_JSON *variables = json_pack("{s:s, s:s}", "A", "$B", "EMPTY", "");

    return expand_variables(text, variables, err);
}

static void check_expansion(const uint8_t *data, size_t size)
{
    g_autofree char *text = text_of(data, size);
    struct error err;
    g_autofree char *result = expand(text, &err);

    accepted += result != NULL;
    assert_true(!result || strlen(result) <= size);
}

static void test_variables(void **state G_GNUC_UNUSED)
{
    const char *text = "$A|${A}|${EMPTY:-d}|${EMPTY-d}|${A:+${B:-e}}|\\$A|$1|`a`";
    struct error err;
    g_autofree char *result = expand(text, &err);

    assert_string_equal(result, "$B|$B|d||e|$A|$1|`a`");
    assert_fails(!expand("${A%x}", &err), err, "cannot expand '${A%x}'");
    assert_fails(!expand("${A:-", &err), err, "has no }");
    FUZZ(20000, text, check_expansion);
}

static void check_recipe(const uint8_t *data, size_t size)
{
    AUTO_JSON *body = json_loadb((const char *)data, size, 0, NULL);
    struct plan plan = { 0 };
    struct error err;

    if (!json_is_object(body) || plan_read_recipe(body, &plan, &err) < 0)
        return;
    accepted++;
    assert_true(!plan.image != !plan.parent);
    for (size_t i = 0; i < json_array_size(plan.steps); i++)
        assert_in_range(step_kind(json_array_get(plan.steps, i)), STEP_COPY, STEP_USER);
}

static void test_recipes(void **state G_GNUC_UNUSED)
{
    FUZZ(10000,
         "{\"fromImage\":\"a\",\"steps\":[{\"type\":\"ENV\",\"args\":[\"A\",\"b\"]},{\"type\":"
         "\"COPY\",\"args\":[\"a\",\"b\",\"\",\"0644\"],\"filesHash\":\"" HEX "\"}]}",
         check_recipe);
}

static void check_configuration(const uint8_t *data, size_t size)
{
    AUTO_JSON *config = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    struct error err;
    AUTO_JSON *defaults = config ? source_defaults(config, &err) : NULL;
    const char *cwd = json_get_text(defaults, "cwd");
    const char *name;
    json_t *value;

    accepted += defaults != NULL;
    assert_true(!cwd || cwd[0] == '/');
    json_object_foreach (json_object_get(defaults, "env"), name, value)
        assert_true(*name && !strchr(name, '=') && json_is_string(value));
}

static void test_configurations(void **state G_GNUC_UNUSED)
{
    FUZZ(20000,
         "{\"os\":\"linux\",\"config\":{\"Env\":[\"A=b=c\",\"=d\",\"e\",\"\",\"F=\\u0001\"],"
         "\"User\":\"1:2\",\"WorkingDir\":\"a/../b\"}}",
         check_configuration);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(test_references, expect_some_accepted),
        cmocka_unit_test_teardown(test_challenges, expect_some_accepted),
        cmocka_unit_test_teardown(test_paths, expect_some_accepted),
        cmocka_unit_test_teardown(test_variables, expect_some_accepted),
        cmocka_unit_test_teardown(test_recipes, expect_some_accepted),
        cmocka_unit_test_teardown(test_configurations, expect_some_accepted),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
