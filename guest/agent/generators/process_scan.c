#include "guest/agent/generators/process_scan.h"

#include "base/scope.h"
#include "guest/agent/generators/recognizers.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/scan_state.h"
#include "guest/agent/generators/threads.h"
#include "guest/agent/generators/wiped_pages.h"

#include <string.h>

enum {
    /* A layout takes some KiB of the agent's memory, which is scarce. */
    MAX_KEPT_LAYOUTS = 512,
    MAX_FINDINGS = UINT8_MAX,
    ENTRY_MAX_BYTES = 16 + PROCESS_NAME_BYTES + PROCESS_MAX_FINDINGS,
};

static const struct finding unreadable_code = {
    "code that could not be read", true, OUTCOME_SUSPECTED,
    "it is on FUSE, or its file is damaged, so any generator in it is unseen"
};
static const struct finding code_32_bit = { "a 32-bit program", true, OUTCOME_SUSPECTED,
                                            "only 64-bit code is examined" };
static const struct finding limit_reached = {
    "generators that were not reached", true, OUTCOME_SHARED,
    "the search of one process ends after a million reads, or 16 MiB of renewals"
};

/* Notes a mapped file of code. Returns the address at which the file's variables end, or 0. */
static uint64_t add_module(struct layout *layout, struct module_file *file,
                           const struct mapping *mapping)
{
    struct loaded_module module = { .file = file, .mapping = { mapping->start, mapping->end } };
    const struct loaded_module *known = ITEMS(struct loaded_module, layout->modules);
    size_t count = ITEM_COUNT(struct loaded_module, layout->modules);

    if (file->kind == FILE_UNREADABLE)
        layout->unread = &unreadable_code;
    else if (file->kind == FILE_ELF_32)
        layout->unread = &code_32_bit;
    if (!module_file_base(file, mapping, &module.base))
        return 0;
    if (file->matched &&
        !(count > 0 && known[count - 1].file == file && known[count - 1].base == module.base))
        put_raw(&layout->modules, &module, sizeof(module));
    return module.base + file->data.end;
}

static void read_layout(struct scan *scan, struct process_scan *workload)
{
    struct module_files *files = &workload->files;
    struct layout *layout = &scan->process->layout;
    struct mapping previous = { 0 };
    uint64_t bss_end = 0;
    size_t size;

    scan_proc_file(scan, "maps", &size);

    char *text = (char *)scan->text.data;
    for (struct mapping mapping; maps_next(&text, &mapping); previous = mapping) {
        const struct region region = { { mapping.start, mapping.end }, mapping.is_data };
        const struct small_mapping small = { .range = region.range };
        /* Code mapped apart from the rest of its file is a second view, such as V8 makes. */
        bool is_loaded = mapping.offset == 0 || previous.inode == mapping.inode;

        put_raw(&layout->regions, &region, sizeof(region));
        if (mapping.writes_file && !strstr(mapping.path, " (deleted)")) {
            put_u64(&workload->written_files, mapping.inode);
            put_text(&workload->written_files, mapping.path);
        }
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

/* Replaces the findings and patches of a frozen process. Adds to `stoppable` unless it is NULL. */
static void examine_process(struct process *process, struct process_scan *workload,
                            struct writer *stoppable)
{
    AUTO(scan_clear) struct scan scan = { .process = process, .pagemap = -1 };
    struct layout *layout = &process->layout;

    process->finding_count = 0;
    process->needs_retry = false;
    patches_clear(&process->patches);
    if (layout->regions.size == 0)
        read_layout(&scan, workload);
    if (layout->unread)
        process_report(process, layout->unread);
    for (size_t i = 0; i < ITEM_COUNT(struct loaded_module, layout->modules); i++) {
        const struct loaded_module *loaded = ITEMS(struct loaded_module, layout->modules) + i;

        module_files_keep(&workload->files, loaded->file);
        examine_module(&scan, loaded);
    }
    wiped_pages_examine(&scan);
    if (scan_is_exhausted(&scan))
        process_report(process, &limit_reached);
    /* A process that is at rest has all of its busy threads stopped while the others retry. */
    if (stoppable)
        threads_list_stoppable(&scan, !process->needs_retry && renews_any(process), stoppable);
}

static void list_processes(struct process_scan *workload, const pid_t *pids, size_t count)
{
    AUTO(freep) struct process *before = workload->processes;
    size_t before_count = workload->count;
    size_t next = 0;

    workload->processes = calloc(count + 1, sizeof(*workload->processes));
    workload->count = 0;
    if (!workload->processes)
        abort();
    for (size_t i = 0; i < count; i++) {
        struct process process = { .pid = pids[i], .inner_pid = pids[i] };

        if (!process_identify(&process))
            continue;
        while (next < before_count && before[next].pid < process.pid)
            next++;
        if (next < before_count && before[next].pid == process.pid)
            process_inherit(&process, &before[next]);
        workload->processes[workload->count++] = process;
    }
    for (size_t i = 0; i < before_count; i++)
        process_clear(&before[i]);
}

static bool scan_one(struct process_scan *workload, size_t index, bool again)
{
    struct process *process = &workload->processes[index];

    examine_process(process, workload, again ? &workload->stoppable : NULL);
    if (index >= MAX_KEPT_LAYOUTS)
        layout_clear(&process->layout);
    return !process->needs_retry;
}

void process_scan_init(struct process_scan *workload)
{
    memset(workload, 0, sizeof(*workload));
    module_files_init(&workload->files, recognizers);
}

bool process_scan_run(struct process_scan *workload, const pid_t *pids, size_t count, bool again)
{
    AUTO(freep) bool *scanned = calloc(count + 1, sizeof(bool));
    bool at_rest = true;

    if (!scanned)
        abort();
    list_processes(workload, pids, count);
    module_files_begin_round(&workload->files);
    workload->stoppable.size = 0;
    if (!again)
        workload->written_files.size = 0;
    for (size_t i = 0; again && i < workload->count; i++) {
        scanned[i] = workload->processes[i].needs_retry;
        if (scanned[i] && !scan_one(workload, i, again))
            at_rest = false;
    }
    if (!at_rest)
        return false;
    for (size_t i = 0; i < workload->count; i++)
        if (!scanned[i] && !scan_one(workload, i, again))
            at_rest = false;
    module_files_end_round(&workload->files);

    /*
     * The watched states are kept until all processes are at rest, because a stopped thread cannot
     * show again that it leaves a state alone.
     */
    for (size_t i = 0; at_rest && i < workload->count; i++)
        writer_clear(&workload->processes[i].watched);
    return at_rest;
}

bool process_scan_stop_threads(struct process_scan *workload)
{
    const pid_t *threads = ITEMS(pid_t, workload->stoppable);
    size_t before = workload->stopped.size;

    for (size_t i = 0; i < ITEM_COUNT(pid_t, workload->stoppable); i++)
        if (thread_stop(threads[i]))
            put_raw(&workload->stopped, &threads[i], sizeof(pid_t));
    return workload->stopped.size > before;
}

void process_scan_resume_threads(struct process_scan *workload)
{
    for (size_t i = 0; i < ITEM_COUNT(pid_t, workload->stopped); i++)
        thread_resume(ITEMS(pid_t, workload->stopped)[i]);
    writer_clear(&workload->stopped);
}

void process_scan_add_finding(struct process_scan *workload, size_t index,
                              const struct finding *finding)
{
    process_report(&workload->processes[index], finding);
}

/* The distinct findings of one reply. Findings are constants, and fewer than MAX_FINDINGS exist. */
struct finding_table {
    const struct finding *findings[MAX_FINDINGS];
    uint8_t count;
};

static uint8_t index_of(struct finding_table *table, const struct finding *finding)
{
    uint8_t index = 0;

    while (index < table->count && table->findings[index] != finding)
        index++;
    if (index == MAX_FINDINGS)
        abort();
    if (index == table->count)
        table->findings[table->count++] = finding;
    return index;
}

/* Processes for which the host may refuse a fork come first, in case the reply cannot list all. */
static int urgency(const struct process *process)
{
    bool suspected = false;

    for (size_t i = 0; i < process->finding_count; i++)
        suspected |=
            process->findings[i]->makes_keys && process->findings[i]->outcome == OUTCOME_SUSPECTED;
    return process_shares_keys(process) ? 2 : suspected;
}

static void put_process(const struct process *process, struct finding_table *table,
                        struct writer *reply)
{
    uint8_t indexes[PROCESS_MAX_FINDINGS];

    for (size_t i = 0; i < process->finding_count; i++)
        indexes[i] = index_of(table, process->findings[i]);
    put_u32(reply, (uint32_t)process->inner_pid);
    put_text(reply, process->name);
    put_bytes(reply, indexes, process->finding_count);
}

void process_scan_put_report(const struct process_scan *workload, struct writer *reply)
{
    const struct process *end = workload->processes + workload->count;
    struct finding_table table = { .count = 0 };

    for (const struct process *process = workload->processes; process < end; process++)
        for (size_t i = 0; i < process->finding_count; i++)
            index_of(&table, process->findings[i]);
    put_u8(reply, table.count);
    for (size_t i = 0; i < table.count; i++) {
        const struct finding *finding = table.findings[i];

        put_text(reply, finding->generator);
        put_u8(reply, finding->makes_keys);
        put_u8(reply, finding->outcome);
        put_text(reply, finding->reason ? finding->reason : "");
    }
    put_u32(reply, (uint32_t)workload->count);
    for (int level = 2; level >= 0; level--)
        for (const struct process *process = workload->processes; process < end; process++)
            if (urgency(process) == level && reply->size + ENTRY_MAX_BYTES <= FRAME_MAX_PAYLOAD)
                put_process(process, &table, reply);
}

int process_scan_renew(const struct process_scan *workload, struct error *err)
{
    for (const struct process *process = workload->processes;
         process < workload->processes + workload->count; process++) {
        /* A frozen process can still be killed, as when its time runs out. */
        if (patches_apply(&process->patches, process->thread) < 0 && errno != ESRCH)
            return error_sys(err, errno, "renew the generators of process %d (%s)",
                             process->inner_pid, process->name);
    }
    return 0;
}
