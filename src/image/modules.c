#include "image/modules.h"

#include "base/file.h"
#include "base/process.h"
#include "image/kernel.h"
#include "image/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>

/* depmod wants this layout. The release's name gets into none of the files that it writes. */
#define RELEASE "0.0"
#define TREE "lib/modules/" RELEASE

enum { TOOL_TIMEOUT_MS = 600 * 1000 };

int modules_check_tools(struct error *err)
{
    g_autofree char *depmod = process_find("depmod", "kmod", err);

    return depmod ? 0 : -1;
}

/* Modules are stored uncompressed, so that any kernel and any modprobe can load them. */
static int add_file(int stored, const char *name, int tree, struct error *err)
{
    g_autoptr(GBytes) file = file_read(stored, name, KERNEL_MODULE_MAX_BYTES, err);

    if (!file)
        return -1;

    gsize size;
    const void *data = g_bytes_get_data(file, &size);
    if (kernel_is_module_list(name))
        return file_write(tree, name, data, size, false, err);

    g_autoptr(GBytes) module = unpack_stream(data, size, KERNEL_MODULE_MAX_BYTES, err);
    g_autofree char *path = g_strconcat("kernel/", name, ".ko", NULL);
    if (!module)
        return error_wrap(err, "module %s", name);
    return file_write(tree, path, g_bytes_get_data(module, NULL), g_bytes_get_size(module), false,
                      err);
}

static int make_readable(int dir, struct error *err)
{
    g_autoptr(GPtrArray) names = dir_list(dir, err);

    for (guint i = 0; names && i < names->len; i++)
        if (fchmodat(dir, names->pdata[i], strcmp(names->pdata[i], "kernel") ? 0644 : 0755, 0) < 0)
            return error_sys(err, errno, "set the mode of %s", (const char *)names->pdata[i]);
    return names ? 0 : -1;
}

static int run_tool(const char *package, const char **argv, int work, struct error *err)
{
    g_autofree char *program = process_find(argv[0], package, err);
    const struct progress quiet = { .hangup_fd = -1 };

    argv[0] = program;
    return program ? process_run(argv, work, -1, TOOL_TIMEOUT_MS, &quiet, err) : -1;
}

int modules_pack(int kernel, int work, struct error *err)
{
    const char *index[] = { "depmod", "--basedir", ".", "--config", "/dev/null", RELEASE, NULL };
    const char *pack[] = { "gensquashfs", "--quiet",     "--all-root", "--compressor",
                           "lz4",         "--defaults",  "mtime=0",    "--pack-dir",
                           (TREE),        MODULES_IMAGE, NULL };
    AUTO(closep) int stored = dir_open(kernel, KERNEL_MODULES, err);
    AUTO(closep) int modules = stored < 0 ? -1 : dir_ensure(work, TREE "/kernel", err);
    AUTO(closep) int tree = modules < 0 ? -1 : dir_open(work, TREE, err);
    g_autoptr(GPtrArray) names = tree < 0 ? NULL : dir_list(stored, err);

    if (!names)
        return -1;
    for (guint i = 0; i < names->len; i++)
        if (add_file(stored, names->pdata[i], tree, err) < 0)
            return -1;
    if (run_tool("kmod", index, work, err) < 0 || make_readable(tree, err) < 0 ||
        make_readable(modules, err) < 0)
        return -1;
    return run_tool("squashfs-tools-ng", pack, work, err);
}
