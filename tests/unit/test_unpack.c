/* The daemon's end of an unpacker that has been taken over. */
#include "image/unpack.h"
#include "support.h"
#include "tests/tools/unpacker_thread.h"

#include <sys/stat.h>

static void put_record(struct writer *out, enum unpack_record type, const void *data, size_t size)
{
    put_u8(out, (uint8_t)type);
    put_bytes(out, data, size);
}

static void put_entry(struct writer *out, mode_t mode, uint64_t size, uint64_t offset,
                      const char *attributes)
{
    const uint64_t numbers[] = { 0, 0, 0, 0, size, offset };
    AUTO(writer_clear) struct writer fields = { 0 };

    put_u8(&fields, 0);
    put_text(&fields, "name");
    put_text(&fields, "");
    put_text(&fields, "");
    put_u32(&fields, mode);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        put_u64(&fields, numbers[i]);
    put_raw(&fields, attributes, strlen(attributes));
    put_record(out, RECORD_ENTRY, fields.data, fields.size);
}

static GBytes *read_one_file(const struct writer *records, struct error *err)
{
    struct unpacked_entry entry;

    unpacker_thread_script(records->data, records->size);

    AUTO(unpacker_freep) struct unpacker *unpacker = unpack_open(UNPACK_TAR, &BLOB_NONE, -1, err);
    g_autoptr(GBytes) contents =
        unpack_next(unpacker, &entry, err) > 0 ? unpack_read_all(unpacker, 100, err) : NULL;
    return contents && unpack_end(unpacker, err) == 0 ? TAKE(contents) : NULL;
}

static void test_only_an_answer_that_adds_up_is_taken(void **state G_GNUC_UNUSED)
{
    /* Each letter of `rest` is a record: two bytes, none, a hole of one, close, end, need input. */
    static const struct {
        mode_t mode;
        uint64_t size, offset;
        const char *attributes, *rest, *cause;
    } cases[] = {
        { S_IFREG, 5, 0, "", "dhdce", NULL },
        { S_IFREG, 4, 0, "", "dhdce", "malformed" },
        { S_IFREG, 6, 0, "", "dhdce", "malformed" },
        { S_IFREG, 2, 0, "", "0dce", "malformed" },
        { S_IFREG, 2, 0, "", "de", "malformed" },
        { S_IFREG, 2, 0, "", "ndce", "malformed" },
        { S_IFREG, 2, 0, "", "dc", "closed its socket" },
        { S_IFDIR, 2, 0, "", "dce", "malformed" },
        { S_IFREG, 2, UINT64_MAX, "", "dce", "malformed" },
        { S_IFREG, 2, 0, "cut", "dce", "malformed" },
        { S_IFREG, UINT64_MAX, 0, "", "dce", "impossible" },
        { 0, 0, 0, "", "ce", "impossible" },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(writer_clear) struct writer records = { 0 };
        struct error err;

        put_entry(&records, cases[i].mode, cases[i].size, cases[i].offset, cases[i].attributes);
        for (const char *letter = cases[i].rest; *letter; letter++) {
            if (*letter == 'h')
                put_record(&records, RECORD_HOLE, "\0\0\0\0\0\0\0\1", 8);
            else
                put_record(&records,
                           *letter == 'c'   ? RECORD_CLOSE
                           : *letter == 'e' ? RECORD_END
                           : *letter == 'n' ? RECORD_NEEDS_INPUT
                                            : RECORD_DATA,
                           "ab", *letter == 'd' ? 2 : 0);
        }

        g_autoptr(GBytes) contents = read_one_file(&records, &err);
        if (cases[i].cause)
            assert_fails(!contents, err, cases[i].cause);
        else
            assert_memory_equal(g_bytes_get_data(contents, NULL), "ab\0ab", 6);
    }
}

static void test_a_record_is_refused_by_its_size(void **state G_GNUC_UNUSED)
{
    AUTO(writer_clear) struct writer records = { 0 };
    struct error err;

    put_u8(&records, RECORD_ENTRY);
    put_u32(&records, RECORD_MAX_BYTES + 1);
    assert_fails(!read_one_file(&records, &err), err, "malformed");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_an_answer_that_adds_up_is_taken),
        cmocka_unit_test(test_a_record_is_refused_by_its_size),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
