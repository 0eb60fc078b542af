/* Packs, their maps, and what a daemon makes of the store that it finds. */
#include "base/file.h"
#include "base/text.h"
#include "cluster/pack_map.h"
#include "store/objects.h"
#include "store/recover.h"
#include "support.h"

#include <fcntl.h>

enum { OBJECT_BYTES = 64 * 1024 };

struct fixture {
    struct config config;
    struct home *home;
    struct store *store;
};

static void fixture_open(struct fixture *fixture)
{
    struct error err;

    fixture->home = home_lock("home", &err);
    fixture->store = store_open(fixture->home, &fixture->config, &err);
    assert_ok(fixture->store ? recover_store(fixture->store, &err) : -1, err);
}

static void fixture_close(struct fixture *fixture)
{
    store_close(fixture->store);
    home_free(fixture->home);
}

static void reopen_after(struct fixture *fixture, const char *script)
{
    fixture_close(fixture);
    g_free(shell(script));
    fixture_open(fixture);
}

/* An object that zstd cannot shrink, and that differs for each number. */
static GBytes *object_of(guint32 number)
{
    guint32 *words = g_malloc(OBJECT_BYTES);
    uint64_t state = number;

    for (size_t i = 0; i < OBJECT_BYTES / sizeof(*words); i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        words[i] = (guint32)(state >> 32);
    }
    return g_bytes_new_take(words, OBJECT_BYTES);
}

static struct digest digest_of_object(guint32 number)
{
    g_autoptr(GBytes) object = object_of(number);

    return digest_of(g_bytes_get_data(object, NULL), OBJECT_BYTES);
}

static uint64_t put_range(const struct fixture *fixture, guint32 first, guint32 end)
{
    AUTO(object_writer_freep) struct object_writer *writer = object_writer_new(fixture->store);
    uint64_t added = 0;
    struct digest digest;
    struct error err;

    for (guint32 number = first; number < end; number++) {
        g_autoptr(GBytes) object = object_of(number);

        assert_ok(
            object_writer_put(writer, g_bytes_get_data(object, NULL), OBJECT_BYTES, &digest, &err),
            err);
    }
    assert_ok(object_writer_finish(writer, &added, &err), err);
    return added;
}

static bool has(const struct fixture *fixture, guint32 number)
{
    struct error err;
    g_autoptr(GBytes) expected = object_of(number);
    g_autoptr(GBytes) found = objects_get(fixture->store, digest_of_object(number).hex, &err);

    assert_true(found ? g_bytes_equal(found, expected) : err.kind == ERROR_DAMAGED);
    return found;
}

static void test_an_object_shrinks_and_decodes_only_to_its_size(void **state G_GNUC_UNUSED)
{
    static const uint8_t zeros[OBJECT_BYTES];
    g_autoptr(GBytes) frame = pack_encode(zeros, sizeof(zeros));
    g_autoptr(GBytes) noise = object_of(1);
    g_autoptr(GBytes) raw = pack_encode(g_bytes_get_data(noise, NULL), OBJECT_BYTES);

    assert_true(g_bytes_get_size(frame) < 100);
    assert_true(g_bytes_equal(raw, noise));
    for (uint32_t size = OBJECT_BYTES - 1; size <= OBJECT_BYTES + 1; size++) {
        g_autofree uint8_t *out = g_malloc0(size);
        const struct pack_entry entry = { digest_of(out, size), 0,
                                          (uint32_t)g_bytes_get_size(frame), size };

        assert_int_equal(pack_decode(&entry, g_bytes_get_data(frame, NULL), out),
                         size == OBJECT_BYTES);
    }
}

static void check_table(const uint8_t *data, size_t size)
{
    struct error err;
    AUTO(closep) int fd = file_anonymous("pack", data, size, &err);
    g_autoptr(GArray) entries = pack_read_table(fd, &err);

    assert_true(entries || err.kind == ERROR_DAMAGED);
    for (guint i = 0; entries && i < entries->len; i++) {
        const struct pack_entry *entry = &g_array_index(entries, struct pack_entry, i);

        assert_true((size_t)entry->offset + entry->length <= size);
        assert_true(entry->length <= entry->size && entry->size <= OBJECT_MAX_BYTES);
    }
}

static void test_a_hostile_table_names_nothing_outside_its_pack(void **state G_GNUC_UNUSED)
{
    const struct pack_entry entry = { digest_of("text", 4), 0, 4, 4 };
    g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(entry));
    AUTO(writer_clear) struct writer pack = { 0 };

    g_array_append_val(entries, entry);
    put_raw(&pack, "text", 4);
    pack_put_table(&pack, entries);
    fuzz(3000, pack.data, pack.size, check_table);
}

static void test_256_mib_make_four_files_and_are_stored_once(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    assert_int_equal(put_range(&fixture, 0, 4096), 256 * MIB);
    assert_int_equal(put_range(&fixture, 4000, 4096), 0);
    assert_shell("ls home/packs | wc -l", "4");
    assert_true(has(&fixture, 0) && has(&fixture, 4095) && !has(&fixture, 4096));
}

static void test_a_lost_damaged_or_old_index_is_built_again(void **state G_GNUC_UNUSED)
{
    static const char *const mishaps[] = {
        "rm home/index.db",
        "head -c 8192 /dev/urandom >home/index.db",
        "cp old.db home/index.db",
    };
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    put_range(&fixture, 0, 2);
    /* The first copy of object 0 is damaged, and the index of before its repair is kept. */
    reopen_after(&fixture, "cp home/index.db old.db; cd home/packs; printf damage 1<>$(ls)");
    assert_false(has(&fixture, 0));
    assert_int_equal(put_range(&fixture, 0, 3), 2 * OBJECT_BYTES);

    for (size_t i = 0; i < COUNT_OF(mishaps); i++) {
        reopen_after(&fixture, mishaps[i]);
        assert_true(has(&fixture, 0) && has(&fixture, 1) && has(&fixture, 2));
    }
}

static void test_unfinished_files_go_and_unreadable_packs_stay(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };

    fixture_open(&fixture);
    reopen_after(&fixture, "cd home; touch packs/a.new layers/a manifests/a;"
                           "echo junk >packs/$(printf %064d 0)");
    assert_shell("cd home; cat packs/*; find packs layers manifests -type f | wc -l", "junk\n1");
}

static void test_a_newer_format_is_refused(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct error err;

    fixture_open(&fixture);
    /* The last byte of SQLite's user_version. */
    reopen_after(&fixture, "mkdir newer; cp home/index.db newer; printf '\\3' |"
                           "dd of=newer/index.db bs=1 seek=63 conv=notrunc status=none");

    AUTO(closep) int dir = dir_open(AT_FDCWD, "newer", &err);
    assert_fails(!pack_index_open(dir, &err), err, "upgrade ramet");
}

static void write_loose(guint32 number, guint32 contents)
{
    g_autoptr(GBytes) object = object_of(contents);
    g_autofree char *path = g_strconcat("home/objects/", digest_of_object(number).hex, NULL);

    assert_true(g_file_set_contents_full(path, g_bytes_get_data(object, NULL), OBJECT_BYTES,
                                         G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static void test_format_1_is_packed_whatever_the_limits_and_the_damage(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { .config.store_max_bytes = 1 };

    g_free(shell("mkdir -p home/objects; touch home/objects/0123abcd"));
    for (guint32 number = 0; number < 20; number++)
        write_loose(number, number == 7 ? 99 : number);
    fixture_open(&fixture);
    for (guint32 number = 0; number < 20; number++)
        assert_int_equal(has(&fixture, number), number != 7);
    assert_shell("ls home/objects", digest_of_object(7).hex);

    write_loose(7, 7);
    reopen_after(&fixture, "true");
    assert_true(has(&fixture, 7));
    assert_shell("test ! -e home/objects; ls home/packs | wc -l", "2");
}

static struct pack_location location_of(guint32 number, char pack, uint32_t length)
{
    struct pack_location location = { .entry = { digest_of(&number, sizeof(number)), number, length,
                                                 length } };

    memset(location.pack.hex, pack, sizeof(location.pack.hex) - 1);
    return location;
}

static void test_a_map_shares_only_packs_that_it_uses_well(void **state G_GNUC_UNUSED)
{
    const struct {
        struct pack_location location;
        uint32_t pack_bytes;
        bool kept;
    } cases[] = {
        { location_of(0, 'a', 100), 100 + CIPHER_TAG_BYTES, true },
        { location_of(1, 'b', 100), 200, false },
        { location_of(2, 'c', 8 * MIB), 32 * MIB, true },
        { location_of(3, 'd', 7 * MIB), 32 * MIB, false },
    };
    AUTO(pack_map_clear) struct pack_map written = pack_map_new();
    AUTO(pack_map_clear) struct pack_map read = pack_map_new();
    struct error err;

    for (size_t i = 0; i < COUNT_OF(cases); i++)
        pack_map_add(&written, &cases[i].location, cases[i].pack_bytes);

    AUTO_JSON *value = pack_map_to_json(&written);
    assert_ok(pack_map_read(&read, value, NULL, &err), err);
    pack_map_drop_sparse(&read);
    assert_int_equal(g_hash_table_size(read.pack_bytes), 2);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct pack_location *found =
            g_hash_table_lookup(read.locations, cases[i].location.entry.digest.hex);

        assert_int_equal(found != NULL, cases[i].kept);
        assert_true(!found || pack_location_compare(found, &cases[i].location) == 0);
    }

    json_object_set_new(json_array_get(value, 0), "bytes", json_integer(1));
    assert_fails(pack_map_read(&read, value, NULL, &err) < 0, err, "malformed at pack 0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_object_shrinks_and_decodes_only_to_its_size),
        cmocka_unit_test(test_a_hostile_table_names_nothing_outside_its_pack),
        in_folder(test_256_mib_make_four_files_and_are_stored_once),
        in_folder(test_a_lost_damaged_or_old_index_is_built_again),
        in_folder(test_unfinished_files_go_and_unreadable_packs_stay),
        in_folder(test_a_newer_format_is_refused),
        in_folder(test_format_1_is_packed_whatever_the_limits_and_the_damage),
        cmocka_unit_test(test_a_map_shares_only_packs_that_it_uses_well),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
