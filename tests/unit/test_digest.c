#include "base/digest.h"
#include "base/file.h"
#include "support.h"

#include <fcntl.h>

static struct digest digest_named(const char *name,
                                  int (*how)(int, struct digest *, struct error *))
{
    struct error err;
    struct digest digest;
    AUTO(closep) int fd = file_open(AT_FDCWD, name, &err);

    assert_ok(how(fd, &digest, &err), err);
    return digest;
}

static void test_digests_agree_with_b3sum(void **state G_GNUC_UNUSED)
{
    static const int sizes[] = { 0, 1, 1024, 1025, 65536, 1000003 };

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        g_autofree char *script =
            g_strdup_printf("seq 999999 | head -c %d | tee file | b3sum --no-names", sizes[i]);
        g_autofree char *expected = shell(script);

        assert_string_equal(digest_named("file", digest_file).hex, expected);
    }
}

static void test_a_sparse_digest_ignores_holes_and_nothing_else(void **state G_GNUC_UNUSED)
{
    g_free(shell(
        "make() { truncate -s $2 $1; printf x | dd of=$1 bs=1 seek=$3 conv=notrunc status=none; };"
        "make sparse 9M 5000000; make moved 9M 5065536; make longer 10M 5000000;"
        "cp --sparse=never sparse dense"));
    struct digest sparse = digest_named("sparse", digest_sparse_file);

    assert_string_equal(sparse.hex, digest_named("dense", digest_sparse_file).hex);
    assert_string_not_equal(sparse.hex, digest_named("moved", digest_sparse_file).hex);
    assert_string_not_equal(sparse.hex, digest_named("longer", digest_sparse_file).hex);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_digests_agree_with_b3sum),
        in_folder(test_a_sparse_digest_ignores_holes_and_nothing_else),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
