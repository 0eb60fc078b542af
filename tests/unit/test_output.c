#include "guest/agent/output.h"
#include "support.h"

#include <fcntl.h>

static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)(offset % 251);
}

/* Checks one read, and returns the offset after it. */
static uint64_t read_at(const struct output *output, uint64_t offset, uint64_t *lost)
{
    AUTO(writer_clear) struct writer reply = { 0 };
    uint64_t next = output_put(output, offset, PROTOCOL_CHUNK_BYTES, &reply);
    struct reader fields = { .data = reply.data, .size = reply.size };
    uint64_t start = get_u64(&fields);
    size_t size;
    const uint8_t *data = get_bytes(&fields, &size);

    for (size_t i = 0; i < size; i++)
        if (data[i] != byte_at(start + i))
            fail_msg("the byte at %lu is wrong", start + i);
    *lost += start - offset;
    return next;
}

/* Runs a fast writer and a slow reader. Returns how many bytes the reader was told it had lost. */
static uint64_t run_stream(bool has_readers)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(4);
    struct output output = { 0 };
    uint64_t written = 0;
    uint64_t offset = 0;
    uint64_t lost = 0;
    uint8_t block[50000];
    int ends[2];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    output.fd = ends[0];
    for (int step = 0; step < 1500; step++) {
        size_t size = (size_t)g_rand_int_range(rand, 1, sizeof(block));

        for (size_t i = 0; i < size; i++)
            block[i] = byte_at(written + i);
        ssize_t count = write(ends[1], block, size);
        written += (uint64_t)MAX(count, 0);
        output_fill(&output, has_readers);
        assert_true(output.total - output.oldest <= OUTPUT_LOG_BYTES);
        if (g_rand_int_range(rand, 0, 20) > 0)
            continue;

        output.taken = offset;
        offset = read_at(&output, offset, &lost);
    }
    assert_true(offset > 3UL * OUTPUT_LOG_BYTES);
    output_drop_log(&output);
    close(ends[0]);
    close(ends[1]);
    return lost;
}

static void test_only_an_unregistered_reader_loses_output_and_is_told(void **state G_GNUC_UNUSED)
{
    assert_int_equal(run_stream(true), 0);
    assert_true(run_stream(false) > 0);
}

/*
 * One registered reader stalls at an odd offset while another reads `size` bytes. Returns how many
 * bytes the stalled reader lost.
 */
static uint64_t overtake(uint64_t size)
{
    struct output outputs[STREAM_COUNT] = { { 0 }, { .fd = -1 } };
    struct readers readers = { 0 };
    uint64_t offsets[STREAM_COUNT] = { 0 };
    uint64_t stalled[STREAM_COUNT] = { 0 };
    uint64_t lost = 0;
    uint8_t block[50000];
    int ends[2];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    outputs[0].fd = ends[0];
    for (uint64_t written = 0; offsets[0] < size;) {
        for (size_t i = 0; i < sizeof(block); i++)
            block[i] = byte_at(written + i);
        ssize_t count = write(ends[1], block, sizeof(block));
        written += (uint64_t)MAX(count, 0);
        if (offsets[0] < 3 * OUTPUT_LOG_BYTES / 2)
            stalled[0] = offsets[0];
        readers_advance(&readers, 1, stalled, outputs);
        readers_advance(&readers, 2, offsets, outputs);
        assert_true(output_has_room(&outputs[0], true));
        output_fill(&outputs[0], true);
        offsets[0] = read_at(&outputs[0], offsets[0], &lost);
    }
    assert_int_equal(lost, 0);
    assert_true(outputs[0].capacity <= OUTPUT_LOG_MAX_BYTES);
    while (stalled[0] < outputs[0].total)
        stalled[0] = read_at(&outputs[0], stalled[0], &lost);
    output_drop_log(&outputs[0]);
    close(ends[0]);
    close(ends[1]);
    return lost;
}

static void test_a_stalled_reader_delays_no_other(void **state G_GNUC_UNUSED)
{
    assert_int_equal(overtake(OUTPUT_LOG_MAX_BYTES), 0);
    assert_true(overtake(OUTPUT_LOG_MAX_BYTES + 3 * OUTPUT_LOG_BYTES) > OUTPUT_LOG_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_an_unregistered_reader_loses_output_and_is_told),
        cmocka_unit_test(test_a_stalled_reader_delays_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
