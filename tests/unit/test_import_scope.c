/* What an import may take from the images and the downloads of other owners. */
#include "artifacts/image_import.h"
#include "base/file.h"
#include "base/process.h"
#include "store/downloads.h"
#include "support.h"

#include <fcntl.h>
#include <sqlite3.h>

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
    sqlite3 *catalog;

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

    /* These fail where the catalog has the columns. */
    sqlite3_open("home/catalog.db", &catalog);
    sqlite3_exec(catalog, "ALTER TABLE images ADD COLUMN owner TEXT", NULL, NULL, NULL);
    sqlite3_exec(catalog, "ALTER TABLE images ADD COLUMN shared INTEGER", NULL, NULL, NULL);
    sqlite3_close(catalog);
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

static bool imports(struct image_request request, struct error *err)
{
    request.reference = lab.reference;

    AUTO_JSON *image =
        image_import(lab.artifacts, &request, &(struct progress){ .hangup_fd = -1 }, err);
    return image;
}

static void assert_refused(const char *owner)
{
    struct error err;

    assert_fails(!imports((struct image_request){ .name = "stolen", .owner = owner }, &err), err,
                 "does not have it");
    assert_fails(!imports((struct image_request){ .owner = owner, .only_for_use = true }, &err),
                 err, "does not have it");
}

static void test_a_digest_obtains_only_its_owners_layer(void **state G_GNUC_UNUSED)
{
    const struct image_request own = { .name = "own", .owner = "ann" };
    struct error err;

    assert_true(imports(own, &err));
    g_free(shell("rm $(readlink layer)"));

    /* The layer is in the cache alone. */
    assert_ok(catalog_delete(lab.artifacts->catalog, CATALOG_IMAGES, "own", true, &err), err);
    assert_refused("bob");
    assert_refused(NULL);
    assert_true(imports(own, &err));

    /* It is in an image alone. */
    assert_true(downloads_trim(lab.artifacts->store, 0, false) > 0);
    assert_refused("bob");
    assert_refused(NULL);
    assert_true(imports((struct image_request){ .name = "again", .owner = "ann" }, &err));

    AUTO_JSON *row = catalog_get(lab.artifacts->catalog, CATALOG_IMAGES, "own", &err);
    json_object_set_new(row, "shared", json_integer(1));
    assert_ok(catalog_put(lab.artifacts->catalog, CATALOG_IMAGES, row, true, &err), err);
    assert_true(imports((struct image_request){ .name = "shared", .owner = "bob" }, &err));
}

static void test_a_registry_that_is_not_listed_is_not_asked(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *listed = json_pack("[s]", "127.0.0.1");
    const struct image_request request = { .owner = "ann", .registries = listed };
    struct error err;

    assert_fails(!imports(request, &err), err, "may not use 127.0.0.1:");
    assert_shell("grep -c GET log || true", "0");
    json_array_append_new(listed, json_stringn(lab.reference, strcspn(lab.reference, "/")));
    assert_true(imports(request, &err));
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
