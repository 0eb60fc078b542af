#include "image/kernel.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"
#include "image/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { MODULE_MAX_DEPTH = 16 };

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

bool kernel_config_enables(GBytes *config, const char *option)
{
    g_autofree char *text = g_strndup(g_bytes_get_data(config, NULL), g_bytes_get_size(config));
    g_auto(GStrv) lines = g_strsplit(text ? text : "", "\n", -1);
    size_t length = strlen(option);
    bool enabled = false;

    for (char **line = lines; *line; line++)
        if (strncmp(g_strstrip(*line), option, length) == 0 && (*line)[length] == '=')
            enabled = !strcmp(*line + length, "=y") || !strcmp(*line + length, "=m");
    return enabled;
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

static int read_package_file(struct parts *parts, struct unpacker *tar, const char *path,
                             struct error *err)
{
    g_autofree char *base = g_path_get_basename(path);
    g_autofree char *name = module_name(base);
    bool beside_kernel = strstr(path, "boot/") || strstr(path, "lib/modules/");
    GBytes **slot = NULL;

    if (name) {
        g_autoptr(GBytes) module = unpack_read_all(tar, KERNEL_MODULE_MAX_BYTES, err);
        return module ? add_module(parts, name, module, err) : -1;
    }
    if (beside_kernel && g_str_has_prefix(base, "vmlinuz"))
        slot = &parts->kernel;
    else if (beside_kernel && (g_str_has_prefix(base, "config-") || strcmp(base, "config") == 0))
        slot = &parts->config;
    if (!slot || *slot)
        return 0;
    *slot = unpack_read_all(
        tar, slot == &parts->kernel ? KERNEL_MAX_BYTES : KERNEL_CONFIG_MAX_BYTES, err);
    return *slot ? 0 : -1;
}

/* Keeps the package's modules, and makes `file` its kernel. */
static int read_package(struct parts *parts, struct unpacker *unpacker, struct blob *file,
                        struct error *err)
{
    struct unpacked_entry entry;
    int found = unpack_begin(unpacker, UNPACK_PACKAGE, file, err);

    while (found >= 0 && (found = unpack_next(unpacker, &entry, err)) > 0)
        if (S_ISREG(entry.mode) && !entry.hard_link)
            found = read_package_file(parts, unpacker, entry.path, err);
    if (found < 0)
        return -1;
    if (!parts->kernel)
        return error_set(err, ERROR_INVALID,
                         "the package holds no vmlinuz; take the linux-image package whose name "
                         "has the full version");
    blob_close(file);
    file->size = g_bytes_get_size(parts->kernel);
    file->fd = file_anonymous("vmlinuz", g_bytes_get_data(parts->kernel, NULL), file->size, err);
    return file->fd < 0 ? -1 : 0;
}

/* Returns the parts of the kernel, as unpack_read_parts does. */
static GHashTable *read_kernel(struct parts *parts, int dir, const char *name, struct error *err)
{
    static const char ar_magic[] = "!<arch>\n";
    AUTO(blob_close) struct blob file = { .fd = file_open(dir, name, err) };
    AUTO(unpacker_freep)
    struct unpacker *unpacker =
        file.fd < 0 ? NULL : unpacker_new(UNPACK_KERNEL_MEMORY_BYTES, -1, err);
    char start[sizeof(ar_magic)] = "";

    if (!unpacker)
        return NULL;
    file.size = (uint64_t)lseek(file.fd, 0, SEEK_END);
    io_pread_all(file.fd, start, strlen(ar_magic), 0);
    if ((strcmp(start, ar_magic) == 0 && read_package(parts, unpacker, &file, err) < 0) ||
        unpack_begin(unpacker, UNPACK_KERNEL, &file, err) < 0)
        return NULL;
    return unpack_read_parts(unpacker, KERNEL_MAX_BYTES, err);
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
static GBytes *find_config(const struct parts *parts, GBytes *built_in, int dir,
                           const char *release)
{
    g_autofree char *beside = g_strconcat("config-", release, NULL);
    struct error ignored;

    if (built_in)
        return g_bytes_ref(built_in);
    return parts->config ? g_bytes_ref(parts->config)
                         : file_read(dir, beside, KERNEL_CONFIG_MAX_BYTES, &ignored);
}

int kernel_unpack(int dir, const char *name, int modules, int out, struct kernel_facts *facts,
                  struct error *err)
{
    AUTO(parts_clear)
    struct parts parts = {
        .modules = dir_ensure(out, KERNEL_MODULES, err),
        .module_digests = g_tree_new_full(compare_names, NULL, g_free, g_free),
    };
    g_autoptr(GHashTable) kernel = parts.modules < 0 ? NULL : read_kernel(&parts, dir, name, err);

    if (!kernel)
        return -1;

    GBytes *elf = g_hash_table_lookup(kernel, UNPACKED_ELF);
    GBytes *release = g_hash_table_lookup(kernel, UNPACKED_RELEASE);
    facts->release = g_strndup(release ? g_bytes_get_data(release, NULL) : "", TEXT_NAME_MAX);
    g_strcanon(facts->release, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.+-", '-');
    if (!g_ascii_isdigit(facts->release[0]))
        return error_set(err, ERROR_INVALID, "it has no version");
    facts->config =
        find_config(&parts, g_hash_table_lookup(kernel, UNPACKED_CONFIG), dir, facts->release);
    facts->has_pvh_entry = g_hash_table_contains(kernel, UNPACKED_PVH_ENTRY);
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
