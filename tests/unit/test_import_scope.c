/* What an import may take from the images and the downloads of other tenants. */
#include "artifacts/image_import.h"
#include "base/file.h"
#include "base/process.h"
#include "store/downloads.h"
#include "support.h"

#include <fcntl.h>

/* A registry on loopback with one image, whose layer is the file "layer". */
static const char registry_script[] =
    "mkdir -p home v2/app/blobs v2/app/manifests; echo private >file; tar -cf tar file\n"
    "printf '[store]\\nmin_free = 1M\\n' >home/config.ini; echo '{}' >config\n"
    "put() { d=sha256:$(sha256sum <$1 | cut -c-64); cp $1 v2/app/blobs/$d\n"
    "  printf '{\"digest\": \"%s\", \"size\": %d}' $d $(wc -c <$1); }\n"
    "echo \"{\\\"schemaVersion\\\": 2, \\\"config\\\": $(put config), \\\"layers\\\": [$(put "
    "tar)]}\" >v2/app/manifests/latest\n"
    "ln -s v2/app/blobs/sha256:$(sha256sum <tar | cut -c-64) layer";

static struct {
    struct process server;
    char *reference;
    struct config config;
    struct home *home;
    struct artifacts *artifacts;
} lab;

static int open_lab(void **state)
{
    const char *const argv[] = { "/bin/sh", "-c",
                                 "exec /usr/bin/python3 -u -m http.server -b 127.0.0.1 0 >log 2>&1",
                                 NULL };
    struct error err;

    enter_folder(state);
    g_free(shell(registry_script));

    AUTO(closep) int here = dir_open(AT_FDCWD, ".", &err);
    const struct process_spec spec = {
        .path = argv[0], .argv = argv, .fds = (int[]){ -1, -1, -1 }, .fd_count = 3, .cwd = here
    };
    assert_ok(process_spawn(&spec, &lab.server, &err), err);
    lab.reference = shell("until grep -qs port log; do sleep 0.02; done\n"
                          "sed -E 's|.* port ([0-9]+) .*|127.0.0.1:\\1/app|' log");
    assert_non_null(lab.home = home_lock("home", &err));
    assert_ok(config_load(lab.home->dir, &lab.config, &err), err);
    assert_non_null(lab.artifacts = artifacts_open(lab.home, &lab.config, &err));
    return 0;
}

static int close_lab(void **state)
{
    artifacts_close(lab.artifacts);
    config_clear(&lab.config);
    home_free(lab.home);
    process_kill(&lab.server);
    g_free(lab.reference);
    return leave_folder(state);
}

static void set_rights(const char *tenant, const char *rights)
{
    AUTO_JSON *given = json_loads(rights, 0, NULL);
    g_autofree char *secret = NULL;
    struct error err;
    AUTO(api_key_freep) struct api_key *key = api_keys_update(lab.artifacts, tenant, given, &err);

    if (!key)
        assert_non_null(key = api_keys_create(lab.artifacts, tenant, given, &secret, &err));
}

/* Without a `name`, any name and any earlier import will do. */
static bool imports(const char *tenant, const char *name, struct error *err)
{
    AUTO(api_key_freep)
    struct api_key *key = tenant ? api_keys_find(lab.artifacts, tenant, err) : NULL;
    const struct image_request request = {
        .api_key = key, .name = name, .reference = lab.reference, .only_for_use = !name
    };
    AUTO_JSON *image =
        image_import(lab.artifacts, &request, &(struct progress){ .hangup_fd = -1 }, err);

    return image;
}

static void assert_refused(const char *tenant, const char *name)
{
    struct error err;

    assert_fails(!imports(tenant, name, &err), err, "does not have it");
    assert_fails(!imports(tenant, NULL, &err), err, "does not have it");
}

static void test_a_digest_obtains_only_its_owners_layer(void **state G_GNUC_UNUSED)
{
    struct error err;

    set_rights("ann", "{\"registries\": [\"127.*\"]}");
    set_rights("bob", "{\"registries\": [\"127.*\"]}");
    assert_true(imports("ann", "ann/own", &err));
    g_free(shell("rm $(readlink layer)"));

    /* The layer is in the cache alone. */
    assert_ok(catalog_delete(lab.artifacts->catalog, CATALOG_IMAGES, "ann/own", true, &err), err);
    assert_refused("bob", "bob/stolen");
    assert_refused(NULL, "stolen");
    assert_true(imports("ann", "ann/own", &err));

    /* It is in an image alone. */
    assert_true(downloads_trim(lab.artifacts->store, 0, false) > 0);
    assert_refused("bob", "bob/stolen");
    assert_refused(NULL, "stolen");
    assert_true(imports("ann", "ann/again", &err));

    AUTO_JSON *row = catalog_get(lab.artifacts->catalog, CATALOG_IMAGES, "ann/own", &err);
    json_object_set_new(row, "name", json_string("common"));
    assert_ok(catalog_put(lab.artifacts->catalog, CATALOG_IMAGES, row, true, &err), err);
    assert_refused("bob", "bob/stolen");
    set_rights("bob", "{\"shares\": [\"common\"]}");
    assert_true(imports("bob", "bob/copy", &err));
}

static void test_a_registry_that_is_not_listed_is_not_asked(void **state G_GNUC_UNUSED)
{
    struct error err;

    set_rights("ann", "{\"registries\": [\"docker.io\", \"127.0.0.1\"]}");
    assert_fails(!imports("ann", NULL, &err), err, "may not use the registry 127.0.0.1:");
    assert_shell("grep -c GET log || true", "0");
    set_rights("ann", "{\"registries\": [\"127.0.0.1:*\"]}");
    assert_true(imports("ann", NULL, &err));

    AUTO_JSON *rows = catalog_list(lab.artifacts->catalog, CATALOG_IMAGES, &err);
    assert_true(g_str_has_prefix(json_get_text(json_array_get(rows, 0), "name"), "ann/"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_digest_obtains_only_its_owners_layer, open_lab,
                                        close_lab),
        cmocka_unit_test_setup_teardown(test_a_registry_that_is_not_listed_is_not_asked, open_lab,
                                        close_lab),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
