#include "template/builds.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "template/builder.h"
#include "template/tags.h"

#include <sys/socket.h>

enum {
    BUILDS_KEPT = 4096,
    BUILDS_AT_ONCE = 4,
    TENANTS_BUILDS_AT_ONCE = 2,
    TENANTS_BUILDS_MAX = 1024,
    TENANTS_RECIPES_MAX_BYTES = 32 * 1024 * 1024,
    LOG_MAX_LINES = 10000,
    LOG_MAX_BYTES = 1024 * 1024,
    ALL_LOGS_MAX_BYTES = 64 * 1024 * 1024,
    ALL_RECIPES_MAX_BYTES = 256 * 1024 * 1024,
    STATUS_WAIT_MS = 100,
};

enum build_state { BUILD_CREATED, BUILD_QUEUED, BUILD_RUNNING, BUILD_READY, BUILD_FAILED };

static const char *const state_names[] = { "waiting", "waiting", "building", "ready", "error" };

struct log_entry {
    int64_t wall_ms;
    char text[];
};

struct build {
    struct builds *builds;
    struct plan plan;
    char *template;
    /* The plan borrows from this; freed when the build ends, since it may contain a password. */
    json_t *recipe;
    size_t recipe_bytes;

    enum build_state state;
    int64_t created_ms;
    int64_t changed_ms;
    GPtrArray *log;
    size_t log_bytes;
    json_t *reason;
};

struct builds {
    struct supervisor *supervisor;
    int stop[2]; /* shutting down stop[1] ends every wait on stop[0] */

    GMutex lock; /* also guards each build's state, log and reason */
    GCond changed;
    GQueue all; /* oldest first */
    size_t recipe_bytes;
    int threads;
    GQueue running;
};

static void build_free(void *data)
{
    struct build *build = data;

    plan_clear(&build->plan);
    json_decref(build->recipe);
    json_decref(build->reason);
    g_ptr_array_unref(build->log);
    g_free(build->template);
    g_free(build);
}

struct builds *builds_new(struct supervisor *supervisor)
{
    struct builds *builds = g_new0(struct builds, 1);

    *builds = (struct builds){ .supervisor = supervisor, .stop = { -1, -1 } };
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, builds->stop);
    return builds;
}

void builds_free(struct builds *builds)
{
    shutdown(builds->stop[1], SHUT_RDWR);
    g_mutex_lock(&builds->lock);
    while (builds->threads > 0)
        g_cond_wait(&builds->changed, &builds->lock);
    g_mutex_unlock(&builds->lock);
    g_queue_clear_full(&builds->all, build_free);
    closep(&builds->stop[0]);
    closep(&builds->stop[1]);
    g_free(builds);
}

/* A tenant's builds that are queued or running. The administrator has only the daemon's limits. */
struct share {
    int count;
    size_t recipe_bytes;
};

static struct share share_of(const GQueue *queue, const char *tenant)
{
    struct share share = { 0 };

    for (const GList *item = queue->head; item && tenant; item = item->next) {
        const struct build *build = item->data;

        if (build->recipe && g_strcmp0(build->plan.tenant, tenant) == 0) {
            share.count++;
            share.recipe_bytes += build->recipe_bytes;
        }
    }
    return share;
}

/* At the limit, forgets the oldest ended build, or else the oldest that was never started. */
static int make_room(struct builds *builds, struct error *err)
{
    GList *chosen = NULL;

    if (builds->all.length < BUILDS_KEPT)
        return 0;
    for (GList *item = builds->all.head; item; item = item->next) {
        enum build_state state = ((struct build *)item->data)->state;

        if (state >= BUILD_READY || (state == BUILD_CREATED && !chosen))
            chosen = item;
        if (state >= BUILD_READY)
            break;
    }
    if (!chosen)
        return error_set(
            err, ERROR_LIMIT,
            "the maximum number of concurrent template builds, %d, are running or waiting",
            BUILDS_KEPT);
    build_free(chosen->data);
    g_queue_delete_link(&builds->all, chosen);
    return 0;
}

json_t *builds_add(struct builds *builds, const char *tenant, const json_t *body, struct error *err)
{
    AUTO(plan_clear) struct plan plan = { 0 };

    if (plan_read_request(body, tenant, &plan, err) < 0 ||
        tags_check(builds->supervisor->artifacts, plan.names, err) < 0 ||
        spec_check(&(struct spec_request){ .cpus = plan.cpus, .memory_bytes = plan.memory_bytes },
                   err) < 0)
        return NULL;

    LOCKED(&builds->lock);
    if (make_room(builds, err) < 0)
        return NULL;

    struct build *build = g_new0(struct build, 1);
    *build =
        (struct build){ .builds = builds,
                        .plan = plan,
                        .template = tags_template(json_string_value(json_array_get(plan.names, 0))),
                        .created_ms = clock_wall_ms(),
                        .changed_ms = clock_wall_ms(),
                        .log = g_ptr_array_new_with_free_func(g_free) };
    plan = (struct plan){ 0 };
    g_queue_push_tail(&builds->all, build);
    return json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:o}", "templateID", build->template, "buildID",
                     build->plan.id, "public", false, "names", build->template, "aliases",
                     build->template, "tags", tags_of(build->plan.names));
}

static struct build *find(const struct builds *builds, const char *tenant, const char *id,
                          struct error *err)
{
    for (const GList *item = builds->all.head; item; item = item->next) {
        struct build *build = item->data;

        if (strcmp(build->plan.id, id) == 0 &&
            (!tenant || g_strcmp0(build->plan.tenant, tenant) == 0))
            return build;
    }
    error_set(
        err, ERROR_NOT_FOUND,
        "there is no build '%.100s'; the daemon knows its last %d, and none from before it started",
        id, BUILDS_KEPT);
    return NULL;
}

static void add_entry(struct build *build, const char *text)
{
    struct log_entry *entry = g_malloc(sizeof(*entry) + strlen(text) + 1);

    entry->wall_ms = clock_wall_ms();
    memcpy(entry->text, text, strlen(text) + 1);
    g_ptr_array_add(build->log, entry);
    build->log_bytes += strlen(text);
}

static bool log_is_full(const struct build *build)
{
    return build->log->len >= LOG_MAX_LINES || build->log_bytes >= LOG_MAX_BYTES;
}

static void report(void *data, const char *line)
{
    struct build *build = data;

    LOCKED(&build->builds->lock);
    if (log_is_full(build))
        return;
    add_entry(build, line);
    if (log_is_full(build))
        add_entry(build, "the log is full, and the build goes on without it");
}

static void set_state(struct build *build, enum build_state state)
{
    build->state = state;
    build->changed_ms = clock_wall_ms();
}

static gboolean share_a_name(const void *first, const void *second)
{
    const struct build *a = first;
    const struct build *b = second;

    for (size_t i = 0; i < json_array_size(a->plan.names); i++)
        for (size_t j = 0; j < json_array_size(b->plan.names); j++)
            if (json_equal(json_array_get(a->plan.names, i), json_array_get(b->plan.names, j)))
                return true;
    return false;
}

/*
 * Returns the oldest queued build that may run now, or NULL. Builds of one tag take turns, so that
 * equal builds share one result, and none replaces the result that another has just promised.
 */
static struct build *next_build(const struct builds *builds)
{
    g_autoptr(GPtrArray) ahead = g_ptr_array_new();

    for (const GList *item = builds->running.head; item; item = item->next)
        g_ptr_array_add(ahead, item->data);
    for (const GList *item = builds->all.head; item; item = item->next) {
        struct build *build = item->data;

        if (build->state != BUILD_QUEUED ||
            share_of(&builds->running, build->plan.tenant).count == TENANTS_BUILDS_AT_ONCE)
            continue;
        if (!g_ptr_array_find_with_equal_func(ahead, build, share_a_name, NULL))
            return build;
        g_ptr_array_add(ahead, build);
    }
    return NULL;
}

/* Keeps the logs of the newest ended builds. */
static void drop_old_logs(struct builds *builds)
{
    size_t bytes = 0;

    for (const GList *item = builds->all.tail; item; item = item->prev) {
        struct build *build = item->data;

        if (build->state < BUILD_READY)
            continue;
        bytes += build->log_bytes + build->log->len * sizeof(struct log_entry);
        if (bytes > ALL_LOGS_MAX_BYTES && build->log->len > 0) {
            g_ptr_array_unref(build->log);
            build->log = g_ptr_array_new_with_free_func(g_free);
        }
    }
}

static json_t *step_name(const struct build *build, size_t reached)
{
    if (reached == 0 || reached > json_array_size(build->plan.steps))
        return json_string(reached ? "finalize" : "base");
    return json_sprintf("%zu", reached);
}

/* Is called with the lock held, and releases it while the build runs. */
static void run(struct build *build)
{
    struct builds *builds = build->builds;
    const struct progress progress = { .report = report,
                                       .data = build,
                                       .hangup_fd = builds->stop[0] };
    struct error err = { .message = "the daemon was shut down" };
    size_t reached = 0;

    set_state(build, BUILD_RUNNING);
    g_queue_push_tail(&builds->running, build);
    g_mutex_unlock(&builds->lock);

    bool built = !wait_hung_up(builds->stop[0]) &&
                 builder_run(builds->supervisor, &build->plan, &progress, &reached, &err) == 0;
    log_info("build %s of %s %s", build->plan.id, build->template,
             built ? "is ready" : "has failed");

    g_mutex_lock(&builds->lock);
    if (!built)
        build->reason = json_pack("{s:o, s:o}", "message", json_text(err.message), "step",
                                  step_name(build, reached));
    g_clear_pointer(&build->recipe, json_decref);
    builds->recipe_bytes -= build->recipe_bytes;
    g_queue_remove(&builds->running, build);
    set_state(build, built ? BUILD_READY : BUILD_FAILED);
    drop_old_logs(builds);
    g_cond_broadcast(&builds->changed);
}

/* A build that may not run yet is left to the thread whose build is in its way. */
static void *work(void *data)
{
    struct builds *builds = data;

    LOCKED(&builds->lock);
    for (struct build *build; (build = next_build(builds));)
        run(build);
    builds->threads--;
    g_cond_broadcast(&builds->changed);
    return NULL;
}

static int add_thread(struct builds *builds, struct error *err)
{
    GThread *thread = g_thread_try_new("build", work, builds, NULL);

    if (!thread)
        return error_sys(err, EAGAIN, "start a build");
    g_thread_unref(thread);
    builds->threads++;
    return 0;
}

int builds_start(struct builds *builds, const char *tenant, const char *id, json_t *recipe,
                 struct error *err)
{
    size_t bytes = json_dumpb(recipe, NULL, 0, JSON_COMPACT);

    LOCKED(&builds->lock);
    struct build *build = find(builds, tenant, id, err);

    if (build && build->state != BUILD_CREATED)
        return error_set(err, ERROR_CONFLICT, "build %s has already been started", id);
    if (!build || plan_read_recipe(recipe, &build->plan, err) < 0)
        return -1;

    const struct share share = share_of(&builds->all, tenant);
    if (share.count == TENANTS_BUILDS_MAX || share.recipe_bytes + bytes > TENANTS_RECIPES_MAX_BYTES)
        return error_set(err, ERROR_LIMIT,
                         "the maximum number of concurrent template builds is reached: one key may "
                         "have %d, with steps of %d bytes in all",
                         TENANTS_BUILDS_MAX, TENANTS_RECIPES_MAX_BYTES);
    if (bytes > ALL_RECIPES_MAX_BYTES - builds->recipe_bytes)
        return error_set(err, ERROR_LIMIT,
                         "the maximum number of concurrent template builds is reached, since the "
                         "steps of those that wait may have %d bytes",
                         ALL_RECIPES_MAX_BYTES);
    if (builds->threads < BUILDS_AT_ONCE && add_thread(builds, err) < 0)
        return -1;
    build->recipe = json_incref(recipe);
    build->recipe_bytes = bytes;
    builds->recipe_bytes += bytes;
    set_state(build, BUILD_QUEUED);
    return 0;
}

static json_t *log_entries(const struct build *build, size_t offset, size_t limit)
{
    json_t *entries = json_array();

    for (size_t i = offset; i < build->log->len && i - offset < limit; i++) {
        const struct log_entry *entry = build->log->pdata[i];
        g_autofree char *time = text_timestamp(entry->wall_ms);
        g_autofree char *text = text_printable(entry->text, -1);

        json_array_append_new(entries, json_pack("{s:s, s:s, s:s}", "timestamp", time, "level",
                                                 "info", "message", text));
    }
    return entries;
}

json_t *builds_log(struct builds *builds, const char *tenant, const char *id, struct error *err)
{
    LOCKED(&builds->lock);
    const struct build *build = find(builds, tenant, id, err);

    return build ? log_entries(build, 0, SIZE_MAX) : NULL;
}

json_t *builds_list(struct builds *builds, const char *template)
{
    json_t *list = json_array();

    LOCKED(&builds->lock);
    for (const GList *item = builds->all.head; item; item = item->next) {
        const struct build *build = item->data;

        if (strcmp(build->template, template) != 0)
            continue;

        g_autofree char *created = text_timestamp(build->created_ms);
        g_autofree char *changed = text_timestamp(build->changed_ms);
        json_array_append_new(
            list, json_pack("{s:s, s:s, s:s, s:s, s:s*, s:I, s:I, s:o}", "buildID", build->plan.id,
                            "status", state_names[build->state], "createdAt", created, "updatedAt",
                            changed, "finishedAt", build->state >= BUILD_READY ? changed : NULL,
                            "cpuCount", (json_int_t)build->plan.cpus, "memoryMB",
                            (json_int_t)(build->plan.memory_bytes / (int64_t)MIB), "tags",
                            tags_of(build->plan.names)));
    }
    return list;
}

json_t *builds_status(struct builds *builds, const char *tenant, const char *id, size_t offset,
                      size_t limit, struct error *err)
{
    int64_t until_us = g_get_monotonic_time() + STATUS_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    const struct build *build;

    LOCKED(&builds->lock);
    while ((build = find(builds, tenant, id, err)) && build->state < BUILD_READY &&
           build->log->len < offset + limit &&
           g_cond_wait_until(&builds->changed, &builds->lock, until_us))
        continue;
    if (!(build = find(builds, tenant, id, err)))
        return NULL;

    return json_pack("{s:s, s:s, s:s, s:[], s:o, s:O*}", "templateID", build->template, "buildID",
                     id, "status", state_names[build->state], "logs", "logEntries",
                     log_entries(build, offset, limit), "reason", build->reason);
}
