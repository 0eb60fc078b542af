#include "proto/connect.h"
#include "proto/frame.h"
#include "support.h"

/* Counts the whole frames in `stream`, as a receiver that gets it `step` bytes at a time. */
static int count_frames(const struct writer *stream, size_t step, uint32_t *last_id)
{
    struct frame frame;
    struct error err;
    size_t used = 0;
    int count = 0;

    for (size_t have = 0; have < stream->size;) {
        ssize_t size;

        have = MIN(have + step, stream->size);
        while ((size = frame_parse(stream->data + used, have - used, &frame, &err)) > 0) {
            used += (size_t)size;
            count += frame.type != 0;
            *last_id = frame.type ? frame.id : *last_id;
        }
        assert_ok(size, err);
    }
    assert_int_equal(used, stream->size);
    return count;
}

static void test_frames_survive_any_split(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    AUTO(writer_clear) struct writer stream = { 0 };
    uint8_t payload[500];
    uint32_t last_id = 0;

    for (uint32_t id = 1; id <= 50; id++) {
        fill_random(rand, payload, sizeof(payload));
        put_frame(&stream, 7, id, payload, (size_t)g_rand_int_range(rand, 0, sizeof(payload)));
    }
    for (size_t step = 1; step < 700; step += 13) {
        assert_int_equal(count_frames(&stream, step, &last_id), 50);
        assert_int_equal(last_id, 50);
    }
}

static void test_padding_discards_a_frame_cut_at_any_byte(void **state G_GNUC_UNUSED)
{
    AUTO(writer_clear) struct writer whole = { 0 };
    uint8_t payload[300];

    memset(payload, FRAME_TRAILER, sizeof(payload));
    put_frame(&whole, 7, 1, payload, sizeof(payload));
    for (size_t cut = 0; cut <= whole.size; cut++) {
        AUTO(writer_clear) struct writer stream = { 0 };
        uint32_t last_id = 0;

        put_raw(&stream, whole.data, cut);
        memset(writer_extend(&stream, FRAME_MAX_BYTES), 0, FRAME_MAX_BYTES);
        put_frame(&stream, 1, 2, "hello", 5);
        assert_int_equal(count_frames(&stream, 65536, &last_id), cut == whole.size ? 2 : 1);
        assert_int_equal(last_id, 2);
    }
}

static void test_an_oversized_frame_is_refused_from_its_header(void **state G_GNUC_UNUSED)
{
    static const uint8_t header[] = { 1, 0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff };
    static const uint8_t envelope[] = { 0, 0xff, 0xff, 0xff, 0xff };
    json_t *message = NULL;
    struct frame frame;
    struct error err;
    uint8_t flag;

    assert_fails(frame_parse(header, sizeof(header), &frame, &err) < 0, err, "over the limit");
    assert_fails(connect_parse(envelope, sizeof(envelope), &flag, &message, &err) < 0, err,
                 "over the limit");
}

static void test_fields_round_trip_and_every_truncation_is_noticed(void **state G_GNUC_UNUSED)
{
    static const char *const words[] = { "one", "", "three", NULL };
    AUTO(writer_clear) struct writer fields = { 0 };

    put_u64(&fields, UINT64_C(0x0102030405060708));
    put_texts(&fields, words);
    put_bytes(&fields, "a\0b", 3);
    for (size_t size = 1; size <= fields.size; size++) {
        g_autofree uint8_t *copy = g_memdup2(fields.data, size);
        struct reader reader = { .data = copy, .size = size };
        uint64_t number = get_u64(&reader);
        AUTO(freep) const char **texts = get_texts(&reader);
        size_t length;
        const uint8_t *bytes = get_bytes(&reader, &length);

        assert_int_equal(reader.bad, size < fields.size);
        if (reader.bad)
            continue;
        assert_int_equal(number, UINT64_C(0x0102030405060708));
        assert_true(g_strv_equal(texts, words));
        assert_int_equal(length, 3);
        assert_memory_equal(bytes, "a\0b", 3);
    }
}

static void test_a_text_must_end_at_its_only_nul(void **state G_GNUC_UNUSED)
{
    struct reader unended = { .data = (const uint8_t *)"\0\0\0\2ab", .size = 6 };
    struct reader split = { .data = (const uint8_t *)"\0\0\0\3\0b\0", .size = 7 };

    assert_string_equal(get_text(&unended), "");
    assert_string_equal(get_text(&split), "");
    assert_true(unended.bad && split.bad);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_frames_survive_any_split),
        cmocka_unit_test(test_padding_discards_a_frame_cut_at_any_byte),
        cmocka_unit_test(test_an_oversized_frame_is_refused_from_its_header),
        cmocka_unit_test(test_fields_round_trip_and_every_truncation_is_noticed),
        cmocka_unit_test(test_a_text_must_end_at_its_only_nul),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
