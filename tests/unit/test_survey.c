/* What the agent reads of a process. */
#include "agent/maps.h"
#include "agent/program.h"
#include "base/file.h"
#include "proto/protocol.h"
#include "runtimes/table.h"
#include "support.h"

#include <fcntl.h>

static void test_libraries_are_known_by_name(void **state G_GNUC_UNUSED)
{
    assert_int_equal(maps_name_facts("/usr/bin/python3.11 (deleted)"), FACT_PYTHON);
    assert_int_equal(maps_name_facts("/usr/bin/pythonic"), 0);
    assert_int_equal(maps_name_facts("/python/tool"), 0);
    assert_int_equal(maps_name_facts("/lib/libcrypto.so.3"), FACT_OPENSSL);
    assert_int_equal(maps_name_facts("/wheel.libs/libcrypto-0f3a.so.1.1"), FACT_OLD_OPENSSL);
    assert_int_equal(maps_name_facts("/lib/libcrypt.so.1"), 0);
}

static void test_only_code_counts_as_a_library(void **state G_GNUC_UNUSED)
{
    char text[] = "1000-2000 r--p 0 00:01 1 /lib/libjvm.so\n"
                  "2000-3000 r-xp 0 00:01 2 /lib/libnode.so.108\n"
                  "nonsense\n"
                  "7000-8000 rw-p 0 00:01 3 " TABLE_PATH "\n";
    struct maps maps;

    maps_parse(text, &maps);
    assert_int_equal(maps.facts, FACT_NODE);
    assert_int_equal(maps.tables[0], 0x7000);
    assert_false(maps.has_lone_page);
    assert_int_equal(maps_count_wiped("a\nVmFlags: rd wf\nVmFlags: wf dp\nVmFlags: rd"), 1);
}

static uint32_t facts_of(const void *program, size_t size)
{
    struct error err;
    AUTO(closep) int fd = file_anonymous("program", program, size, &err);

    assert_ok(fd, err);
    return program_facts(fd);
}

static void test_programs_are_examined_whatever_their_bytes(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    g_autofree char *program = NULL;
    gsize size;

    assert_shell("echo 'int rand(void); int main(void) { return rand(); }' | cc -xc - -o draws",
                 "");
    assert_true(g_file_get_contents("draws", &program, &size, NULL));
    assert_int_equal(facts_of(program, size), FACT_LIBC_RAND);
    assert_int_equal(facts_of("#!/bin/sh", 9), 0);
    for (int round = 0; round < 500; round++) {
        g_autofree char *damaged = g_memdup2(program, size);

        fill_random(rand, damaged + g_rand_int_range(rand, 4, 62), (size_t)round % 2);
        fill_random(rand, damaged + size - g_rand_int_range(rand, 64, 2048), 64);
        assert_int_equal(facts_of(damaged, size) & ~FACT_LIBC_RAND, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_libraries_are_known_by_name),
        cmocka_unit_test(test_only_code_counts_as_a_library),
        in_folder(test_programs_are_examined_whatever_their_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
