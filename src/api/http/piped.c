#include "api/http/piped.h"

#include "base/io.h"
#include "base/wait.h"

#include <sys/socket.h>

enum { BLOCK_BYTES = 128 * 1024 };

struct piped {
    const struct request *request;
    piped_work *work;
    json_t *data;
    int ours;
    int theirs; /* closed when the work returns */
    GThread *thread;
    json_t *result;
    struct error failure;
};

static void *run(void *data)
{
    struct piped *piped = data;

    piped->result = piped->work(piped->request, piped->data, piped->theirs, &piped->failure);
    closep(&piped->theirs);
    return NULL;
}

static void join(struct piped *piped)
{
    closep(&piped->ours);
    g_clear_pointer(&piped->thread, g_thread_join);
}

static void piped_free(void *data)
{
    struct piped *piped = data;

    join(piped);
    closep(&piped->theirs);
    json_decref(piped->data);
    json_decref(piped->result);
    g_free(piped);
}

int piped_start(struct request *request, piped_work *work, json_t *data, struct error *err)
{
    struct piped *piped = g_new0(struct piped, 1);
    int ends[2] = { -1, -1 };
    int result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);

    *piped = (struct piped){
        .request = request, .work = work, .data = data, .ours = ends[0], .theirs = ends[1]
    };
    request->state = piped;
    request->free_state = piped_free;
    piped->thread = result < 0 ? NULL : g_thread_try_new("piped", run, piped, NULL);
    return piped->thread ? 0 : error_sys(err, result < 0 ? errno : EAGAIN, "start a transfer");
}

void piped_feed(struct request *request, const void *bytes, size_t size)
{
    const struct piped *piped = request->state;

    /* If the work has stopped reading, its result says why. */
    io_write_all(piped->ours, bytes, size);
}

json_t *piped_finish(struct request *request, struct error *err)
{
    struct piped *piped = request->state;

    join(piped);
    if (!piped->result)
        *err = piped->failure;
    return json_incref(piped->result);
}

static int next_block(struct request *request, GByteArray *out)
{
    struct piped *piped = request->state;
    ssize_t count = read(piped->ours, g_byte_array_set_size(out, BLOCK_BYTES)->data, BLOCK_BYTES);

    g_byte_array_set_size(out, (guint)MAX(count, 0));
    if (count > 0)
        return STREAM_MORE;
    join(piped);
    return piped->result && count == 0 ? STREAM_END : STREAM_ABORT;
}

int piped_reply(struct request *request, const char *content_type, piped_work *work, json_t *data,
                struct error *err)
{
    char first;

    if (piped_start(request, work, data, err) < 0)
        return -1;

    /* If the client leaves first, piped_finish closes our end, which tells the work. */
    int ours = ((struct piped *)request->state)->ours;
    if (wait_fd(wait_until_hangup(request->socket), ours, POLLIN, err) == 0 &&
        recv(ours, &first, 1, MSG_PEEK) == 1)
        return reply_stream(request, content_type, next_block);

    AUTO_JSON *result = piped_finish(request, err);
    return result ? reply_empty(request, MHD_HTTP_OK) : -1;
}
