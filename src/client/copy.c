#include "client/copy.h"

#include "base/io.h"
#include "proto/tree.h"

#include <fcntl.h>

/*
 * libarchive and the HTTP client each run their own loop, so the archive is handled on a thread,
 * behind a pipe.
 */
struct worker {
    const struct copy *copy;
    bool packing;
    const GByteArray *head; /* What to send before the archive, or NULL. */
    int end;                /* The worker's end of the pipe, which the worker closes. */
    int other;              /* The HTTP transfer's end of the pipe. */
    GThread *thread;
    bool failed;
    struct error failure;
};

static void *work(void *data)
{
    struct worker *worker = data;
    const struct copy *copy = worker->copy;
    const struct tree_target target = {
        .source = copy->source,
        .destination = copy->destination,
        .make_parents = copy->make_parents,
        .hostile = true,
        .uid = (uid_t)-1,
    };

    if (worker->head)
        io_write_all(worker->end, worker->head->data,
                     worker->head->len); /* The archive fails too. */
    worker->failed = (worker->packing ? tree_pack_some(copy->source, copy->follow, copy->filter,
                                                       worker->end, &worker->failure)
                                      : tree_unpack(worker->end, &target, &worker->failure)) < 0;
    closep(&worker->end);
    return NULL;
}

static int worker_start(struct worker *worker, struct error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_sys(err, errno, "create a pipe");
    worker->end = ends[worker->packing];
    worker->other = ends[!worker->packing];
    worker->thread = g_thread_new("copy", work, worker);
    return 0;
}

static void worker_join(struct worker *worker)
{
    closep(&worker->other);
    g_thread_join(worker->thread);
}

static void on_tick(void *data, uint64_t bytes)
{
    const struct copy *copy = ((const struct worker *)data)->copy;

    if (copy->tick)
        copy->tick(copy->data, bytes);
}

/*
 * If the worker could not write to the pipe, the transfer failed first. Any other failure of the
 * worker is the cause of the transfer's failure.
 */
static int finish_sending(struct worker *worker, int result, struct error *err)
{
    worker_join(worker);
    if (worker->failed && (result == 0 || worker->failure.kind != ERROR_UNAVAILABLE)) {
        *err = worker->failure;
        return -1;
    }
    return result;
}

static char *archive_route(const struct copy *copy, const char *path, const char *more)
{
    g_autofree char *user = copy->user ? client_path("&username=", copy->user, more) : NULL;

    return client_path("/ramet/v1/archive?path=", path, user ? user : more);
}

int copy_in(struct client *client, const struct target *target, const struct copy *copy,
            struct error *err)
{
    g_autofree char *source =
        client_path("&source=", copy->source, copy->make_parents ? "&parents=true" : "");
    g_autofree char *path = archive_route(copy, copy->destination, source);
    struct worker worker = { .copy = copy, .packing = true };

    if (worker_start(&worker, err) < 0)
        return -1;

    const struct call call = { .method = "PUT",
                               .path = path,
                               .upload = worker.other,
                               .target = target,
                               .tick = on_tick,
                               .data = &worker };
    return finish_sending(&worker, client_call(client, &call, NULL, err), err);
}

json_t *copy_to_job(struct client *client, const char *path, const json_t *head,
                    const struct copy *copy, void (*progress)(void *data, const char *line),
                    struct error *err)
{
    g_autoptr(GByteArray) line = g_byte_array_new();
    struct worker worker = { .copy = copy, .packing = true, .head = line };

    json_append_line(line, head);
    if (worker_start(&worker, err) < 0)
        return NULL;

    const struct call call = { .method = "PUT", .path = path, .upload = worker.other };
    AUTO_JSON *result = client_job_call(client, call, progress, NULL, err);
    return finish_sending(&worker, result ? 0 : -1, err) < 0 ? NULL : TAKE(result);
}

static int receive_archive(void *data, const void *bytes, size_t size, struct error *err)
{
    const struct worker *worker = data;

    /* A failed write is harmless if the worker has read the archive's end and skips the padding. */
    if (io_write_all(worker->other, bytes, size) < 0 && worker->failed) {
        *err = worker->failure;
        return -1;
    }
    return 0;
}

int copy_out(struct client *client, const struct target *target, const struct copy *copy,
             struct error *err)
{
    g_autofree char *path = archive_route(copy, copy->source, copy->follow ? "&follow=true" : "");
    struct worker worker = { .copy = copy };
    const struct call call = { .method = "GET",
                               .path = path,
                               .target = target,
                               .receive = receive_archive,
                               .tick = on_tick,
                               .data = &worker };

    if (worker_start(&worker, err) < 0)
        return -1;

    int result = client_call(client, &call, NULL, err);
    worker_join(&worker);
    if (result < 0 && err->kind == ERROR_UNAVAILABLE)
        return error_wrap(err, "the copy was cut short (did a file shrink, or the sandbox end?)");
    if (result == 0 && worker.failed) {
        *err = worker.failure;
        return -1;
    }
    return result;
}
