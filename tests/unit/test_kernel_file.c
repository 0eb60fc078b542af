#include "image/kernel.h"
#include "image/unpacker/kernel_file.h"
#include "proto/frame.h"
#include "proto/tar_writer.h"
#include "support.h"

#include <elf.h>
#include <fcntl.h>

static void put_gzip(struct writer *out, const void *data, size_t size)
{
    AUTO(archive_write_freep) struct archive *archive = archive_write_new();
    AUTO(archive_entry_freep) struct archive_entry *entry = archive_entry_new();
    char packed[4096];
    size_t used = 0;

    archive_write_add_filter_gzip(archive);
    archive_write_set_format_raw(archive);
    archive_write_set_bytes_in_last_block(archive, 1);
    archive_write_open_memory(archive, packed, sizeof(packed), &used);
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_write_header(archive, entry);
    archive_write_data(archive, data, size);
    archive_write_close(archive);
    put_raw(out, packed, used);
}

/* Builds an ELF file with everything that the parsers look for in kernels and in modules. */
static GBytes *make_elf(void)
{
    static const char config[] = "# CONFIG_A is not set\nCONFIG_VMGENID=y\n";
    struct image {
        Elf64_Ehdr header;
        Elf64_Phdr segment;
        Elf64_Shdr sections[2];
        Elf64_Nhdr note;
        char owner[4];
        char names[12];
        char info[40];
        char banner[120];
    } image = {
        .header = { .e_ident = { 0x7f, 'E', 'L', 'F', ELFCLASS64 },
                    .e_machine = EM_X86_64,
                    .e_phoff = offsetof(struct image, segment),
                    .e_phnum = 1,
                    .e_shoff = offsetof(struct image, sections),
                    .e_shnum = 2 },
        .segment = { .p_type = PT_NOTE, .p_offset = offsetof(struct image, note), .p_filesz = 16 },
        .sections = { { .sh_offset = offsetof(struct image, names) },
                      { .sh_name = 1, .sh_offset = offsetof(struct image, info), .sh_size = 40 } },
        .note = { .n_namesz = 4, .n_type = 18 },
        .owner = "Xen",
        .names = "\0.modinfo",
        .info = "x=depends=no\0depends=virtio,a-b",
        .banner = "Linux version %s\0Linux version 6.12.1+x/y (who) ",
    };
    struct writer file = { 0 };

    put_raw(&file, &image, sizeof(image));
    put_raw(&file, "IKCFG_ST", 8);
    put_gzip(&file, config, strlen(config));
    put_raw(&file, "IKCFG_ED", 8);
    return g_bytes_new_take(file.data, file.size);
}

static GBytes *make_bzimage(GBytes *elf)
{
    enum { SETUP_BYTES = 1024 };
    struct writer file = { 0 };

    memset(writer_extend(&file, SETUP_BYTES), 0, SETUP_BYTES);
    put_gzip(&file, g_bytes_get_data(elf, NULL), g_bytes_get_size(elf));

    uint32_t length = (uint32_t)file.size - SETUP_BYTES;
    uint32_t magic = 0x53726448; /* "HdrS" */
    file.data[0x1f1] = 1;
    memcpy(file.data + 0x202, &magic, sizeof(magic));
    memcpy(file.data + 0x24c, &length, sizeof(length));
    return g_bytes_new_take(file.data, file.size);
}

static void test_a_bzimage_gives_up_its_facts(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) original = make_elf();
    g_autoptr(GBytes) bzimage = make_bzimage(original);
    struct error err;
    g_autoptr(GBytes) elf = kernel_file_to_elf(bzimage, &err);

    assert_non_null(elf);
    assert_true(g_bytes_equal(elf, original));
    assert_true(kernel_file_has_pvh_entry(elf));

    g_autofree char *release = kernel_file_release(elf);
    g_autoptr(GBytes) config = kernel_file_config(elf);
    g_autofree char *found = kernel_module_depends(elf, &err);
    assert_string_equal(release, "6.12.1+x/y");
    assert_true(kernel_config_enables(config, "CONFIG_VMGENID"));
    assert_string_equal(found, "virtio,a_b");
}

static void test_an_unpacker_gives_the_same_facts(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) elf = make_elf();
    g_autoptr(GBytes) file = make_bzimage(elf);
    AUTO(kernel_facts_clear) struct kernel_facts facts = { 0 };
    struct error err;

    assert_true(g_file_set_contents("bzImage", g_bytes_get_data(file, NULL),
                                    (gssize)g_bytes_get_size(file), NULL));
    assert_ok(kernel_unpack(AT_FDCWD, "bzImage", -1, AT_FDCWD, &facts, &err), err);
    assert_string_equal(facts.release, "6.12.1+x-y");
    assert_true(facts.has_pvh_entry && kernel_config_enables(facts.config, "CONFIG_VMGENID"));
    assert_string_equal(facts.digest.hex,
                        digest_of(g_bytes_get_data(elf, NULL), g_bytes_get_size(elf)).hex);
}

static void test_only_a_real_setting_counts(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *text;
        bool enabled;
    } cases[] = {
        { "CONFIG_VMGENID=m", true },
        { "A=1\r\nCONFIG_VMGENID=y\r\n", true },
        { "# CONFIG_VMGENID is not set", false },
        { "# CONFIG_VMGENID=y", false },
        { "CONFIG_VMGENID=n", false },
        { "CONFIG_VMGENID_X=y", false },
        { "CONFIG_NAME=\"CONFIG_VMGENID=y\"", false },
        { "", false },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_autoptr(GBytes) config = g_bytes_new_static(cases[i].text, strlen(cases[i].text));
        assert_int_equal(kernel_config_enables(config, "CONFIG_VMGENID"), cases[i].enabled);
    }
}

static void test_every_truncated_bzimage_is_refused(void **state G_GNUC_UNUSED)
{
    g_autoptr(GBytes) elf = make_elf();
    g_autoptr(GBytes) bzimage = make_bzimage(elf);
    struct error err;

    for (size_t size = 0; size < g_bytes_get_size(bzimage); size++) {
        g_autoptr(GBytes) cut = g_bytes_new(g_bytes_get_data(bzimage, NULL), size);
        assert_null(kernel_file_to_elf(cut, &err));
        assert_int_equal(err.kind, ERROR_INVALID);
    }
}

/* The sanitizers do the checking here. The count shows that the parsers were reached. */
static void test_damaged_files_are_never_read_out_of_bounds(void **state G_GNUC_UNUSED)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(5);
    g_autoptr(GBytes) original = make_elf();
    gint32 size = (gint32)g_bytes_get_size(original);
    struct error err;
    int accepted = 0;

    for (int round = 0; round < 5000; round++) {
        uint8_t *data = g_memdup2(g_bytes_get_data(original, NULL), (gsize)size);
        g_autoptr(GBytes) file = g_bytes_new_take(data, (gsize)size);

        for (int i = 0; i < 6; i++)
            data[g_rand_int_range(rand, 4, size)] =
                g_rand_boolean(rand) ? 0xff : (uint8_t)g_rand_int(rand);
        g_autoptr(GBytes) elf = kernel_file_to_elf(file, &err);
        G_GNUC_UNUSED g_autoptr(GBytes) config = kernel_file_config(file);
        g_free(kernel_file_release(file));
        g_free(kernel_module_depends(file, &err));
        accepted += elf && kernel_file_has_pvh_entry(elf);
    }
    assert_in_range(accepted, 100, 4900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_bzimage_gives_up_its_facts),
        in_folder(test_an_unpacker_gives_the_same_facts),
        cmocka_unit_test(test_only_a_real_setting_counts),
        cmocka_unit_test(test_every_truncated_bzimage_is_refused),
        cmocka_unit_test(test_damaged_files_are_never_read_out_of_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
