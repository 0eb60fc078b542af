/* Collection frees all garbage and nothing else, whatever other threads are doing. */
#include "artifacts/gc.h"
#include "artifacts/snapshots.h"
#include "base/file.h"
#include "base/parallel.h"
#include "store/chunks.h"
#include "store/collect.h"
#include "store/disks.h"
#include "support.h"

#include <fcntl.h>

enum { WINDOW = MEMORY_WINDOW_BYTES, WINDOWS = 8, SIZE = WINDOWS * WINDOW, SLACK = 32 * 1024 };

struct fixture {
    struct config config;
    struct home *home;
    struct artifacts *artifacts;
    struct store *store;
};

static void fixture_open(struct fixture *fixture)
{
    struct error err;

    fixture->home = home_lock("home", &err);
    fixture->artifacts = artifacts_open(fixture->home, &fixture->config, &err);
    assert_ok(fixture->artifacts ? 0 : -1, err);
    fixture->store = fixture->artifacts->store;
}

static void fixture_close(struct fixture *fixture)
{
    gc_stop(fixture->artifacts);
    artifacts_close(fixture->artifacts);
    home_free(fixture->home);
}

static void reopen_after(struct fixture *fixture, const char *script)
{
    fixture_close(fixture);
    g_free(shell(script));
    fixture_open(fixture);
}

/* Stores memory whose windows are numbered from `first`, and a layer that is that number's own. */
static struct manifest *write_parts(struct store *store, guint32 first, struct error *err)
{
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, err);
    AUTO(object_writer_freep) struct object_writer *writer = object_writer_new(store);
    AUTO(closep) int layer = file_anonymous("layer", &first, sizeof(first), err);
    struct digest none = digest_of("", 0);
    AUTO_JSON *spec = json_pack("{s:s, s:s}", "image_digest", none.hex, "kernel_digest", none.hex);
    AUTO(manifest_freep) struct manifest *manifest = manifest_new(spec);
    struct manifest_memory *memory = &manifest->memory;
    g_autofree uint8_t *window = g_malloc(WINDOW);
    uint64_t added = 0;

    for (guint32 i = 0; i < WINDOWS; i++) {
        g_autoptr(GRand) rand = g_rand_new_with_seed(first + i);

        fill_random(rand, window, WINDOW);
        memory_image_write(image, (uint64_t)i * WINDOW, window, WINDOW, err);
    }
    manifest->layer_count = 1;
    if (disks_put_layer(store, layer, false, &manifest->layers[0], &added, err) < 0 ||
        chunks_store(writer, image, &memory->index, &memory->used_bytes, NULL, err) < 0 ||
        object_writer_put(writer, "devices", strlen("devices"), &memory->devices, err) < 0 ||
        object_writer_finish(writer, &added, err) < 0)
        return NULL;
    return TAKE(manifest);
}

static int commit(const struct fixture *fixture, struct manifest *manifest, const char *name,
                  struct error *err)
{
    const struct snapshot_request request = { .name = name, .replace = true };
    AUTO_JSON *description =
        manifest ? snapshots_commit(fixture->artifacts, manifest, &request, 0, err) : NULL;

    return description ? 0 : -1;
}

static int try_save(const struct fixture *fixture, const char *name, guint32 first,
                    struct error *err)
{
    STORE_SCOPE(fixture->store);
    AUTO(manifest_freep) struct manifest *manifest = write_parts(fixture->store, first, err);

    return commit(fixture, manifest, name, err);
}

static void save(const struct fixture *fixture, const char *name, guint32 first)
{
    struct error err;

    assert_ok(try_save(fixture, name, first, &err), err);
}

static void drop(const struct fixture *fixture, const char *name)
{
    struct error err;

    assert_ok(snapshots_remove(fixture->artifacts, name, &err), err);
}

static struct manifest *find(const struct fixture *fixture, const char *name, struct error *err)
{
    AUTO_JSON *row = snapshots_find(fixture->artifacts, name, err);
    g_autofree char *purpose = snapshots_purpose(name);

    return row ? manifest_get(fixture->store, json_get_text(row, "manifest"), purpose, err) : NULL;
}

static int check_parts(struct store *store, const struct manifest *manifest, struct error *err)
{
    g_autoptr(GBytes) devices =
        manifest ? objects_get(store, manifest->memory.devices.hex, err) : NULL;
    AUTO(closep)
    int layer = devices ? disks_open(store, DISK_LAYER, manifest->layers[0].hex, true, err) : -1;

    return layer < 0 ? -1 : chunks_load(store, manifest->memory.index.hex, SIZE, NULL, err);
}

static int check(const struct fixture *fixture, const char *name, struct error *err)
{
    STORE_SCOPE(fixture->store);
    AUTO(manifest_freep) struct manifest *manifest = find(fixture, name, err);

    return check_parts(fixture->store, manifest, err);
}

static uint64_t collect(const struct fixture *fixture, bool dry_run)
{
    uint64_t freed = 0;
    struct error err;

    assert_ok(gc_collect(fixture->artifacts, dry_run, false, &freed, &err), err);
    return freed;
}

static void assert_empty(void)
{
    assert_shell("cd home; find packs layers links manifests -mindepth 1", "");
}

static void test_what_only_a_removed_snapshot_had_is_freed(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct error err;

    fixture_open(&fixture);
    save(&fixture, "a", 0);
    save(&fixture, "b", 3);
    assert_int_equal(collect(&fixture, false), 0);

    uint64_t before = store_measure(fixture.home->packs, NULL);
    drop(&fixture, "a");
    assert_in_range(collect(&fixture, true), 3 * WINDOW, 3 * WINDOW + SLACK);
    assert_int_equal(store_measure(fixture.home->packs, NULL), before);
    assert_in_range(collect(&fixture, false), 3 * WINDOW - SLACK, 3 * WINDOW + SLACK);
    assert_in_range(store_measure(fixture.home->packs, NULL), SIZE, SIZE + SLACK);
    assert_ok(check(&fixture, "b", &err), err);

    /* The first pack's table still lists the freed chunks. */
    reopen_after(&fixture, "rm home/index.db");
    save(&fixture, "a", 0);
    collect(&fixture, false);
    assert_ok(check(&fixture, "a", &err), err);
    assert_ok(check(&fixture, "b", &err), err);

    drop(&fixture, "a");
    drop(&fixture, "b");
    collect(&fixture, false);
    assert_empty();
}

static void test_a_collection_reads_nothing_that_an_earlier_one_counted(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    uint64_t freed = 0;
    struct error err;

    fixture_open(&fixture);
    save(&fixture, "kept", 0);
    collect(&fixture, false);
    g_free(shell("cd home; mkdir ../manifests ../packs; mv manifests/* ../manifests;"
                 "mv packs/* ../packs"));
    save(&fixture, "other", 100);
    drop(&fixture, "other");
    assert_true(collect(&fixture, false) >= SIZE);

    /* The control: without the counts, the unreadable snapshot could refer to anything. */
    reopen_after(&fixture, "mv home/index.db counted.db");
    assert_fails(gc_collect(fixture.artifacts, false, false, &freed, &err) < 0, err,
                 "until snapshot 'kept' is mended");

    reopen_after(&fixture, "mv counted.db home/index.db; cp -r manifests packs home");
    assert_ok(check(&fixture, "kept", &err), err);
}

/* Each test of a pin runs twice. The second time is the control, without a scope. */
static struct store *scope_if(bool pinned, struct store *store)
{
    return pinned ? store_scope_enter(store) : NULL;
}

static void test_a_pin_keeps_what_a_thread_writes_or_shares(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct error err;

    fixture_open(&fixture);
    for (int pinned = 1; pinned >= 0; pinned--) {
        save(&fixture, "garbage", 0);
        drop(&fixture, "garbage");

        G_GNUC_UNUSED AUTO(store_scope_leavep) struct store *scope =
            scope_if(pinned, fixture.store);
        AUTO(manifest_freep) struct manifest *manifest = write_parts(fixture.store, 4, &err);
        assert_true(collect(&fixture, false) >= 3 * (uint64_t)WINDOW);
        assert_int_equal(check_parts(fixture.store, manifest, &err), pinned ? 0 : -1);
    }
}

static void test_a_pin_keeps_what_a_thread_reads_until_it_ends(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct error err;

    fixture_open(&fixture);
    for (int pinned = 1; pinned >= 0; pinned--) {
        save(&fixture, "a", 0);

        AUTO(store_scope_leavep) struct store *scope = scope_if(pinned, fixture.store);
        AUTO(manifest_freep) struct manifest *manifest = find(&fixture, "a", &err);
        drop(&fixture, "a");
        collect(&fixture, false);
        assert_int_equal(check_parts(fixture.store, manifest, &err), pinned ? 0 : -1);

        assert_false(fixture.store->has_garbage);
        g_clear_pointer(&scope, store_scope_leave);
        assert_int_equal(fixture.store->has_garbage, pinned);
    }
}

static void test_a_snapshot_made_after_the_roots_were_read_is_spared(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct error err;

    fixture_open(&fixture);
    for (int during = 1; during >= 0; during--) {
        AUTO(collection_clear)
        struct collection collection = collection_begin(fixture.store, false);

        if (during)
            save(&fixture, "a", 0);
        assert_ok(collection_sweep(&collection, &err), err);
        assert_int_equal(check(&fixture, "a", &err), during ? 0 : -1);
    }
}

static void test_a_condemned_object_is_written_again(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    int64_t cursor = 0;
    struct error err;

    fixture_open(&fixture);
    manifest_free(write_parts(fixture.store, 0, &err));

    g_autoptr(GArray) unused = pack_index_list_unused(fixture.store->index, &cursor, &err);
    struct pin_watch *watch = pin_watch_begin(fixture.store->pins);
    assert_int_equal(unused->len, WINDOWS + 2);
    for (guint i = 0; i < unused->len; i++)
        assert_true(pin_watch_condemn(
            watch, g_array_index(unused, struct pack_location, i).entry.digest.hex));
    save(&fixture, "a", 0);
    assert_ok(pack_index_remove_objects(fixture.store->index, unused, &err), err);
    pin_watch_end(watch);

    collect(&fixture, false);
    assert_ok(check(&fixture, "a", &err), err);
    assert_shell("ls home/packs | wc -l", "1");
}

static void test_a_layer_stays_while_any_folder_links_to_it(void **state G_GNUC_UNUSED)
{
    /* A fork's copy, a link of format 1, and one that a daemon has already counted. */
    static const char *const moves[] = {
        "cd home/sandboxes; mkdir b; ln -P a/disk.0 b; rm -r a",
        "cd home/sandboxes; mkdir c; cp -P b/disk.0 c; rm -r b ../links",
        "true",
    };
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct error err;

    fixture_open(&fixture);

    AUTO(manifest_freep) struct manifest *manifest = write_parts(fixture.store, 1, &err);
    AUTO(closep) int dir = dir_ensure(fixture.home->sandboxes, "a", &err);
    assert_ok(disks_link(dir, "disk.0", manifest->layers[0].hex, &err), err);
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        if (i == 0)
            g_free(shell(moves[i]));
        else
            reopen_after(&fixture, moves[i]);
        collect(&fixture, false);
        assert_shell("cat home/sandboxes/*/disk.0 | wc -c", "4");
    }

    g_free(shell("rm -r home/sandboxes/c"));
    store_note_vm_ended(fixture.store);
    assert_true(fixture.store->has_garbage);
    collect(&fixture, false);
    assert_empty();
}

static void test_a_write_at_the_limit_gets_the_garbage_freed(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { .config.store_max_bytes = SIZE * 3 / 2 };
    struct error err;

    fixture_open(&fixture);
    save(&fixture, "a", 0);
    drop(&fixture, "a");
    assert_fails(try_save(&fixture, "b", 100, &err) < 0, err, "max_size"); /* the control */

    gc_start(fixture.artifacts);
    save(&fixture, "b", 100);
    assert_fails(try_save(&fixture, "c", 200, &err) < 0, err, "max_size");
    assert_ok(check(&fixture, "b", &err), err);
}

enum { CLIENTS = 4 };

struct race {
    struct fixture *fixture;
    atomic_int finished;
    struct error failures[CLIENTS + 1];
};

/* Each client replaces its snapshot with data that others keep dropping, and reads another's. */
static void run_client(int client, void *data)
{
    struct race *race = data;
    const char own[] = { (char)('a' + client), '\0' };
    const char other[] = { (char)('a' + (client + 1) % CLIENTS), '\0' };
    struct error err;
    int result = 0;

    for (uint64_t freed = 0; client == CLIENTS && race->finished < CLIENTS && result == 0;)
        result = gc_collect(race->fixture->artifacts, false, false, &freed, &err);
    for (long round = fuzz_rounds(40); client < CLIENTS && round > 0 && result == 0; round--)
        if (try_save(race->fixture, own, (guint32)g_random_int_range(0, 80), &err) < 0 ||
            check(race->fixture, own, &err) < 0 || check(race->fixture, other, &err) < 0)
            result = -1;
    if (result < 0)
        race->failures[client] = err;
    race->finished++;
}

static void test_clients_and_collections_race(void **state G_GNUC_UNUSED)
{
    static const char *const names[CLIENTS] = { "a", "b", "c", "d" };
    AUTO(fixture_close)
    struct fixture fixture = { .config.store_max_bytes = (int64_t)SIZE * 3 * CLIENTS };
    struct race race = { .fixture = &fixture };

    fixture_open(&fixture);
    gc_start(fixture.artifacts);
    for (int i = 0; i < CLIENTS; i++)
        save(&fixture, names[i], 0);
    parallel_for(CLIENTS + 1, CLIENTS + 1, run_client, &race);
    for (int i = 0; i <= CLIENTS; i++)
        assert_string_equal(race.failures[i].message, "");
    for (int i = 0; i < CLIENTS; i++)
        drop(&fixture, names[i]);
    collect(&fixture, false);
    assert_empty();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_what_only_a_removed_snapshot_had_is_freed),
        in_folder(test_a_collection_reads_nothing_that_an_earlier_one_counted),
        in_folder(test_a_pin_keeps_what_a_thread_writes_or_shares),
        in_folder(test_a_pin_keeps_what_a_thread_reads_until_it_ends),
        in_folder(test_a_snapshot_made_after_the_roots_were_read_is_spared),
        in_folder(test_a_condemned_object_is_written_again),
        in_folder(test_a_layer_stays_while_any_folder_links_to_it),
        in_folder(test_a_write_at_the_limit_gets_the_garbage_freed),
        in_folder(test_clients_and_collections_race),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
