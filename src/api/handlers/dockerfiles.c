/* The route that builds a Dockerfile. Its body is a line of JSON, and then the context's archive.
 */
#include "api/handlers/handlers.h"
#include "api/http/job.h"
#include "api/http/spool.h"
#include "base/tenant.h"
#include "template/dockerfile.h"

enum { HEAD_MAX_BYTES = 8 * 1024 * 1024 };

static void free_head(void *head)
{
    g_byte_array_unref(head);
}

static bool is_whole(const GByteArray *head)
{
    return head && head->len > 0 && head->data[head->len - 1] == '\n';
}

/* The line has the secrets, so it stays in memory. */
int receive_dockerfile_build(struct request *request, const void *data, size_t size,
                             struct error *err)
{
    if (!request->state) {
        request->state = g_byte_array_new();
        request->free_state = free_head;
    }

    GByteArray *head = request->state;
    const char *end = is_whole(head) ? NULL : memchr(data, '\n', size);
    size_t taken = is_whole(head) ? 0 : end ? (size_t)(end - (const char *)data) + 1 : size;
    if (taken > HEAD_MAX_BYTES - head->len)
        return error_set(err, ERROR_LIMIT,
                         "the Dockerfile, its arguments and its secrets are over %d bytes",
                         HEAD_MAX_BYTES);
    g_byte_array_append(head, data, (guint)taken);
    return taken < size ? spool_receive(request, (const char *)data + taken, size - taken, err) : 0;
}

static json_t *run_build(const struct request *request, const struct progress *progress,
                         struct error *err)
{
    struct dockerfile_request build = { .api_key = request->key, .context = request->spool->fd };

    if (dockerfile_read_request(request->json, &build, err) < 0)
        return NULL;

    g_autofree char *name = tenant_new_name(request_tenant(request), build.name);
    build.name = name;
    return dockerfile_build(request->supervisor, &build, progress, err);
}

int handle_dockerfile_build(struct request *request, struct error *err)
{
    g_autoptr(GByteArray) head = TAKE(request->state);

    request->free_state = NULL;
    if (!is_whole(head) || !request->spool)
        return error_set(err, ERROR_INVALID,
                         "the body must be a line of JSON, and then a tar archive");
    json_decref(request->json);
    request->json = json_decode_object(head->data, head->len, err);
    return request->json ? job_reply(request, run_build, err) : -1;
}
