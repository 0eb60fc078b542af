#include "base/file.h"
#include "proto/trim.h"
#include "support.h"
#include "vmm/disk_server/trimmer.h"
#include "vmm/layers.h"
#include "vmm/qcow2.h"

#include <fcntl.h>

#define CLUSTER ((uint64_t)QCOW2_CLUSTER_BYTES)

/* 16 clusters of 'a' in a lower layer, and the last 8 of them written again in the top layer. */
static struct qcow2_chain *open_disk(void)
{
    g_autofree char *data = g_strnfill(8 * CLUSTER, 'a');
    struct layers layers;
    struct error err;
    int fds[LAYERS_MAX];

    assert_shell("truncate -s 1M disk.0; qemu-img create -q -f qcow2 -F raw -b disk.0 disk.1;"
                 "qemu-io -c 'write -q -P 97 0 1M' disk.1",
                 "");
    AUTO(closep) int dir = dir_open(AT_FDCWD, ".", &err);
    assert_true(layers_scan(&layers, dir, &err) == 0 && layers_push(&layers, &err) == 0);
    assert_ok(layers_open_all(&layers, true, fds, &err), err);

    struct qcow2_chain *chain = qcow2_chain_open(fds, layers.count, &err);
    assert_int_equal(qcow2_chain_write(chain, 8 * CLUSTER, data, 8 * CLUSTER), 0);
    return chain;
}

/* `expected` has the last byte of each cluster, with a dot for a zero. */
static void assert_clusters(struct qcow2_chain *chain, const char *expected)
{
    char found[17] = "";

    for (uint64_t i = 0; i < 16; i++) {
        assert_int_equal(qcow2_chain_read(chain, (i + 1) * CLUSTER - 1, found + i, 1), 0);
        found[i] = (char)(found[i] ? found[i] : '.');
    }
    assert_string_equal(found, expected);
}

static int obey(struct trimmer *trimmer, struct qcow2_chain *chain, struct trim_request request)
{
    return trimmer_obey(trimmer, chain, &request, sizeof(request));
}

static void test_only_whole_clusters_that_were_not_written_since_go(void **state G_GNUC_UNUSED)
{
    const struct trim_request ranges = { TRIM_RANGES, 1, { { CLUSTER + 1, 14 * CLUSTER - 2 } } };
    AUTO(qcow2_chain_closep) struct qcow2_chain *chain = open_disk();
    struct trimmer trimmer = { 0 };

    assert_int_equal(obey(&trimmer, chain, ranges), 0);
    assert_clusters(chain, "aaaaaaaaaaaaaaaa");

    assert_int_equal(obey(&trimmer, chain, (struct trim_request){ .op = TRIM_BEGIN }), 0);
    trimmer_note_write(&trimmer, 8 * CLUSTER - 1, 2);
    assert_int_equal(obey(&trimmer, chain, ranges), 0);
    assert_clusters(chain, "aa.....aa.....aa");

    /* A small write to a discarded cluster brings nothing old back. */
    assert_int_equal(qcow2_chain_write(chain, 3 * CLUSTER, "b", 1), 0);
    assert_int_equal(qcow2_chain_write(chain, 10 * CLUSTER, "b", 1), 0);
    assert_int_equal(qcow2_chain_write(chain, 12 * CLUSTER - 1, "b", 1), 0);
    assert_clusters(chain, "aa.....aa..b..aa");
    assert_int_equal(qcow2_chain_flush(chain), 0);
    assert_shell("qemu-img check -q disk.2; qemu-io -c 'read -qP 0 128k 64k' -c 'read -qP 0 768k "
                 "128k' disk.2",
                 "");
    free(trimmer.written);
}

static void test_a_malformed_request_discards_nothing(void **state G_GNUC_UNUSED)
{
    static const struct trim_request requests[] = {
        { 0, 1, { { 0, CLUSTER } } },
        { TRIM_RANGES, TRIM_MAX_RANGES + 1, { { 0, CLUSTER } } },
        { TRIM_RANGES, 1, { { 0, 17 * CLUSTER } } },
        { TRIM_RANGES, 1, { { CLUSTER, UINT64_MAX } } },
        { TRIM_RANGES, 2, { { 0, 2 * CLUSTER }, { CLUSTER, CLUSTER } } },
    };
    AUTO(qcow2_chain_closep) struct qcow2_chain *chain = open_disk();
    struct trimmer trimmer = { 0 };

    assert_int_equal(obey(&trimmer, chain, (struct trim_request){ .op = TRIM_BEGIN }), 0);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_int_equal(obey(&trimmer, chain, requests[i]), -1);
    assert_clusters(chain, "aaaaaaaaaaaaaaaa");
    free(trimmer.written);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        in_folder(test_a_malformed_request_discards_nothing),
        in_folder(test_only_whole_clusters_that_were_not_written_since_go),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
