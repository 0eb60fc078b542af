/*
 * Runs the agent's recognizers on stopped processes of this machine, to try a library's new version
 * without a guest. As root: kill -STOP PID; find-generators [--renew] PID...
 */
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/generators/process_scan.h"

#include <string.h>

static void print_findings(const struct process *process)
{
    static const char *const outcomes[OUTCOME_COUNT] = { "renewed", "kept", "shared", "suspected" };

    for (size_t i = 0; i < process->finding_count; i++) {
        const struct finding *finding = process->findings[i];

        printf("%d\t%s\t%s%s\t%s\n", process->pid, outcomes[finding->outcome], finding->generator,
               finding->makes_keys ? " (keys)" : "", finding->reason ? finding->reason : "");
    }
    if (process->needs_retry)
        printf("%d\ta generator is in the middle of a change\n", process->pid);
}

int main(int argc, char **argv)
{
    static struct process_scan scan;
    bool renew = argc > 1 && strcmp(argv[1], "--renew") == 0;
    AUTO(writer_clear) struct writer pids = { 0 };
    struct error err;

    process_scan_init(&scan);
    for (int i = 1 + renew; i < argc; i++) {
        pid_t pid = (pid_t)strtol(argv[i], NULL, 10);
        put_raw(&pids, &pid, sizeof(pid));
    }
    /* The second scan uses the recognizers' notes, as every later scan in a guest does. */
    for (int round = 1; round <= 2; round++) {
        int64_t start_us = clock_monotonic_us();

        process_scan_run(&scan, ITEMS(pid_t, pids), ITEM_COUNT(pid_t, pids), false);
        fprintf(stderr, "scan %d took %.2f ms\n", round, clock_ms_since(start_us));
    }
    for (size_t i = 0; i < scan.count; i++)
        print_findings(&scan.processes[i]);
    if (renew && process_scan_renew(&scan, &err) < 0) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    return 0;
}
