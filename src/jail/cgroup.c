#include "jail/cgroup.h"

#include "base/file.h"
#include "base/io.h"
#include "base/scope.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

#define OWN_LEAF "ramet"
#define VM_PREFIX "vm-"
#define MEMORY_OVERHEAD_BYTES (512 * MIB)

enum {
    /* A guest's page can be charged in the VMM, in the memory image and in a capture. */
    MEMORY_COPIES = 3,
    CPU_PERIOD_US = 100000,
    SPARE_THREADS = 128,
};

static const struct {
    enum jail_mechanism mechanism;
    const char *enable;
    const char *file;
} controllers[] = {
    { JAIL_MEMORY_LIMIT, "+memory", "memory.max" },
    { JAIL_CPU_LIMIT, "+cpu", "cpu.max" },
    { JAIL_PROCESS_LIMIT, "+pids", "pids.max" },
};

static int claimed = -1;
static uint32_t limits;

static bool move_into_leaf(int dir)
{
    g_autofree char *only_us = g_strdup_printf("%d\n", getpid());
    char members[64];

    /* The root cgroup, which has no cgroup.type, is never taken over. */
    io_read_text(dir, "cgroup.procs", members, sizeof(members));
    return strcmp(members, only_us) == 0 && faccessat(dir, "cgroup.type", F_OK, 0) == 0 &&
           (mkdirat(dir, OWN_LEAF, 0755) == 0 || errno == EEXIST) &&
           io_write_text(dir, OWN_LEAF "/cgroup.procs", "0") == 0;
}

uint32_t cgroup_claim(void)
{
    struct error ignored;
    char own[PATH_MAX];

    /* If a hierarchy of version 1 is mounted, the first line does not start with "0::/". */
    if (claimed >= 0 || io_read_text(AT_FDCWD, "/proc/self/cgroup", own, sizeof(own)) < 0 ||
        !g_str_has_prefix(g_strchomp(own), "0::/"))
        return limits;

    bool in_leaf = g_str_has_suffix(own, "/" OWN_LEAF);
    g_autofree char *path =
        g_strconcat("/sys/fs/cgroup", own + strlen("0::"), in_leaf ? "/.." : "", NULL);
    AUTO(closep) int dir = dir_open(AT_FDCWD, path, &ignored);
    if (dir < 0 || (!in_leaf && !move_into_leaf(dir)))
        return 0;
    for (size_t i = 0; i < COUNT_OF(controllers); i++)
        if (io_write_text(dir, "cgroup.subtree_control", controllers[i].enable) == 0)
            limits |= controllers[i].mechanism;

    /* Remove the cgroups of VMMs that ended while no daemon ran. The kernel keeps those in use. */
    g_autoptr(GPtrArray) names = dir_list(dir, &ignored);
    for (guint i = 0; names && i < names->len; i++)
        if (g_str_has_prefix(names->pdata[i], VM_PREFIX))
            unlinkat(dir, names->pdata[i], AT_REMOVEDIR);
    if (limits)
        claimed = take_fd(&dir);
    return limits;
}

/* The name comes from the folder's inode, as the folder is renamed when a VM leaves the pool. */
static char *name_for(int dir)
{
    struct stat status = { 0 };

    fstat(dir, &status);
    return g_strdup_printf(VM_PREFIX "%lx-%lx", status.st_dev, status.st_ino);
}

int cgroup_create(int dir, const struct jail_spec *jail, int *out, struct error *err)
{
    const uint64_t values[COUNT_OF(controllers)] = {
        MEMORY_COPIES * jail->memory_bytes + MEMORY_OVERHEAD_BYTES,
        (uint64_t)(jail->cpus + 1) * CPU_PERIOD_US,
        (uint64_t)jail->cpus + SPARE_THREADS,
    };
    g_autofree char *name = name_for(dir);

    if (claimed < 0 || jail->cpus == 0)
        return 0;
    *out = dir_ensure(claimed, name, err);
    for (size_t i = 0; *out >= 0 && i < COUNT_OF(controllers); i++) {
        g_autofree char *text = g_strdup_printf("%lu", values[i]);

        if ((limits & controllers[i].mechanism) &&
            io_write_text(*out, controllers[i].file, text) < 0)
            return error_sys(err, errno, "set %s for the VMM", controllers[i].file);
    }
    return *out < 0 ? error_wrap(err, "the VMM's cgroup") : 0;
}

void cgroup_remove(int dir)
{
    g_autofree char *name = name_for(dir);

    if (claimed >= 0)
        unlinkat(claimed, name, AT_REMOVEDIR);
}
