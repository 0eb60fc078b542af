#include "template/builds.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "template/builder.h"
#include "template/tags.h"

#include <sys/socket.h>

enum {
    BUILDS_KEPT = 100,
    BUILDS_AT_ONCE = 4,
    LOG_MAX_LINES = 10000,
    LOG_MAX_BYTES = 1024 * 1024,
    STATUS_WAIT_MS = 100,
};

enum build_state { BUILD_CREATED, BUILD_QUEUED, BUILD_RUNNING, BUILD_READY, BUILD_FAILED };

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

    enum build_state state;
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
    int threads;
    int running;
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
        return error_set(err, ERROR_LIMIT, "%d builds are running or waiting, which is the limit",
                         BUILDS_KEPT);
    build_free(chosen->data);
    g_queue_delete_link(&builds->all, chosen);
    return 0;
}

json_t *builds_add(struct builds *builds, const json_t *body, struct error *err)
{
    AUTO(plan_clear) struct plan plan = { 0 };

    if (plan_read_request(body, &plan, err) < 0 ||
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
                        .log = g_ptr_array_new_with_free_func(g_free) };
    plan = (struct plan){ 0 };
    g_queue_push_tail(&builds->all, build);
    return json_pack("{s:s, s:s, s:b, s:[s], s:[s], s:o}", "templateID", build->template, "buildID",
                     build->plan.id, "public", false, "names", build->template, "aliases",
                     build->template, "tags", tags_of(build->plan.names));
}

static struct build *find(const struct builds *builds, const char *id, struct error *err)
{
    for (const GList *item = builds->all.head; item; item = item->next)
        if (strcmp(((struct build *)item->data)->plan.id, id) == 0)
            return item->data;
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

static void await_turn(struct build *build)
{
    struct builds *builds = build->builds;

    LOCKED(&builds->lock);
    while (builds->running == BUILDS_AT_ONCE)
        g_cond_wait(&builds->changed, &builds->lock);
    builds->running++;
    build->state = BUILD_RUNNING;
}

static json_t *step_name(const struct build *build, size_t reached)
{
    if (reached == 0 || reached > json_array_size(build->plan.steps))
        return json_string(reached ? "finalize" : "base");
    return json_sprintf("%zu", reached);
}

static void *run(void *data)
{
    struct build *build = data;
    struct builds *builds = build->builds;
    const struct progress progress = { .report = report,
                                       .data = build,
                                       .hangup_fd = builds->stop[0] };
    struct error err = { .message = "the daemon was shut down" };
    size_t reached = 0;

    await_turn(build);

    bool built = !wait_hung_up(builds->stop[0]) &&
                 builder_run(builds->supervisor, &build->plan, &progress, &reached, &err) == 0;
    log_info("build %s of %s %s", build->plan.id, build->template,
             built ? "is ready" : "has failed");

    LOCKED(&builds->lock);
    if (!built)
        build->reason = json_pack("{s:o, s:o}", "message", json_text(err.message), "step",
                                  step_name(build, reached));
    g_clear_pointer(&build->recipe, json_decref);
    build->state = built ? BUILD_READY : BUILD_FAILED;
    builds->running--;
    builds->threads--;
    g_cond_broadcast(&builds->changed);
    return NULL;
}

int builds_start(struct builds *builds, const char *id, json_t *recipe, struct error *err)
{
    LOCKED(&builds->lock);
    struct build *build = find(builds, id, err);

    if (build && build->state != BUILD_CREATED)
        return error_set(err, ERROR_CONFLICT, "build %s has already been started", id);
    if (!build || plan_read_recipe(recipe, &build->plan, err) < 0)
        return -1;

    GThread *thread = g_thread_try_new("build", run, build, NULL);
    if (!thread)
        return error_sys(err, EAGAIN, "start a build");
    g_thread_unref(thread);
    build->recipe = json_incref(recipe);
    build->state = BUILD_QUEUED;
    builds->threads++;
    return 0;
}

json_t *builds_status(struct builds *builds, const char *id, size_t offset, size_t limit,
                      struct error *err)
{
    static const char *const states[] = { "waiting", "waiting", "building", "ready", "error" };
    int64_t until_us = g_get_monotonic_time() + STATUS_WAIT_MS * G_TIME_SPAN_MILLISECOND;
    const struct build *build;

    LOCKED(&builds->lock);
    while ((build = find(builds, id, err)) && build->state < BUILD_READY &&
           build->log->len < offset + limit &&
           g_cond_wait_until(&builds->changed, &builds->lock, until_us))
        continue;
    if (!(build = find(builds, id, err)))
        return NULL;

    json_t *entries = json_array();
    for (size_t i = offset; i < build->log->len && i - offset < limit; i++) {
        const struct log_entry *entry = build->log->pdata[i];
        g_autofree char *time = text_timestamp(entry->wall_ms);
        g_autofree char *text = text_printable(entry->text, -1);

        json_array_append_new(entries, json_pack("{s:s, s:s, s:s}", "timestamp", time, "level",
                                                 "info", "message", text));
    }
    return json_pack("{s:s, s:s, s:s, s:[], s:o, s:O*}", "templateID", build->template, "buildID",
                     id, "status", states[build->state], "logs", "logEntries", entries, "reason",
                     build->reason);
}
