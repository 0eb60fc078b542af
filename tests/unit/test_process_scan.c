/* What the agent reads of a process's mappings, and of the files behind them. */
#include "base/file.h"
#include "guest/agent/elf_file.h"
#include "guest/agent/generators/markers.h"
#include "guest/agent/generators/recognizers.h"
#include "guest/agent/maps.h"
#include "support.h"

static void test_mappings_are_read_and_other_lines_are_skipped(void **state G_GNUC_UNUSED)
{
    char text[] = "2000-3000 r-xp 00001000 00:1a 27   /a b/libnode.so (deleted)\n"
                  "nonsense\n"
                  "7000-8000 rw-p 00000000 00:00 0";
    char *rest = text;
    struct mapping mapping;

    assert_true(maps_next(&rest, &mapping));
    assert_true(mapping.executable && !mapping.is_data);
    assert_int_equal(mapping.offset, 0x1000);
    assert_int_equal(mapping.inode, 27);
    assert_string_equal(mapping.path, "/a b/libnode.so (deleted)");
    assert_true(maps_next(&rest, &mapping));
    assert_true(mapping.is_data && mapping.start == 0x7000 && mapping.inode == 0);
    assert_false(maps_next(&rest, &mapping));
}

static void test_a_droppable_page_does_not_count_as_wiped(void **state G_GNUC_UNUSED)
{
    const char *smaps = "00001000-00002000\nVmFlags: rd wf\n00002000-00003000\nVmFlags: wf dp\n"
                        "00003000-00004000\nVmFlags: rd\n00004000-00005000\nVmFlags: wf";

    assert_true(maps_is_wiped(&smaps, 0x1000));
    assert_false(maps_is_wiped(&smaps, 0x2000));
    assert_false(maps_is_wiped(&smaps, 0x3000));
    assert_true(maps_is_wiped(&smaps, 0x4000));
}

static void test_each_marker_is_found_at_any_offset_and_only_whole(void **state G_GNUC_UNUSED)
{
    struct markers markers;

    markers_init(&markers, recognizers);
    for (size_t r = 0; recognizers[r]; r++) {
        for (size_t m = 0; m < RECOGNIZER_MARKERS && recognizers[r]->markers[m]; m++) {
            for (int offset = 0; offset < 16; offset++) {
                g_autofree char *text =
                    g_strdup_printf("%*s%s", offset, "", recognizers[r]->markers[m]);
                uint8_t found[RECOGNIZERS_MAX] = { 0 };

                markers_search(&markers, (const uint8_t *)text, strlen(text) - 1, found);
                assert_false(found[r] & 1 << m);
                markers_search(&markers, (const uint8_t *)text, strlen(text), found);
                assert_true(found[r] & 1 << m);
            }
        }
    }
}

static void test_a_file_that_is_cut_short_is_unreadable(void **state G_GNUC_UNUSED)
{
    uint8_t found[RECOGNIZERS_MAX] = { 0 };
    struct markers markers;
    struct error err;
    AUTO(closep) int fd = file_anonymous("short", "text", 4, &err);

    markers_init(&markers, recognizers);
    assert_true(markers_search_file(&markers, fd, 0, 4, found));
    assert_false(markers_search_file(&markers, fd, 0, 1 << 20, found));
}

static bool exports(const void *library, size_t size, const char *name)
{
    struct error err;
    AUTO(closep) int fd = file_anonymous("library", library, size, &err);
    struct elf_file elf;
    Elf64_Shdr section;
    Elf64_Sym symbol;

    assert_ok(fd, err);
    return elf_file_load(&elf, fd) && elf_file_symbol(&elf, name, &symbol) &&
           elf_file_section(&elf, ".text", &section);
}

static void test_symbols_are_found_by_either_hash_whatever_the_bytes(void **state G_GNUC_UNUSED)
{
    static const char *const commands[] = {
        "cc -shared -Wl,--hash-style=gnu draws.c -o draws",
        "cc -shared -Wl,--hash-style=sysv draws.c -o draws",
    };
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);

    assert_shell("echo 'int rand(void); int draw(void) { return rand(); }' >draws.c", "");
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        g_autofree char *library = NULL;
        gsize size;

        assert_shell(commands[i], "");
        assert_true(g_file_get_contents("draws", &library, &size, NULL));
        assert_true(exports(library, size, "draw"));
        assert_false(exports(library, size, "rand"));
        for (int round = 0; round < 300; round++) {
            g_autofree char *damaged = g_memdup2(library, size);

            fill_random(rand, damaged + g_rand_int_range(rand, 4, 1024), 16);
            fill_random(rand, damaged + size - g_rand_int_range(rand, 64, 2048), 64);
            assert_false(exports(damaged, size, "absent"));
        }
    }
    assert_false(exports("#!/bin/sh", 9, "draw"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_mappings_are_read_and_other_lines_are_skipped),
        cmocka_unit_test(test_a_droppable_page_does_not_count_as_wiped),
        cmocka_unit_test(test_each_marker_is_found_at_any_offset_and_only_whole),
        cmocka_unit_test(test_a_file_that_is_cut_short_is_unreadable),
        in_folder(test_symbols_are_found_by_either_hash_whatever_the_bytes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
