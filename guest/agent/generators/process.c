#include "guest/agent/generators/process.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

/* Once a process's first thread has ended, /proc shows its memory only under its other threads. */
static pid_t living_thread(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/task", pid);

    AUTO(closedirp) DIR *threads = opendir(path);
    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);
        if (thread > 0 && thread != pid)
            return thread;
    }
    return 0;
}

/* The fields of /proc/PID/stat are counted here from the first field after the name. */
bool process_identify(struct process *process)
{
    enum { MINOR_FAULTS = 8, MAJOR_FAULTS = 10, THREADS = 18, START_TIME = 20, VIRTUAL_SIZE = 21 };
    char path[32];
    char text[1024];

    snprintf(path, sizeof(path), "/proc/%d/stat", process->pid);
    io_read_text(AT_FDCWD, path, text, sizeof(text));

    const char *name = strchr(text, '(');
    const char *field = strrchr(text, ')');
    if (!name || !field || field < name || !field[1])
        return false;
    memcpy(process->name, name + 1, MIN((size_t)(field - name - 1), PROCESS_NAME_BYTES - 1));
    process->thread = field[2] == 'Z' ? living_thread(process->pid) : process->pid;
    for (int i = 1; i <= VIRTUAL_SIZE && (field = strchr(field + 1, ' ')); i++) {
        if (i == THREADS)
            process->thread_count = strtoull(field, NULL, 10);
        else if (i == START_TIME)
            process->started = strtoull(field, NULL, 10);
        else if (i == MINOR_FAULTS || i == MAJOR_FAULTS || i == VIRTUAL_SIZE)
            process->activity = process->activity * 1000003 + strtoull(field, NULL, 10);
    }
    return process->thread;
}

void process_inherit(struct process *process, struct process *earlier)
{
    if (earlier->started != process->started)
        return;
    process->needs_retry = earlier->needs_retry;
    process->watched = earlier->watched;
    earlier->watched = (struct writer){ 0 };
    if (earlier->activity != process->activity)
        return;
    process->layout = earlier->layout;
    earlier->layout = (struct layout){ 0 };
}

static bool shares_keys(const struct finding *finding)
{
    return finding->makes_keys && finding->outcome == OUTCOME_SHARED;
}

void process_report(struct process *process, const struct finding *finding)
{
    for (size_t i = 0; i < process->finding_count; i++)
        if (process->findings[i] == finding)
            return;
    if (process->finding_count < PROCESS_MAX_FINDINGS)
        process->findings[process->finding_count++] = finding;
    else if (shares_keys(finding))
        process->findings[PROCESS_MAX_FINDINGS - 1] = finding;
}

bool process_shares_keys(const struct process *process)
{
    for (size_t i = 0; i < process->finding_count; i++)
        if (shares_keys(process->findings[i]))
            return true;
    return false;
}

void layout_clear(struct layout *layout)
{
    writer_clear(&layout->regions);
    writer_clear(&layout->modules);
    writer_clear(&layout->small_mappings);
    layout->unread = NULL;
}

void process_clear(struct process *process)
{
    layout_clear(&process->layout);
    writer_clear(&process->watched);
    patches_clear(&process->patches);
}
