/*
 * The files are stored as a/NUMBER and b/NUMBER, so nothing that a guest has named reaches the
 * host's filesystem. A binary file gets hunks like any other, since GNU patch does not take git's
 * form for it.
 */
#include "diff/hunks.h"

#include "base/file.h"
#include "base/scope.h"
#include "jail/tool.h"

#include <string.h>

#define COMMAND "diff -a -u -N"
#define NAME "%08u"

enum { TIMEOUT_MS = 120 * 1000 };

static int store(int folder, guint number, GBytes *contents, struct error *err)
{
    g_autofree char *name = g_strdup_printf(NAME, number);
    size_t size = 0;
    const void *data = contents ? g_bytes_get_data(contents, &size) : NULL;

    return size > 0 ? file_write(folder, name, data, size, false, err) : 0;
}

static int collect(void *printed, const void *bytes, size_t size, struct error *err)
{
    (void)err;
    g_string_append_len(printed, bytes, (gssize)size);
    return 0;
}

static int run_diff(const GArray *parts, int scratch, int hangup_fd, GString *printed,
                    struct error *err)
{
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    g_auto(GStrv) argv = g_strsplit(COMMAND " a b", " ", -1);

    if (scratch_create(&folder, scratch, err) < 0)
        return -1;

    AUTO(closep) int before = dir_ensure(folder.fd, "a", err);
    AUTO(closep) int after = before < 0 ? -1 : dir_ensure(folder.fd, "b", err);
    if (after < 0)
        return -1;
    for (guint i = 0; i < parts->len; i++) {
        const struct patch_pair *pair = &g_array_index(parts, struct hunks_job, i).pair;

        if (store(before, i, pair->before.contents, err) < 0 ||
            store(after, i, pair->after.contents, err) < 0)
            return -1;
    }

    const struct jail_tool tool = { .argv = (const char *const *)argv,
                                    .package = "diffutils",
                                    .file = -1,
                                    .folder = folder.fd,
                                    .wait = { clock_monotonic_ms() + TIMEOUT_MS, hangup_fd },
                                    .write = collect,
                                    .data = printed,
                                    .highest_status = 1 };
    return jail_tool_run(&tool, err);
}

int hunks_make(const GArray *jobs, int scratch, int hangup_fd, struct error *err)
{
    g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct hunks_job));
    g_autoptr(GString) printed = g_string_new(NULL);

    for (guint i = 0; i < jobs->len; i++) {
        const struct hunks_job *job = &g_array_index(jobs, struct hunks_job, i);
        struct patch_pair pairs[2];

        for (int j = 0, count = unified_diff_split(job->pair, pairs); j < count; j++)
            g_array_append_vals(parts, &(struct hunks_job){ pairs[j], job->patch }, 1);
    }
    if (parts->len > 0 && run_diff(parts, scratch, hangup_fd, printed, err) < 0)
        return -1;

    /* Each pair that differs starts with diff's command line, as no line of a hunk can. */
    const char *at = printed->str;
    const char *end = at + printed->len;
    for (guint i = 0; i < parts->len; i++) {
        const struct hunks_job *part = &g_array_index(parts, struct hunks_job, i);
        g_autofree char *heading = g_strdup_printf(COMMAND " a/" NAME " ", i);
        const char *next = at;

        if (strncmp(at, heading, strlen(heading)) == 0) {
            next = memmem(at, (size_t)(end - at), "\n" COMMAND, strlen("\n" COMMAND));
            next = next ? next + 1 : end;
        }
        unified_diff_append(part->patch, &part->pair, at, (size_t)(next - at));
        at = next;
    }
    return at == end ? 0 : error_set(err, ERROR_INTERNAL, "diff printed an unknown heading");
}
