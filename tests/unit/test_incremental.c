/* Storing reads what has changed and nothing else, and still shares only what is whole. */
#include "artifacts/gc.h"
#include "base/file.h"
#include "base/io.h"
#include "store/chunks.h"
#include "store/disks.h"
#include "support.h"

#include <fcntl.h>

enum {
    WINDOW = MEMORY_WINDOW_BYTES,
    WINDOWS = 64,
    SIZE = WINDOWS * WINDOW,
    SLACK = 2 * WINDOW, /* for the pack index */
    TICK_US = 25 * 1000,
};

struct fixture {
    struct config config;
    struct home *home;
    struct artifacts *artifacts;
    struct store *store;
    GRand *rand;
    uint8_t *data;
    uint64_t added; /* these two are of the last save */
    uint64_t read;
};

static void open_store(struct fixture *fixture)
{
    struct error err;

    fixture->artifacts = artifacts_open(fixture->home, &fixture->config, &err);
    assert_ok(fixture->artifacts ? 0 : -1, err);
    fixture->store = fixture->artifacts->store;
}

static void fixture_open(struct fixture *fixture)
{
    fixture->home = home_lock("home", &(struct error){ 0 });
    open_store(fixture);
    fixture->rand = g_rand_new_with_seed(20);
    fixture->data = g_malloc(SIZE);
    fill_random(fixture->rand, fixture->data, SIZE);
}

static void fixture_close(struct fixture *fixture)
{
    artifacts_close(fixture->artifacts);
    home_free(fixture->home);
    g_rand_free(fixture->rand);
    g_free(fixture->data);
}

/* Lets the clock that stamps files move on. */
static void tick(void)
{
    g_usleep(TICK_US);
}

static void restart(struct fixture *fixture)
{
    artifacts_close(fixture->artifacts);
    tick();
    open_store(fixture);
}

/* By all threads of this process, from files of any kind. */
static uint64_t bytes_read(void)
{
    char text[512];

    io_read_text(AT_FDCWD, "/proc/self/io", text, sizeof(text));
    assert_true(g_str_has_prefix(text, "rchar: "));
    return strtoull(text + strlen("rchar: "), NULL, 10);
}

static void collect(const struct fixture *fixture)
{
    uint64_t freed = 0;
    struct error err;

    assert_ok(gc_collect(fixture->artifacts, false, false, &freed, &err), err);
}

static struct memory_image *new_image(const struct fixture *fixture)
{
    struct error err;
    struct memory_image *image = memory_image_new(SIZE, &err);

    assert_ok(memory_image_write(image, 0, fixture->data, SIZE, &err), err);
    assert_ok(memory_image_seal(image, &err), err);
    return image;
}

/* Returns the offset of the page that it has changed. */
static size_t change_page(struct fixture *fixture, size_t window)
{
    size_t at = window * WINDOW + MEMORY_PAGE_BYTES;

    fill_random(fixture->rand, fixture->data + at, MEMORY_PAGE_BYTES);
    return at;
}

static struct memory_image *changed_image(struct fixture *fixture, const struct memory_image *base,
                                          size_t window, enum memory_sharing sharing)
{
    struct error err;
    struct memory_image *image = memory_image_new(SIZE, &err);
    size_t at = change_page(fixture, window);

    assert_ok(memory_image_write(image, at, fixture->data + at, MEMORY_PAGE_BYTES, &err), err);
    assert_ok(memory_image_inherit(image, base, sharing, &err), err);
    assert_ok(memory_image_seal(image, &err), err);
    return image;
}

static struct digest save(struct fixture *fixture, const struct memory_image *image)
{
    STORE_SCOPE(fixture->store);
    AUTO(object_writer_freep) struct object_writer *writer = object_writer_new(fixture->store);
    uint64_t before = bytes_read();
    struct digest index;
    struct error err;
    uint64_t used = 0;

    fixture->added = 0;
    assert_ok(chunks_store(writer, image, &index, &used, NULL, &err), err);
    assert_ok(object_writer_finish(writer, &fixture->added, &err), err);
    fixture->read = bytes_read() - before;
    assert_int_equal(used, SIZE);
    return index;
}

/* Returns the loaded image, which must equal the fixture's data. */
static struct memory_image *load(const struct fixture *fixture, struct digest index)
{
    struct error err;
    struct memory_image *image = memory_image_new(SIZE, &err);
    g_autofree uint8_t *found = g_malloc(SIZE);

    assert_ok(chunks_load(fixture->store, index.hex, SIZE, image, &err), err);
    assert_ok(memory_image_seal(image, &err), err);
    assert_int_equal(io_pread_all(memory_image_fd(image), found, SIZE, 0), SIZE);
    assert_memory_equal(found, fixture->data, SIZE);
    return image;
}

static void assert_loads(const struct fixture *fixture, struct digest index)
{
    memory_image_unref(load(fixture, index));
}

static void test_a_later_save_reads_only_the_changed_windows(void **state G_GNUC_UNUSED)
{
    static const enum memory_sharing kinds[] = { MEMORY_SEGMENTED, MEMORY_FLAT,
                                                 MEMORY_REPLACES_BASE };
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    AUTO(memory_image_unrefp) struct memory_image *image = new_image(&fixture);
    save(&fixture, image);
    for (size_t round = 0; round < 12; round++) {
        AUTO(memory_image_unrefp) struct memory_image *base = image;

        image = changed_image(&fixture, base, round % 5, kinds[round < 9 ? 0 : round % 3]);
        assert_loads(&fixture, save(&fixture, image));
        assert_in_range(fixture.read, WINDOW, WINDOW + SLACK);
    }

    /* The control: equal memory in an image that has no past is read in full. */
    AUTO(memory_image_unrefp) struct memory_image *unknown = new_image(&fixture);
    save(&fixture, unknown);
    assert_in_range(fixture.read, SIZE, SIZE + SLACK);
    assert_int_equal(fixture.added, 0);
}

static int read_data(void *data, uint64_t offset, void *pages, size_t size,
                     struct error *err G_GNUC_UNUSED)
{
    memcpy(pages, (uint8_t *)data + offset, size);
    return 0;
}

static void keep_data(void *data G_GNUC_UNUSED)
{
}

static void test_a_pause_after_a_load_reads_only_the_changed_windows(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    AUTO(memory_image_unrefp) struct memory_image *first = new_image(&fixture);
    struct digest index = save(&fixture, first);
    restart(&fixture);

    AUTO(memory_image_unrefp) struct memory_image *loaded = load(&fixture, index);
    AUTO(memory_image_unrefp)
    struct memory_image *overlay =
        memory_image_overlay(loaded, (struct memory_source){ read_data, keep_data, fixture.data });
    for (int attempt = 0; attempt < 2; attempt++) {
        memory_image_cover(overlay, change_page(&fixture, 7), MEMORY_PAGE_BYTES);
        assert_loads(&fixture, save(&fixture, overlay));
        assert_in_range(fixture.read, WINDOW, WINDOW + SLACK);
    }
    assert_string_equal(save(&fixture, loaded).hex, index.hex);
}

static void test_a_remembered_window_is_stored_again_after_a_collection(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    AUTO(memory_image_unrefp) struct memory_image *image = new_image(&fixture);
    save(&fixture, image);
    collect(&fixture);
    assert_loads(&fixture, save(&fixture, image));
    assert_true(fixture.added >= SIZE);

    /* A save pins what it shares, and the holes that a collection punches beside it cost no read.
     */
    AUTO(memory_image_unrefp)
    struct memory_image *next = changed_image(&fixture, image, 3, MEMORY_SEGMENTED);
    STORE_SCOPE(fixture.store);
    save(&fixture, next);
    tick();

    uint64_t before = store_measure(fixture.home->packs, NULL);
    collect(&fixture);
    assert_in_range(before - store_measure(fixture.home->packs, NULL), WINDOW / 2, 2 * WINDOW);
    assert_loads(&fixture, save(&fixture, next));
    assert_in_range(fixture.read, 0, SLACK);
    assert_int_equal(fixture.added, 0);
}

static void test_a_remembered_window_is_not_shared_once_it_is_damaged(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    AUTO(memory_image_unrefp) struct memory_image *image = new_image(&fixture);
    save(&fixture, image);
    tick();
    g_free(shell("printf damage | dd of=$(echo home/packs/*) conv=notrunc status=none"));
    assert_loads(&fixture, save(&fixture, image));
    assert_int_equal(fixture.added, WINDOW);

    g_free(shell("rm home/packs/*"));
    assert_loads(&fixture, save(&fixture, image));
    assert_true(fixture.added >= SIZE);
}

static void test_reads_beside_a_trim_lose_nothing_that_is_known(void **state G_GNUC_UNUSED)
{
    struct checked_objects *checked = checked_objects_new(CHECKED_OBJECTS_MAX_AGE_MS);
    const struct pack_entry first = { .digest = digest_of("1", 1), .offset = 0 };
    const struct pack_entry second = { .digest = digest_of("2", 1), .offset = 1 };
    struct file_identity at[4];

    for (size_t i = 0; i < COUNT_OF(at); i++)
        at[i] = (struct file_identity){ .inode = 1, .changed_ns = (int64_t)i };
    checked_objects_add(checked, "pack", &at[0], &first);
    checked_objects_begin_trim(checked, "pack", &at[0]);
    checked_objects_add(checked, "pack", &at[1], &second);
    checked_objects_end_trim(checked, "pack", &at[2]);
    checked_objects_add(checked, "pack", &at[1], &second);
    assert_true(checked_objects_has(checked, "pack", &at[2], &first));

    /* The control: a trim does not hide a change that came before it. */
    checked_objects_begin_trim(checked, "pack", &at[3]);
    checked_objects_end_trim(checked, "pack", &at[3]);
    assert_false(checked_objects_has(checked, "pack", &at[3], &first));
    checked_objects_free(checked);
}

static void write_layer(const struct fixture *fixture)
{
    AUTO(closep) int fd = open("layer", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    assert_int_equal(io_pwrite_all(fd, fixture->data, SIZE, 0), 0);
    tick();
}

/* Counts the check that follows each put, too. */
static struct digest put_layer(struct fixture *fixture, bool is_final)
{
    struct error err;
    AUTO(closep) int source = file_open(AT_FDCWD, "layer", &err);
    uint64_t before = bytes_read();
    struct digest digest;

    fixture->added = 0;
    assert_ok(disks_put_layer(fixture->store, source, is_final, &digest, &fixture->added, &err),
              err);
    AUTO(closep) int stored = disks_open(fixture->store, DISK_LAYER, digest.hex, false, &err);
    assert_ok(stored, err);
    fixture->read = bytes_read() - before;

    g_autofree char *compare = g_strconcat("cmp layer home/layers/", digest.hex, NULL);
    g_free(shell(compare));
    return digest;
}

static void test_a_final_layer_is_read_once(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    write_layer(&fixture);
    put_layer(&fixture, false);
    assert_in_range(fixture.read, SIZE, SIZE + SLACK);
    assert_int_equal(fixture.added, SIZE);

    /* The control: a layer that a VM may still write is read again. */
    put_layer(&fixture, true);
    assert_in_range(fixture.read, SIZE, SIZE + SLACK);
    assert_int_equal(fixture.added, 0);
    assert_shell("ls home/layers | wc -l", "1");

    g_free(shell("ln layer of-a-child"));
    put_layer(&fixture, true);
    assert_in_range(fixture.read, 0, SLACK);
}

static void test_a_remembered_layer_is_stored_again_if_need_be(void **state G_GNUC_UNUSED)
{
    static const char *const harms[] = {
        "cd home/layers; chmod u+w *; printf damage | dd of=$(ls) conv=notrunc status=none",
        "printf change | dd of=layer conv=notrunc status=none",
        /* Most filesystems give the new file the old one's inode number. */
        "touch -r layer time; rm layer; head -c 4M /dev/urandom >layer; touch -r time layer",
    };
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    write_layer(&fixture);
    put_layer(&fixture, true);
    collect(&fixture);
    put_layer(&fixture, true);
    assert_int_equal(fixture.added, SIZE);

    for (size_t i = 0; i < COUNT_OF(harms); i++) {
        tick();
        g_free(shell(harms[i]));
        tick();
        put_layer(&fixture, true);
        assert_int_equal(fixture.added, SIZE);
    }
}

static void test_a_full_store_still_shares_a_layer_that_it_has(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { .config.store_max_bytes = SIZE + SIZE / 2 };

    fixture_open(&fixture);
    memset(fixture.data + 100, 0, WINDOW + WINDOW / 2);
    write_layer(&fixture);
    put_layer(&fixture, false);
    put_layer(&fixture, false);
    assert_int_equal(fixture.added, 0);
    assert_shell("ls home/layers | wc -l", "1");
}

static void test_a_check_counts_only_until_its_age_limit(void **state G_GNUC_UNUSED)
{
    const struct file_identity identity = file_identity_at(AT_FDCWD, "/bin/sh");
    const struct pack_entry entry = { .offset = 1 };

    for (int expired = 0; expired <= 1; expired++) {
        struct checked_objects *checked =
            checked_objects_new(expired ? 1 : CHECKED_OBJECTS_MAX_AGE_MS);

        checked_objects_add(checked, "pack", &identity, &entry);
        tick();
        assert_int_equal(checked_objects_has(checked, "pack", &identity, &entry), !expired);
        checked_objects_free(checked);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_a_later_save_reads_only_the_changed_windows),
        in_folder(test_a_pause_after_a_load_reads_only_the_changed_windows),
        in_folder(test_a_remembered_window_is_stored_again_after_a_collection),
        in_folder(test_a_remembered_window_is_not_shared_once_it_is_damaged),
        cmocka_unit_test(test_reads_beside_a_trim_lose_nothing_that_is_known),
        cmocka_unit_test(test_a_check_counts_only_until_its_age_limit),
        in_folder(test_a_final_layer_is_read_once),
        in_folder(test_a_remembered_layer_is_stored_again_if_need_be),
        in_folder(test_a_full_store_still_shares_a_layer_that_it_has),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
