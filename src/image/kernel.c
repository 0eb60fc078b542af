#include "image/kernel.h"

#include "base/file.h"
#include "base/text.h"
#include "image/kernel_file.h"
#include "image/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { CONFIG_MAX_BYTES = 4 * 1024 * 1024, MODULE_MAX_DEPTH = 16 };

#define MODULES_MAX_BYTES (2 * GIB)

struct parts {
    GBytes *kernel;
    GBytes *config;
    int modules;
    uint64_t module_bytes;
    /* Sorted by name, so that the modules' order does not change the kernel's digest. */
    GTree *module_digests;
};

static void parts_clear(struct parts *parts)
{
    g_clear_pointer(&parts->kernel, g_bytes_unref);
    g_clear_pointer(&parts->config, g_bytes_unref);
    g_clear_pointer(&parts->module_digests, g_tree_unref);
    closep(&parts->modules);
}

void kernel_facts_clear(struct kernel_facts *facts)
{
    g_clear_pointer(&facts->release, g_free);
    g_clear_pointer(&facts->config, g_bytes_unref);
}

bool kernel_is_module_list(const char *name)
{
    return strcmp(name, "modules.builtin") == 0 || strcmp(name, "modules.builtin.modinfo") == 0;
}

/* Turns "virtio-blk.ko.xz" into "virtio_blk". Returns NULL if the file is not one to keep. */
static char *module_name(const char *file)
{
    static const char *const endings[] = { ".ko", ".ko.xz", ".ko.zst", ".ko.gz", NULL };
    size_t length = strspn(file, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_-");

    if (kernel_is_module_list(file))
        return g_strdup(file);
    if (length == 0 || !g_strv_contains(endings, file + length))
        return NULL;
    return g_strdelimit(g_strndup(file, length), "-", '_');
}

static int add_module(struct parts *parts, const char *name, GBytes *module, struct error *err)
{
    gsize size;
    const void *data = g_bytes_get_data(module, &size);
    struct digest digest = digest_of(data, size);

    if (g_tree_lookup(parts->module_digests, name))
        return 0;
    parts->module_bytes += size;
    if (parts->module_bytes > MODULES_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "its modules add up to more than %lu bytes",
                         MODULES_MAX_BYTES);
    g_tree_insert(parts->module_digests, g_strdup(name), g_strdup(digest.hex));
    return file_write(parts->modules, name, data, size, false, err);
}

/* Links to folders are not followed, because "build" and "source" lead into whole source trees. */
static int add_module_tree(struct parts *parts, int dir, int depth, struct error *err)
{
    g_autoptr(GPtrArray) entries = dir_list(dir, err);

    if (!entries)
        return -1;
    for (guint i = 0; i < entries->len; i++) {
        const char *entry = entries->pdata[i];
        AUTO(closep)
        int inner = openat(dir, entry, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        g_autofree char *name = module_name(entry);

        if (inner >= 0 && depth < MODULE_MAX_DEPTH) {
            if (add_module_tree(parts, inner, depth + 1, err) < 0)
                return -1;
        } else if (name) {
            g_autoptr(GBytes) module = file_read(dir, entry, KERNEL_MODULE_MAX_BYTES, err);
            if (!module || add_module(parts, name, module, err) < 0)
                return -1;
        }
    }
    return 0;
}

static int read_package_file(struct parts *parts, struct archive *tar, const char *path,
                             struct error *err)
{
    g_autofree char *base = g_path_get_basename(path);
    g_autofree char *name = module_name(base);
    bool beside_kernel = strstr(path, "boot/") || strstr(path, "lib/modules/");
    GBytes **slot = NULL;

    if (name) {
        g_autoptr(GBytes) module = unpack_entry(tar, KERNEL_MODULE_MAX_BYTES, err);
        return module ? add_module(parts, name, module, err) : -1;
    }
    if (beside_kernel && g_str_has_prefix(base, "vmlinuz"))
        slot = &parts->kernel;
    else if (beside_kernel && (g_str_has_prefix(base, "config-") || strcmp(base, "config") == 0))
        slot = &parts->config;
    if (!slot || *slot)
        return 0;
    *slot = unpack_entry(tar, slot == &parts->kernel ? KERNEL_MAX_BYTES : CONFIG_MAX_BYTES, err);
    return *slot ? 0 : -1;
}

static GBytes *package_payload(GBytes *deb, struct error *err)
{
    AUTO(archive_read_freep) struct archive *outer = archive_read_new();
    struct archive_entry *entry;

    archive_read_support_format_ar(outer);
    archive_read_open_memory(outer, g_bytes_get_data(deb, NULL), g_bytes_get_size(deb));
    while (archive_read_next_header(outer, &entry) == ARCHIVE_OK) {
        const char *member = archive_entry_pathname(entry);
        if (member && g_str_has_prefix(member, "data.tar"))
            return unpack_entry(outer, KERNEL_MAX_BYTES, err);
    }
    unpack_failed(outer, err);
    return NULL;
}

static int read_package(struct parts *parts, GBytes *deb, struct error *err)
{
    g_autoptr(GBytes) payload = package_payload(deb, err);
    AUTO(archive_read_freep) struct archive *tar = unpack_reader_new();
    struct archive_entry *entry;

    if (!payload)
        return -1;
    archive_read_support_format_tar(tar);
    archive_read_open_memory(tar, g_bytes_get_data(payload, NULL), g_bytes_get_size(payload));
    for (int result; (result = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            return unpack_failed(tar, err);
        if (archive_entry_filetype(entry) == AE_IFREG && archive_entry_pathname(entry) &&
            read_package_file(parts, tar, archive_entry_pathname(entry), err) < 0)
            return -1;
    }
    if (!parts->kernel)
        return error_set(err, ERROR_INVALID,
                         "the package holds no vmlinuz; take the linux-image package whose name "
                         "has the full version");
    return 0;
}

static gboolean hash_module(void *name, void *digest, void *hasher)
{
    if (kernel_is_module_list(name))
        return FALSE;
    blake3_hasher_update(hasher, name, strlen(name) + 1);
    blake3_hasher_update(hasher, digest, strlen(digest));
    return FALSE;
}

static int compare_names(const void *a, const void *b, void *unused)
{
    (void)unused;
    return strcmp(a, b);
}

/* Prefers the built-in configuration, since a file beside the kernel may describe another build. */
static GBytes *find_config(const struct parts *parts, GBytes *elf, int dir, const char *release)
{
    g_autofree char *beside = g_strconcat("config-", release, NULL);
    GBytes *built_in = kernel_file_config(elf);
    struct error ignored;

    if (built_in)
        return built_in;
    return parts->config ? g_bytes_ref(parts->config)
                         : file_read(dir, beside, CONFIG_MAX_BYTES, &ignored);
}

int kernel_unpack(int dir, const char *name, int modules, int out, struct kernel_facts *facts,
                  struct error *err)
{
    static const char ar_magic[] = "!<arch>\n";
    AUTO(parts_clear)
    struct parts parts = {
        .modules = dir_ensure(out, KERNEL_MODULES, err),
        .module_digests = g_tree_new_full(compare_names, NULL, g_free, g_free),
    };
    g_autoptr(GBytes) file = parts.modules < 0 ? NULL : file_read(dir, name, KERNEL_MAX_BYTES, err);

    if (!file)
        return -1;
    if (!g_str_has_prefix(g_bytes_get_data(file, NULL), ar_magic))
        parts.kernel = g_bytes_ref(file);
    else if (read_package(&parts, file, err) < 0)
        return -1;

    g_autoptr(GBytes) elf = kernel_file_to_elf(parts.kernel, err);
    if (!elf)
        return -1;
    facts->release = kernel_file_release(elf);
    if (!facts->release)
        return error_set(err, ERROR_INVALID, "it is an ELF file, but not a Linux kernel");
    facts->config = find_config(&parts, elf, dir, facts->release);
    facts->has_pvh_entry = kernel_file_has_pvh_entry(elf);
    if (modules >= 0 && add_module_tree(&parts, modules, 0, err) < 0)
        return -1;

    gsize size;
    const void *data = g_bytes_get_data(elf, &size);
    blake3_hasher hasher;
    blake3_hasher_init(&hasher);
    blake3_hasher_update(&hasher, data, size);
    g_tree_foreach(parts.module_digests, hash_module, &hasher);
    facts->digest = digest_finish(&hasher);
    return file_write(out, KERNEL_ELF, data, size, false, err);
}
