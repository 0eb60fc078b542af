#include "agent/output.h"
#include "proto/protocol.h"
#include "support.h"

#include <fcntl.h>

static uint8_t byte_at(uint64_t offset)
{
    return (uint8_t)(offset % 251);
}

/* A fast writer and a slow reader. Returns how many bytes the reader was told it had lost. */
static uint64_t run_stream(bool held)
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
        output_fill(&output, held);
        assert_true(output.total - output.oldest <= OUTPUT_LOG_BYTES);
        if (g_rand_int_range(rand, 0, 20) > 0)
            continue;

        AUTO(writer_clear) struct writer reply = { 0 };
        output.taken = offset;
        uint64_t next = output_put(&output, offset, &reply);
        struct reader fields = { .data = reply.data, .size = reply.size };
        uint64_t start = get_u64(&fields);
        const uint8_t *data = get_bytes(&fields, &size);
        for (size_t i = 0; i < size; i++)
            if (data[i] != byte_at(start + i))
                fail_msg("the byte at %lu is wrong", start + i);
        assert_int_equal(next, start + size);
        lost += start - offset;
        offset = next;
    }
    assert_true(offset > 3UL * OUTPUT_LOG_BYTES);
    output_drop_log(&output);
    close(ends[0]);
    close(ends[1]);
    return lost;
}

static void test_a_holder_loses_nothing_and_any_other_reader_is_told(void **state G_GNUC_UNUSED)
{
    assert_int_equal(run_stream(true), 0);
    assert_true(run_stream(false) > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_holder_loses_nothing_and_any_other_reader_is_told),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
