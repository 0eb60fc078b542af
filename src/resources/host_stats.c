#include "resources/host_stats.h"

#include "base/file.h"
#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>

#define CGROUP_ROOT "/sys/fs/cgroup"
#define MEMFD_PREFIX "/memfd:"

enum { TEXT_BYTES = 8192, KIB = 1024, BLOCK_BYTES = 512 };

static const struct resource_stat unbounded = { "", UINT64_MAX, UINT64_MAX };

static const struct cgroup_version {
    const char *limit;
    const char *usage;
    const char *cache[2]; /* the page cache's keys in memory.stat, which leave out memfds */
} cgroup_versions[] = {
    { "memory.max", "memory.current", { "active_file ", "inactive_file " } },
    { "memory.limit_in_bytes",
      "memory.usage_in_bytes",
      { "total_active_file ", "total_inactive_file " } },
};

/* The number after `name` at the start of a line, or 0. */
static uint64_t field(const char *text, const char *name)
{
    for (const char *line = text; *line; line += *line == '\n') {
        if (g_str_has_prefix(line, name))
            return g_ascii_strtoull(line + strlen(name), NULL, 10);
        line = strchrnul(line, '\n');
    }
    return 0;
}

/* A file that is missing reads as empty. */
static const char *read_in(const char *folder, const char *name, char text[TEXT_BYTES])
{
    g_autofree char *path = g_build_filename(folder, name, NULL);

    return io_read_text(AT_FDCWD, path, text, TEXT_BYTES) < 0 ? "" : text;
}

struct resource_stat host_stats_tighter(struct resource_stat a, struct resource_stat b)
{
    struct resource_stat tighter = b.available_bytes < a.available_bytes ? b : a;

    tighter.total_bytes = MIN(a.total_bytes, b.total_bytes);
    return tighter;
}

/*
 * Adds the cgroup `own` and its ancestors up to the root of the mount. In a container, that root is
 * the container's own cgroup.
 */
static void add_ancestors(GPtrArray *folders, const char *mount, const char *own)
{
    g_autofree char *path = g_strdup(strcmp(own, "/") == 0 ? "" : own);

    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        *end = '\0';
        g_ptr_array_add(folders, g_strconcat(mount, path, NULL));
    }
}

GPtrArray *host_stats_find_cgroups(void)
{
    GPtrArray *folders = g_ptr_array_new_with_free_func(g_free);
    char text[TEXT_BYTES];
    g_auto(GStrv) lines = g_strsplit(read_in("/proc/self", "cgroup", text), "\n", 0);

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) parts = g_strsplit(*line, ":", 3);

        if (g_strv_length(parts) == 3 && !*parts[1])
            add_ancestors(folders, CGROUP_ROOT, parts[2]);
        else if (g_strv_length(parts) == 3 && strcmp(parts[1], "memory") == 0)
            add_ancestors(folders, CGROUP_ROOT "/memory", parts[2]);
    }
    return folders;
}

/* A cgroup without a limit shows "max" in v2, and in v1 a number beyond any host's memory. */
static struct resource_stat measure_cgroup(const char *folder, const struct cgroup_version *version,
                                           uint64_t host_bytes)
{
    char text[TEXT_BYTES];
    uint64_t limit = field(read_in(folder, version->limit, text), "");

    if (limit == 0 || limit >= host_bytes)
        return unbounded;

    uint64_t used = field(read_in(folder, version->usage, text), "");
    const char *stat = read_in(folder, "memory.stat", text);
    used -= MIN(used, field(stat, version->cache[0]) + field(stat, version->cache[1]));
    return (struct resource_stat){ "under the limit of the daemon's cgroup", limit,
                                   limit - MIN(limit, used) };
}

struct resource_stat host_stats_memory(const GPtrArray *cgroups)
{
    char text[TEXT_BYTES];
    const char *info = read_in("/proc", "meminfo", text);
    struct resource_stat measured = unbounded;

    if (*info)
        measured = (struct resource_stat){ "on the host", field(info, "MemTotal:") * KIB,
                                           field(info, "MemAvailable:") * KIB };

    uint64_t host_bytes = measured.total_bytes;
    for (guint i = 0; i < cgroups->len; i++)
        for (size_t j = 0; j < COUNT_OF(cgroup_versions); j++)
            measured = host_stats_tighter(
                measured, measure_cgroup(cgroups->pdata[i], &cgroup_versions[j], host_bytes));
    return measured;
}

struct resource_stat host_stats_disk(int dir)
{
    struct statvfs disk;

    /* Some filesystems, such as a tmpfs without a size, count no blocks. */
    if (fstatvfs(dir, &disk) < 0 || disk.f_blocks == 0)
        return unbounded;
    return (struct resource_stat){ "in RAMET_HOME", (uint64_t)disk.f_blocks * disk.f_frsize,
                                   (uint64_t)disk.f_bavail * disk.f_frsize };
}

uint64_t host_stats_private_bytes(pid_t pid)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d", pid);
    char text[TEXT_BYTES];
    const char *status = read_in(folder, "status", text);

    return (field(status, "RssAnon:") + field(status, "VmSwap:") + field(status, "VmPTE:")) * KIB;
}

pid_t host_stats_first_child(pid_t pid)
{
    g_autofree char *folder = g_strdup_printf("/proc/%d/task/%d", pid, pid);
    char text[TEXT_BYTES];

    return (pid_t)field(read_in(folder, "children", text), "");
}

int64_t host_stats_cpu_ns(pid_t pid)
{
    struct timespec time;
    clockid_t clock;

    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) < 0)
        return 0;
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

uint64_t host_stats_own_bytes(void)
{
    struct error ignored; /* a file that is closed meanwhile takes no memory */
    AUTO(closep) int dir = dir_open(AT_FDCWD, "/proc/self/fd", &ignored);
    g_autoptr(GPtrArray) names = dir < 0 ? NULL : dir_list(dir, &ignored);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    uint64_t bytes = host_stats_private_bytes(getpid());

    for (guint i = 0; names && i < names->len; i++) {
        char target[sizeof(MEMFD_PREFIX)] = "";
        struct stat status;

        if (readlinkat(dir, names->pdata[i], target, sizeof(target) - 1) > 0 &&
            strcmp(target, MEMFD_PREFIX) == 0 && fstatat(dir, names->pdata[i], &status, 0) == 0 &&
            g_hash_table_add(seen, GSIZE_TO_POINTER(status.st_ino)))
            bytes += (uint64_t)status.st_blocks * BLOCK_BYTES;
    }
    return bytes;
}

/* /proc/loadavg reads "0.20 0.18 0.12 RUNNABLE/ALL LAST_PID". */
bool host_stats_has_idle_cpu(void)
{
    static _Atomic long cpus;
    char text[128];

    if (!cpus)
        cpus = sysconf(_SC_NPROCESSORS_ONLN);
    io_read_text(AT_FDCWD, "/proc/loadavg", text, sizeof(text));
    text[strcspn(text, "/")] = '\0';

    const char *runnable = strrchr(text, ' ');
    return !runnable || strtol(runnable, NULL, 10) <= cpus;
}
