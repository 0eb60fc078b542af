#include "api/http/job.h"

#include "api/http/failure.h"

#include <fcntl.h>

struct job {
    const struct request *request;
    json_t *(*work)(const struct request *request, const struct progress *progress,
                    struct error *err);
    int socket; /* our own copy: the server may close its descriptor before the work ends */
    GAsyncQueue *lines;
    GThread *thread;
};

static void report(void *data, const char *line)
{
    const struct job *job = data;

    g_async_queue_push(job->lines, json_pack("{s:o}", "progress", json_text(line)));
}

static void *run(void *data)
{
    struct job *job = data;
    const struct progress progress = { .report = report, .data = job, .hangup_fd = job->socket };
    struct error err;
    json_t *result = job->work(job->request, &progress, &err);

    g_async_queue_push(
        job->lines, result ? json_pack("{s:o}", "result", request_plain_names(job->request, result))
                           : json_pack("{s:o}", "error", failure_json(&err)));
    return NULL;
}

static void drop_line(void *line)
{
    json_decref(line);
}

static void job_free(void *data)
{
    struct job *job = data;

    if (job->thread)
        g_thread_join(job->thread);
    g_async_queue_unref(job->lines);
    closep(&job->socket);
    g_free(job);
}

static int next_line(struct request *request, GByteArray *out)
{
    const struct job *job = request->state;
    AUTO_JSON *line = g_async_queue_pop(job->lines);

    json_append_line(out, line);
    return json_object_get(line, "progress") ? STREAM_MORE : STREAM_END;
}

int job_reply(struct request *request,
              json_t *(*work)(const struct request *request, const struct progress *progress,
                              struct error *err),
              struct error *err)
{
    struct job *job = g_new0(struct job, 1);

    *job = (struct job){
        .request = request,
        .work = work,
        .socket = fcntl(request->socket, F_DUPFD_CLOEXEC, 0),
        .lines = g_async_queue_new_full(drop_line),
    };
    request->state = job;
    request->free_state = job_free;
    job->thread = job->socket < 0 ? NULL : g_thread_try_new("job", run, job, NULL);
    if (!job->thread)
        return error_sys(err, job->socket < 0 ? errno : EAGAIN, "start a job");
    return reply_stream(request, "application/x-ndjson", next_line);
}
