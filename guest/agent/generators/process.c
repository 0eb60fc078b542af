#include "guest/agent/generators/process.h"

#include "base/io.h"
#include "base/scope.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

static const struct finding unreadable_code = {
    "code that could not be read", true, OUTCOME_SUSPECTED,
    "it is on FUSE, or its file is damaged, so any generator in it is unseen"
};
static const struct finding narrow_code = { "a 32-bit program", true, OUTCOME_SUSPECTED,
                                            "only 64-bit code is examined" };
static const struct finding too_much = {
    "generators that were not reached", true, OUTCOME_SHARED,
    "the search of one process ends after a million reads, or 16 MiB of renewals"
};

/* When its first thread has ended, only a process's other threads show its memory. */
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

/* The fields of stat are counted from the one after the name. */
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
    process->unsettled = earlier->unsettled;
    process->watched = earlier->watched;
    earlier->watched = (struct writer){ 0 };
    if (earlier->activity != process->activity)
        return;
    process->layout = earlier->layout;
    earlier->layout = (struct layout){ 0 };
}

/* Returns the address at which the file's variables end, or 0. */
static uint64_t add_module(struct layout *layout, struct module_file *file,
                           const struct mapping *mapping)
{
    struct loaded_module module = { .file = file, .mapping = { mapping->start, mapping->end } };
    const struct loaded_module *known = ITEMS(struct loaded_module, layout->modules);
    size_t count = ITEM_COUNT(struct loaded_module, layout->modules);

    if (file->kind == FILE_UNREADABLE)
        layout->unread = &unreadable_code;
    else if (file->kind == FILE_ELF_32)
        layout->unread = &narrow_code;
    if (!module_file_base(file, mapping, &module.base))
        return 0;
    if (file->matched &&
        !(count > 0 && known[count - 1].file == file && known[count - 1].base == module.base))
        put_raw(&layout->modules, &module, sizeof(module));
    return module.base + file->data.end;
}

static void read_layout(struct scan *scan, struct module_files *files)
{
    struct layout *layout = &scan->process->layout;
    struct mapping previous = { 0 };
    uint64_t bss_end = 0;
    size_t size;

    scan_proc_file(scan, "maps", &size);

    char *text = (char *)scan->text.data;
    for (struct mapping mapping; maps_next(&text, &mapping); previous = mapping) {
        const struct region region = { { mapping.start, mapping.end }, mapping.is_data };
        const struct small_mapping small = { .range = region.range };
        /* Code that is apart from the rest of its file is a second view, such as V8 makes. */
        bool is_loaded = mapping.offset == 0 || previous.inode == mapping.inode;

        put_raw(&layout->regions, &region, sizeof(region));
        if (mapping.executable && mapping.inode && is_loaded)
            bss_end = add_module(layout, module_files_get(files, scan->process->thread, &mapping),
                                 &mapping);
        else if (mapping.is_data && !mapping.inode && mapping.start >= bss_end &&
                 mapping.end - mapping.start <= (uint64_t)SMALL_MAPPING_PAGES * PAGE_BYTES)
            put_raw(&layout->small_mappings, &small, sizeof(small));
    }
}

static void examine_module(struct scan *scan, const struct loaded_module *loaded)
{
    struct module_file *file = loaded->file;
    struct module module = {
        .base = loaded->base,
        .span = { loaded->base + file->span.start, loaded->base + file->span.end },
        .data = { loaded->base + file->data.start, loaded->base + file->data.end },
        .bss = { loaded->base + file->bss.start, loaded->base + file->bss.end },
        .loaded = loaded,
    };

    for (size_t i = 0; recognizers[i]; i++) {
        if (!file->matches[i])
            continue;
        module.markers = file->matches[i] & ~MATCHED_SYMBOL;
        module.notes = file->notes[i];
        if (recognizers[i]->examine)
            recognizers[i]->examine(scan, &module);
        else
            scan_report(scan, recognizers[i]->finding);
    }
}

static void scan_clear(struct scan *scan)
{
    writer_clear(&scan->threads);
    writer_clear(&scan->thread_states);
    writer_clear(&scan->visited);
    writer_clear(&scan->text);
    closep(&scan->pagemap);
}

static bool renews_any(const struct process *process)
{
    for (size_t i = 0; i < process->finding_count; i++)
        if (process->findings[i]->outcome == OUTCOME_RENEWED)
            return true;
    return false;
}

void process_scan(struct process *process, struct module_files *files, struct writer *holds)
{
    AUTO(scan_clear) struct scan scan = { .process = process, .pagemap = -1 };
    struct layout *layout = &process->layout;

    process->finding_count = 0;
    process->unsettled = false;
    patches_clear(&process->patches);
    if (layout->regions.size == 0)
        read_layout(&scan, files);
    if (layout->unread)
        process_report(process, layout->unread);
    for (size_t i = 0; i < ITEM_COUNT(struct loaded_module, layout->modules); i++) {
        const struct loaded_module *loaded = ITEMS(struct loaded_module, layout->modules) + i;

        module_files_keep(files, loaded->file);
        examine_module(&scan, loaded);
    }
    wiped_pages_examine(&scan);
    if (scan_is_exhausted(&scan))
        process_report(process, &too_much);
    /* A process that has come to rest stays so while the others take their turn. */
    if (holds)
        threads_put_holds(&scan, !process->unsettled && renews_any(process), holds);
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
