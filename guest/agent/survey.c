#include "guest/agent/survey.h"

#include "base/scope.h"
#include "guest/agent/generators/tracing.h"

#include <string.h>

enum {
    /* A layout takes some KiB of the agent's memory, which is scarce. */
    MAX_KEPT_LAYOUTS = 512,
    MAX_FINDINGS = UINT8_MAX,
    ENTRY_MAX_BYTES = 16 + PROCESS_NAME_BYTES + PROCESS_MAX_FINDINGS,
};

static void list_processes(struct survey *survey, const pid_t *pids, size_t count)
{
    AUTO(freep) struct process *before = survey->processes;
    size_t before_count = survey->count;
    size_t next = 0;

    survey->processes = calloc(count + 1, sizeof(*survey->processes));
    survey->count = 0;
    if (!survey->processes)
        abort();
    for (size_t i = 0; i < count; i++) {
        struct process process = { .pid = pids[i] };

        if (!process_identify(&process))
            continue;
        while (next < before_count && before[next].pid < process.pid)
            next++;
        if (next < before_count && before[next].pid == process.pid)
            process_inherit(&process, &before[next]);
        survey->processes[survey->count++] = process;
    }
    for (size_t i = 0; i < before_count; i++)
        process_clear(&before[i]);
}

static bool scan_one(struct survey *survey, size_t index, bool again)
{
    struct process *process = &survey->processes[index];

    process_scan(process, &survey->files, again ? &survey->settled : NULL);
    if (index >= MAX_KEPT_LAYOUTS)
        layout_clear(&process->layout);
    return !process->unsettled;
}

bool survey_take(struct survey *survey, const pid_t *pids, size_t count, bool again)
{
    AUTO(freep) bool *scanned = calloc(count + 1, sizeof(bool));
    bool at_rest = true;

    if (!scanned)
        abort();
    list_processes(survey, pids, count);
    module_files_begin_round(&survey->files);
    survey->settled.size = 0;
    for (size_t i = 0; again && i < survey->count; i++) {
        scanned[i] = survey->processes[i].unsettled;
        if (scanned[i] && !scan_one(survey, i, again))
            at_rest = false;
    }
    if (!at_rest)
        return false;
    for (size_t i = 0; i < survey->count; i++)
        if (!scanned[i] && !scan_one(survey, i, again))
            at_rest = false;
    module_files_end_round(&survey->files);

    /* Not before all are at rest: a held thread cannot show again that it leaves a state alone. */
    for (size_t i = 0; at_rest && i < survey->count; i++)
        writer_clear(&survey->processes[i].watched);
    return at_rest;
}

bool survey_hold(struct survey *survey)
{
    const pid_t *threads = ITEMS(pid_t, survey->settled);
    size_t before = survey->held.size;

    for (size_t i = 0; i < ITEM_COUNT(pid_t, survey->settled); i++)
        if (tracing_stop(threads[i]))
            put_raw(&survey->held, &threads[i], sizeof(pid_t));
    return survey->held.size > before;
}

void survey_release(struct survey *survey)
{
    for (size_t i = 0; i < ITEM_COUNT(pid_t, survey->held); i++)
        tracing_release(ITEMS(pid_t, survey->held)[i]);
    writer_clear(&survey->held);
}

void survey_add_finding(struct survey *survey, size_t index, const struct finding *finding)
{
    process_report(&survey->processes[index], finding);
}

/* Findings are constants, and there are fewer of them than the table holds. */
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

/* Processes that the host may refuse come first, in case the reply cannot hold all. */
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
    put_u32(reply, (uint32_t)process->pid);
    put_text(reply, process->name);
    put_bytes(reply, indexes, process->finding_count);
}

void survey_put(const struct survey *survey, struct writer *reply)
{
    const struct process *end = survey->processes + survey->count;
    struct finding_table table = { .count = 0 };

    for (const struct process *process = survey->processes; process < end; process++)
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
    put_u32(reply, (uint32_t)survey->count);
    for (int level = 2; level >= 0; level--)
        for (const struct process *process = survey->processes; process < end; process++)
            if (urgency(process) == level && reply->size + ENTRY_MAX_BYTES <= FRAME_MAX_PAYLOAD)
                put_process(process, &table, reply);
}

int survey_renew(const struct survey *survey, struct error *err)
{
    for (const struct process *process = survey->processes;
         process < survey->processes + survey->count; process++) {
        /* A frozen process can still be killed, as when its time runs out. */
        if (patches_apply(&process->patches, process->thread) < 0 && errno != ESRCH)
            return error_sys(err, errno, "renew the generators of process %d (%s)", process->pid,
                             process->name);
    }
    return 0;
}
