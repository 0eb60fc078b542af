#include "image/modules.h"

#include "base/file.h"
#include "base/process.h"
#include "image/kernel.h"
#include "image/unpack.h"
#include "jail/tool.h"

#include <fcntl.h>
#include <sys/stat.h>

/* depmod wants this layout. The release's name gets into none of the files that it writes. */
#define RELEASE "0.0"
#define BASE \
    "base" /* depmod can write below it, and so cannot leave a file that passes for an image. */
#define TREE BASE "/lib/modules/" RELEASE

enum { TOOL_TIMEOUT_MS = 600 * 1000 };

int modules_check_tools(struct error *err)
{
    g_autofree char *depmod = process_find("depmod", "kmod", err);

    return depmod ? 0 : -1;
}

/* Modules are stored uncompressed, so that any kernel and any modprobe can load them. */
static GBytes *read_module(struct unpacker *unpacker, int stored, const char *name,
                           struct error *err)
{
    struct unpacked_entry entry;

    if (unpack_begin_file(unpacker, UNPACK_RAW, stored, name, err) < 0)
        return NULL;

    int found = unpack_next(unpacker, &entry, err);
    g_autoptr(GBytes) module =
        found > 0 ? unpack_read_all(unpacker, KERNEL_MODULE_MAX_BYTES, err) : NULL;
    if (found == 0)
        error_set(err, ERROR_INVALID, "it is empty");
    return module && unpack_end(unpacker, err) == 0 ? TAKE(module) : NULL;
}

static int add_file(struct unpacker *unpacker, int stored, const char *name, int tree,
                    struct error *err)
{
    bool is_list = kernel_is_module_list(name);
    g_autofree char *path = is_list ? g_strdup(name) : g_strconcat("kernel/", name, ".ko", NULL);
    g_autoptr(GBytes) file = is_list ? file_read(stored, name, KERNEL_MODULE_MAX_BYTES, err)
                                     : read_module(unpacker, stored, name, err);

    if (!file)
        return error_wrap(err, "module %s", name);
    return file_write(tree, path, g_bytes_get_data(file, NULL), g_bytes_get_size(file), false, err);
}

static int make_readable(int dir, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);

    for (guint i = 0; names && i < names->len; i++)
        if (fchmodat(dir, names->pdata[i], strcmp(names->pdata[i], "kernel") ? 0644 : 0755, 0) < 0)
            return error_sys(err, errno, "set the mode of %s", (const char *)names->pdata[i]);
    return names ? 0 : -1;
}

/* gensquashfs only copies the files' bytes. */
static int pack_tree(int work, struct error *err)
{
    g_autofree char *program = process_find("gensquashfs", "squashfs-tools-ng", err);
    const char *const argv[] = { program, "--quiet",     "--all-root", "--compressor",
                                 "lz4",   "--defaults",  "mtime=0",    "--pack-dir",
                                 (TREE),  MODULES_IMAGE, NULL };
    const struct progress quiet = { .hangup_fd = -1 };

    return program ? process_run(argv, work, -1, TOOL_TIMEOUT_MS, &quiet, err) : -1;
}

static int index_tree(int work, struct error *err)
{
    AUTO(closep) int base = dir_open(work, BASE, err);
    const struct jail_tool depmod = {
        .argv =
            (const char *[]){ "depmod", "--basedir", ".", "--config", "/dev/null", RELEASE, NULL },
        .package = "kmod",
        .file = -1,
        .folder = base,
        .wait = wait_for_ms(TOOL_TIMEOUT_MS),
    };

    return base < 0 ? -1 : jail_tool_run(&depmod, err);
}

int modules_pack(int kernel, int work, struct error *err)
{
    AUTO(closep) int stored = dir_open(kernel, KERNEL_MODULES, err);
    AUTO(closep) int modules = stored < 0 ? -1 : dir_ensure(work, TREE "/kernel", err);
    AUTO(closep) int tree = modules < 0 ? -1 : dir_open(work, TREE, err);
    g_autoptr(GPtrArray) names = tree < 0 ? NULL : dir_list(stored, err);
    AUTO(unpacker_freep)
    struct unpacker *unpacker = names ? unpacker_new(UNPACK_MEMORY_BYTES, -1, err) : NULL;

    if (!unpacker)
        return -1;
    for (guint i = 0; i < names->len; i++)
        if (add_file(unpacker, stored, names->pdata[i], tree, err) < 0)
            return -1;
    if (index_tree(work, err) < 0 || make_readable(tree, err) < 0 ||
        make_readable(modules, err) < 0)
        return -1;
    return pack_tree(work, err);
}
