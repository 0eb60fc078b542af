#include "agent/survey.h"

#include "agent/maps.h"
#include "agent/program.h"
#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"
#include "runtimes/table.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/uio.h>

enum { READ_BYTES = 16 * 1024, FILE_MAX_BYTES = 8 * 1024 * 1024 };

/* Programs whose generators their name already tells. */
enum { NAMED = FACT_PYTHON | FACT_NODE | FACT_JVM | FACT_RUBY | FACT_PERL | FACT_SHELL };

struct path {
    char text[48];
};

static struct path path_of(pid_t pid, const char *file)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, file);
    return path;
}

/* Returns the text, which lies in `buffer`. A file that cannot be read is empty. */
static char *read_whole(pid_t pid, const char *file, struct writer *buffer)
{
    AUTO(closep) int fd = open(path_of(pid, file).text, O_RDONLY | O_CLOEXEC);
    ssize_t count = 1;

    for (buffer->size = 0; count > 0 && buffer->size < FILE_MAX_BYTES;) {
        count = read(fd, writer_extend(buffer, READ_BYTES), READ_BYTES);
        buffer->size -= READ_BYTES - (size_t)MAX(count, 0);
    }
    put_u8(buffer, 0);
    return (char *)buffer->data;
}

bool survey_peek(pid_t pid, uint64_t address, void *data, size_t size)
{
    const struct iovec ours = { .iov_base = data, .iov_len = size };
    const struct iovec theirs = { .iov_base = (void *)address, .iov_len = size };

    return process_vm_readv(pid, &ours, 1, &theirs, 1, 0) == (ssize_t)size;
}

static uint32_t executable_facts(struct survey *survey, pid_t pid)
{
    struct path path = path_of(pid, "exe");
    struct statx file;
    struct statx root;

    /* Reading from FUSE would wait for a server that is frozen. */
    if (statx(AT_FDCWD, path.text, AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &file) < 0 ||
        statx(AT_FDCWD, "/", 0, STATX_MNT_ID, &root) < 0 ||
        (file.stx_mnt_id != root.stx_mnt_id && access("/sys/fs/fuse", F_OK) == 0))
        return 0;

    uint64_t identity = file.stx_ino ^ file.stx_size << 24 ^ (uint64_t)file.stx_dev_minor << 56 ^
                        (uint64_t)file.stx_ctime.tv_nsec << 32;
    struct known_program *known = &survey->programs[file.stx_ino % COUNT_OF(survey->programs)];
    if (known->identity != identity) {
        AUTO(closep) int fd = open(path.text, O_RDONLY | O_CLOEXEC);
        *known = (struct known_program){ .identity = identity, .facts = program_facts(fd) };
    }
    return known->facts;
}

/* Any other source makes Java's default generator a DRBG, which no clock expires. */
static bool java_seed_changed(pid_t pid, struct writer *buffer)
{
    static const char *const files[] = { "cmdline", "environ" };
    static const char option[] = "java.security.egd=";

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        const char *at = read_whole(pid, files[i], buffer);
        const char *end = at + buffer->size;

        while ((at = memmem(at, (size_t)(end - at), option, strlen(option)))) {
            at += strlen(option);
            size_t size = strcspn(at, " \t\n\"'");
            if (size == 0 || (strncmp(at, "file:/dev/random", size) != 0 &&
                              strncmp(at, "file:/dev/urandom", size) != 0))
                return true;
        }
    }
    return false;
}

static void examine(struct survey *survey, struct surveyed *process, struct writer *buffer)
{
    pid_t pid = process->thread;
    struct maps maps;

    maps_parse(read_whole(pid, "maps", buffer), &maps);
    memcpy(process->tables, maps.tables, sizeof(maps.tables));
    if (!(maps.facts & NAMED))
        maps.facts |= executable_facts(survey, pid);
    if ((maps.facts & FACT_JVM) && java_seed_changed(pid, buffer))
        maps.facts |= FACT_JVM_SEED_CHANGED;
    /* smaps is slow, so it is read only when it might tell something. AWS-LC has one such page. */
    if (maps.has_lone_page &&
        maps_count_wiped(read_whole(pid, "smaps", buffer)) > !!(maps.facts & FACT_AWS_LC))
        maps.facts |= FACT_WIPED_PAGE;
    process->mapped_facts = maps.facts;
}

static uint32_t table_facts(const struct surveyed *process)
{
    uint64_t flags = 0;
    struct table table;

    for (int i = 0; i < SURVEY_MAX_TABLES && process->tables[i]; i++)
        if (survey_peek(process->thread, process->tables[i], &table, sizeof(table)))
            flags |= table.flags;
    return (flags & TABLE_PYTHON ? FACT_PYTHON | FACT_PYTHON_HOOK : 0) |
           (flags & TABLE_NUMPY ? FACT_NUMPY_HOOK : 0) |
           (flags & TABLE_NODE ? FACT_NODE | FACT_NODE_HOOK : 0) |
           (flags & TABLE_REFUSED ? FACT_HOOK_REFUSED : 0);
}

/* A process lives on in its other threads when the first has ended, and only they show its memory.
 */
static pid_t living_thread(pid_t pid)
{
    AUTO(closedirp) DIR *threads = opendir(path_of(pid, "task").text);

    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread > 0 && thread != pid)
            return thread;
    }
    return 0;
}

/* False for a zombie. The fields of stat are counted from the one after the name. */
static bool read_status(struct surveyed *process)
{
    enum { MINOR_FAULTS = 8, MAJOR_FAULTS = 10, START_TIME = 20, VIRTUAL_SIZE = 21 };
    char text[1024];

    io_read_text(AT_FDCWD, path_of(process->pid, "stat").text, text, sizeof(text));

    const char *name = strchr(text, '(');
    const char *field = strrchr(text, ')');
    if (!name || !field || field < name || !field[1])
        return false;
    memcpy(process->name, name + 1, MIN((size_t)(field - name - 1), SURVEY_NAME_BYTES - 1));
    process->thread = field[2] == 'Z' ? living_thread(process->pid) : process->pid;
    for (int i = 1; i <= VIRTUAL_SIZE && (field = strchr(field + 1, ' ')); i++) {
        if (i == START_TIME)
            process->started = strtoull(field, NULL, 10);
        else if (i == MINOR_FAULTS || i == MAJOR_FAULTS || i == VIRTUAL_SIZE)
            process->activity = process->activity * 1000003 + strtoull(field, NULL, 10);
    }
    return process->thread;
}

void survey_take(struct survey *survey, const pid_t *pids, size_t count)
{
    AUTO(freep) struct surveyed *before = survey->processes;
    AUTO(writer_clear) struct writer buffer = { 0 };
    size_t before_count = survey->count;
    size_t next = 0;

    survey->processes = calloc(count + 1, sizeof(*survey->processes));
    survey->count = survey->facts = 0;
    if (!survey->processes)
        abort();
    for (size_t i = 0; i < count; i++) {
        struct surveyed process = { .pid = pids[i] };

        if (!read_status(&process))
            continue;
        while (next < before_count && before[next].pid < process.pid)
            next++;

        const struct surveyed *old = next < before_count ? &before[next] : NULL;
        if (old && old->pid == process.pid && old->started == process.started &&
            old->activity == process.activity) {
            process.mapped_facts = old->mapped_facts;
            memcpy(process.tables, old->tables, sizeof(old->tables));
        } else {
            examine(survey, &process, &buffer);
        }
        process.facts = process.mapped_facts | table_facts(&process);
        survey->facts |= process.facts;
        survey->processes[survey->count++] = process;
    }
}

void survey_put(const struct survey *survey, struct writer *reply)
{
    put_u32(reply, (uint32_t)survey->count);
    for (size_t i = 0; i < MIN(survey->count, PROTOCOL_MAX_SURVEYED); i++) {
        put_u32(reply, (uint32_t)survey->processes[i].pid);
        put_text(reply, survey->processes[i].name);
        put_u32(reply, survey->processes[i].facts);
    }
}
