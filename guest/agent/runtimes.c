#include "agent/runtimes.h"

#include "agent/openssl_config.h"
#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>

#define SYSGENID_LINK "/dev/sysgenid"

enum {
    BATCH_ENTRIES = 16,
    /* Java's SecureRandom keeps what it has read from the kernel for 100 ms of the wall clock. */
    JAVA_BUFFER_MS = 102,
    JAVA_MAX_WAIT_MS = 250,
};

static int create_page(const char *path, struct error *err)
{
    AUTO(closep) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);

    return fd < 0 || ftruncate(fd, TABLE_BYTES) < 0 ? error_sys(err, errno, "create %s", path) : 0;
}

int runtimes_prepare(int folder, struct error *err)
{
    if (mkdir(RUNTIME_DIR, 0755) < 0 ||
        move_mount(folder, "", AT_FDCWD, RUNTIME_DIR, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return error_sys(err, errno, "mount " RUNTIME_DIR);
    if (create_page(TABLE_PATH, err) < 0 || create_page(SYSGENID_PATH, err) < 0)
        return -1;
    return symlink(SYSGENID_PATH, SYSGENID_LINK) < 0
               ? error_sys(err, errno, "create " SYSGENID_LINK)
               : 0;
}

static void prepend(const char *name, const char *ours, const char *separator)
{
    const char *theirs = getenv(name);
    AUTO(freep) char *joined = NULL;

    if (!theirs || !*theirs)
        setenv(name, ours, 1);
    else if (!strstr(theirs, ours) && asprintf(&joined, "%s%s%s", ours, separator, theirs) > 0)
        setenv(name, joined, 1);
}

void runtimes_set_environment(void)
{
    char config[PATH_MAX];

    prepend("PYTHONPATH", RUNTIME_DIR "/python", ":");
    prepend("NODE_OPTIONS", "--require " RUNTIME_DIR "/node/hook.cjs", " ");
    if (openssl_config_provide(getenv("OPENSSL_CONF"), RUNTIME_DIR, config))
        setenv("OPENSSL_CONF", config, 1);
}

/* Writes that go to one process in one call. They obey its page protection. */
struct batch {
    struct iovec targets[BATCH_ENTRIES * TABLE_RANGES + 1];
    size_t count;
    struct writer bytes;
};

static void add_range(struct batch *batch, const struct table_range *range)
{
    size_t size = range->size ? MIN(range->size, TABLE_RANGE_MAX_BYTES) : sizeof(range->word);

    if (range->size)
        io_random(writer_extend(&batch->bytes, size), size);
    else
        put_raw(&batch->bytes, &range->word, size);
    batch->targets[batch->count++] = (struct iovec){ (void *)range->address, size };
}

static bool flush(struct batch *batch, pid_t pid)
{
    const struct iovec source = { batch->bytes.data, batch->bytes.size };
    ssize_t count = process_vm_writev(pid, &source, 1, batch->targets, batch->count, 0);

    batch->count = batch->bytes.size = 0;
    errno = count < 0 ? errno : EFAULT;
    return count == (ssize_t)source.iov_len;
}

static bool renew_table(struct batch *batch, pid_t pid, uint64_t address)
{
    struct table_entry entries[BATCH_ENTRIES];
    struct table table;
    uint64_t count = 0;

    if (!survey_peek(pid, address, &table, sizeof(table)) ||
        (table.slots && !survey_peek(pid, table.slots, &count, sizeof(count))))
        return false;
    add_range(batch, &(struct table_range){ .address = address + offsetof(struct table, renewals),
                                            .word = table.renewals + 1 });

    count = MIN(count, TABLE_MAX_SLOTS);
    for (uint64_t first = 0; first < count; first += BATCH_ENTRIES) {
        size_t taken = MIN(count - first, BATCH_ENTRIES);

        if (!survey_peek(pid, table.slots + sizeof(struct table_slots) + first * sizeof(entries[0]),
                         entries, taken * sizeof(entries[0])))
            return false;
        for (const struct table_entry *entry = entries; entry < entries + taken; entry++)
            for (int i = 0;
                 entry->key > TABLE_KEY_REMOVED && i < TABLE_RANGES && entry->ranges[i].address;
                 i++)
                add_range(batch, &entry->ranges[i]);
        if (batch->count > 0 && !flush(batch, pid))
            return false;
    }
    return batch->count == 0 || flush(batch, pid);
}

static void batch_clear(struct batch *batch)
{
    if (batch->bytes.data)
        explicit_bzero(batch->bytes.data, batch->bytes.capacity);
    writer_clear(&batch->bytes);
}

static int renew_tables(const struct survey *survey, struct error *err)
{
    AUTO(batch_clear) struct batch batch = { 0 };

    for (const struct surveyed *process = survey->processes;
         process < survey->processes + survey->count; process++) {
        for (int i = 0; i < SURVEY_MAX_TABLES && (process->facts & FACT_PYTHON_HOOK); i++) {
            /* A frozen process can still be killed, as when its time runs out. */
            if (process->tables[i] && !renew_table(&batch, process->thread, process->tables[i]) &&
                errno != ESRCH)
                return error_sys(err, errno, "renew the generators of process %d (%s)",
                                 process->pid, process->name);
            batch.count = batch.bytes.size = 0;
        }
    }
    return 0;
}

static int count_generation(struct error *err)
{
    AUTO(closep) int fd = open(SYSGENID_PATH, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    uint32_t number = 0;

    if (fd < 0 || pread(fd, &number, sizeof(number), 0) < 0)
        return error_sys(err, errno, "read " SYSGENID_PATH);
    number++;
    if (io_pwrite_all(fd, &number, sizeof(number), 0) < 0)
        return error_sys(err, errno, "write " SYSGENID_PATH);
    return 0;
}

/* Waiting keeps the clock right. Only one that was far ahead of the host's is left ahead. */
static int outlast_java_buffer(int64_t frozen_at_ms, struct error *err)
{
    int64_t target_ms = frozen_at_ms + JAVA_BUFFER_MS;
    const struct timespec target = { target_ms / 1000, target_ms % 1000 * 1000000 };

    if (target_ms - clock_wall_ms() > JAVA_MAX_WAIT_MS &&
        clock_settime(CLOCK_REALTIME, &target) < 0)
        return error_sys(err, errno, "set the clock");
    while (clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &target, NULL) == EINTR)
        continue;
    return 0;
}

int runtimes_renew(struct runtimes *runtimes, const struct survey *survey, bool enabled,
                   struct error *err)
{
    bool java_waits = !runtimes->off && (survey->facts & FACT_JVM);

    if (renew_tables(survey, err) < 0 ||
        ((survey->facts & FACT_AWS_LC) && count_generation(err) < 0) ||
        (java_waits && outlast_java_buffer(runtimes->frozen_at_ms, err) < 0))
        return -1;
    if (enabled && runtimes->off && symlink(SYSGENID_PATH, SYSGENID_LINK) < 0 && errno != EEXIST)
        return error_sys(err, errno, "create " SYSGENID_LINK);
    if (!enabled && !runtimes->off)
        unlink(SYSGENID_LINK);
    runtimes->off = !enabled;
    return 0;
}
