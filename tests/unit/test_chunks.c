/* Properties of chunking and manifests. */
#include "base/file.h"
#include "base/io.h"
#include "proto/frame.h"
#include "store/chunks.h"
#include "store/manifest.h"
#include "support.h"

#include <fcntl.h>

/* Not a whole number of windows. */
enum { PAGES = 300, PAGE = MEMORY_PAGE_BYTES, SIZE = PAGES * PAGE, WINDOW = 16 * PAGE };

struct fixture {
    struct config config;
    struct home *home;
    struct store *store;
    GRand *rand;
    uint8_t *memory;
};

static void fixture_open(struct fixture *fixture)
{
    struct error err;

    fixture->home = home_lock("home", &err);
    fixture->store = store_open(fixture->home, &fixture->config, &err);
    fixture->rand = g_rand_new_with_seed(6);
    fixture->memory = g_malloc0(SIZE);
}

static void fixture_close(struct fixture *fixture)
{
    store_close(fixture->store);
    home_free(fixture->home);
    g_rand_free(fixture->rand);
    g_free(fixture->memory);
}

static void scribble(struct fixture *fixture, int pages)
{
    for (int i = 0; i < pages; i++) {
        uint8_t *page = fixture->memory + (size_t)g_rand_int_range(fixture->rand, 0, PAGES) * PAGE;

        memset(page, 0, PAGE);
        if (g_rand_int_range(fixture->rand, 0, 3))
            fill_random(fixture->rand, page + g_rand_int_range(fixture->rand, 0, PAGE - 8), 8);
    }
}

static int save(struct fixture *fixture, struct digest *index, uint64_t *added, struct error *err)
{
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, err);
    AUTO(object_writer_freep) struct object_writer *writer = object_writer_new(fixture->store);
    uint64_t expected = 0;
    uint64_t used;

    *added = 0;
    for (size_t at = 0; at < SIZE; at += PAGE)
        expected += digest_all_zero(fixture->memory + at, PAGE) ? 0 : PAGE;
    assert_ok(memory_image_write(image, 0, fixture->memory, SIZE, err), *err);
    if (chunks_store(writer, image, index, &used, NULL, err) < 0 ||
        object_writer_finish(writer, added, err) < 0)
        return -1;
    assert_int_equal(used, expected);
    return 0;
}

static void assert_loads(const struct fixture *fixture, const struct digest *index)
{
    struct error err;
    AUTO(memory_image_unrefp) struct memory_image *image = memory_image_new(SIZE, &err);
    g_autofree uint8_t *found = g_malloc(SIZE);

    assert_ok(chunks_load(fixture->store, index->hex, SIZE, image, &err), err);
    assert_int_equal(io_pread_all(memory_image_fd(image), found, SIZE, 0), SIZE);
    assert_memory_equal(found, fixture->memory, SIZE);
}

static void flip(int dir, const char *name, off_t offset)
{
    AUTO(closep) int fd = openat(dir, name, O_RDWR);
    uint8_t byte = 0;

    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= 1;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
}

static void test_memory_round_trips_and_a_change_costs_only_its_chunks(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct digest index;
    struct error err;
    uint64_t added;

    fixture_open(&fixture);
    for (int round = 0; round < 40; round++) {
        int pages = round % 4 == 1 ? 200 : round % 4;

        scribble(&fixture, pages);
        assert_ok(save(&fixture, &index, &added, &err), err);
        assert_true(added <= (uint64_t)pages * WINDOW + (pages ? PAGE : 0));
        assert_loads(&fixture, &index);
    }
}

static void test_any_flipped_bit_is_caught_and_the_next_save_mends_it(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct digest index;
    struct error err;
    uint64_t added;

    fixture_open(&fixture);
    scribble(&fixture, 200);
    assert_ok(save(&fixture, &index, &added, &err), err);

    g_autoptr(GHashTable) digests = digest_set_new();
    g_autoptr(GBytes) records = objects_get(fixture.store, index.hex, &err);
    assert_ok(chunks_list_index(records, digests, &err), err);
    g_hash_table_add(digests, g_strdup(index.hex));

    g_autoptr(GArray) locations = objects_locate(fixture.store, digests, &err);
    assert_true(locations->len > 10);
    for (guint i = 0; i < locations->len; i++) {
        const struct pack_location *at = &g_array_index(locations, struct pack_location, i);

        /* Some bits of a frame change nothing that it decodes to, and so are no damage. */
        do
            flip(fixture.home->packs, at->pack.hex,
                 at->entry.offset + g_rand_int_range(fixture.rand, 0, (int)at->entry.length));
        while (objects_is_whole(fixture.store, at) && (assert_loads(&fixture, &index), true));
        assert_fails(chunks_load(fixture.store, index.hex, SIZE, NULL, &err) < 0, err,
                     at->entry.digest.hex);
        assert_ok(save(&fixture, &index, &added, &err), err);
        assert_loads(&fixture, &index);
    }
}

static void test_a_hostile_index_is_refused(void **state G_GNUC_UNUSED)
{
    /* The window and mask of the record that follows one for window 1. */
    static const uint32_t cases[][2] = { { 1, 1 },           { 0, 1 },        { 2, 0 },
                                         { 2, 9 << 16 | 1 }, { 18, 1 << 12 }, { UINT32_MAX, 1 } };
    static const uint8_t digest[BLAKE3_OUT_LEN];
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct digest index;
    struct error err;
    uint64_t added = 0;

    fixture_open(&fixture);
    for (size_t i = 0; i <= COUNT_OF(cases); i++) {
        AUTO(writer_clear) struct writer records = { 0 };
        AUTO(object_writer_freep) struct object_writer *writer = object_writer_new(fixture.store);
        bool cut = i == COUNT_OF(cases);

        put_u64(&records, UINT64_C(0x100000001));
        put_raw(&records, digest, sizeof(digest));
        put_u32(&records, cut ? 2 : cases[i][0]);
        put_u32(&records, cut ? 1 : cases[i][1]);
        put_raw(&records, digest, sizeof(digest) - cut);
        assert_ok(object_writer_put(writer, records.data, records.size, &index, &err), err);
        assert_ok(object_writer_finish(writer, &added, &err), err);
        assert_fails(chunks_load(fixture.store, index.hex, SIZE, NULL, &err) < 0, err,
                     "malformed at record 1");
    }
}

static struct manifest *manifest_of(const struct digest *index)
{
    AUTO_JSON *spec =
        json_pack("{s:s, s:s}", "image_digest", index->hex, "kernel_digest", index->hex);
    struct manifest *manifest = manifest_new(spec);

    manifest_set_purpose(manifest, "test");
    manifest->memory.index = manifest->memory.devices = *index;
    manifest->layers[manifest->layer_count++] = *index;
    return manifest;
}

static void
test_a_manifest_is_bound_to_each_byte_its_key_and_its_purpose(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { 0 };
    struct digest index = digest_of("", 0);
    AUTO(manifest_freep) struct manifest *manifest = manifest_of(&index);
    struct digest id;
    struct error err;

    fixture_open(&fixture);
    assert_ok(manifest_put(fixture.store, manifest, false, &id, &err), err);
    g_autofree char *text = manifest_encode(manifest);
    for (size_t at = 0; text[at]; at++) {
        flip(fixture.home->manifests, id.hex, (off_t)at);
        assert_fails(!manifest_get(fixture.store, id.hex, "test", &err), err, "does not match");
        flip(fixture.home->manifests, id.hex, (off_t)at);
    }

    AUTO(manifest_freep) struct manifest *found = manifest_get(fixture.store, id.hex, "test", &err);
    assert_true(manifest_equal(found, manifest));
    assert_fails(!manifest_get(fixture.store, id.hex, "other", &err), err, "another snapshot");
    assert_fails(!manifest_get(fixture.store, "../host-key", NULL, &err), err, "names none");

    /* As when the home joins a cluster, and then as in another home. */
    fixture.store->key[0] ^= 1;
    AUTO(manifest_freep)
    struct manifest *from_before = manifest_get(fixture.store, id.hex, "test", &err);
    assert_non_null(from_before);
    fixture.store->host_key[0] ^= 1;
    assert_fails(!manifest_get(fixture.store, id.hex, "test", &err), err, "does not match");

    manifest->memory.devices = digest_from_text("../host-key");
    assert_fails(manifest_put(fixture.store, manifest, false, &id, &err) < 0, err, "malformed");

    g_autofree char *newer = g_strdup_printf("{\"format\": %d}", MANIFEST_FORMAT + 1);
    assert_fails(!manifest_parse(newer, strlen(newer), &err), err, "upgrade ramet");
}

#define HEX(digit) "\"" digit "123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\""

static void test_every_member_of_format_1_is_written_back_as_it_was(void **state G_GNUC_UNUSED)
{
    /* clang-format off */
    static const char text[] =
        "{\"agent_protocol\":3,"
        "\"build\":{\"id\":\"b\",\"key\":" HEX("0") ",\"made_ms\":7,\"start\":{\"command\":\"c\"}},"
        "\"devices\":" HEX("1") ",\"epoch\":4,\"format\":1,\"host_cpu\":" HEX("2") ","
        "\"layers\":[" HEX("3") "," HEX("4") "],\"memory\":" HEX("5") ",\"memory_used_bytes\":9,"
        "\"profile\":{\"cpus\":1,\"image_digest\":" HEX("6") ",\"kernel_digest\":" HEX("7") "},"
        "\"purpose\":\"snapshot:a\",\"shared\":[{\"pid\":1}],\"source\":\"s\",\"vmm_build\":\"v\"}";
    /* clang-format on */
    struct error err;
    AUTO(manifest_freep) struct manifest *manifest = manifest_parse(text, strlen(text), &err);

    assert_non_null(manifest);
    g_autofree char *written = manifest_encode(manifest);
    assert_string_equal(written, text);
}

static void test_the_store_keeps_to_its_size(void **state G_GNUC_UNUSED)
{
    AUTO(fixture_close) struct fixture fixture = { .config.store_max_bytes = SIZE / 4 };
    struct digest index;
    struct error err;
    uint64_t added;

    fixture_open(&fixture);
    fill_random(fixture.rand, fixture.memory, SIZE);
    assert_fails(save(&fixture, &index, &added, &err) < 0, err, "max_size = 300K");
    assert_true(store_measure(fixture.home->packs, NULL) <= SIZE / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_memory_round_trips_and_a_change_costs_only_its_chunks),
        in_folder(test_any_flipped_bit_is_caught_and_the_next_save_mends_it),
        in_folder(test_a_hostile_index_is_refused),
        in_folder(test_a_manifest_is_bound_to_each_byte_its_key_and_its_purpose),
        cmocka_unit_test(test_every_member_of_format_1_is_written_back_as_it_was),
        in_folder(test_the_store_keeps_to_its_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
