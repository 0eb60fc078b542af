/* The routes that take or give a container image. */
#include "artifacts/images.h"
#include "api/handlers/caller.h"
#include "api/handlers/handlers.h"
#include "api/http/job.h"
#include "api/http/piped.h"
#include "api/http/spool.h"
#include "artifacts/gc.h"
#include "artifacts/image_import.h"
#include "artifacts/snapshot_image.h"
#include "base/io.h"
#include "base/tenant.h"
#include "image/oci/reference.h"

#include <fcntl.h>
#include <sys/stat.h>

int handle_image_list(struct request *request, struct error *err)
{
    json_t *images = images_list(request->artifacts, request->key, err);

    return images ? reply_json(request, MHD_HTTP_OK, images) : -1;
}

int handle_image_remove(struct request *request, struct error *err)
{
    if (gc_remove_unused(request->artifacts, CATALOG_IMAGES, request->parameter, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

static int read_import(const json_t *body, struct image_request *image, struct error *err)
{
    json_t *login = NULL;

    if (json_field_text(body, "reference", &image->reference, err) < 0 ||
        json_field_text(body, "path", &image->path, err) < 0 ||
        json_field_text(body, "choice", &image->choice, err) < 0 ||
        json_field_text(body, "name", &image->name, err) < 0 ||
        json_field_text(body, "authorities", &image->authorities, err) < 0 ||
        json_field_flag(body, "replace", &image->replace, err) < 0 ||
        json_field_flag(body, "if_missing", &image->only_for_use, err) < 0 ||
        json_field_map(body, "login", &login, err) < 0)
        return -1;
    image->login = login;
    image->only_for_use &= image->reference && !image->name;
    return 0;
}

/* O_NONBLOCK, since opening a FIFO would wait for its writer. */
static int open_path(const char *path, struct error *err)
{
    AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0) {
        error_sys(err, errno, "open %s", path);
        return error_as(err, ERROR_NOT_FOUND);
    }
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return error_set(err, ERROR_INVALID, "%s is neither a file nor a folder", path);
    return take_fd(&fd);
}

static json_t *run_import(const struct request *request, const struct progress *progress,
                          struct error *err)
{
    struct image_request image = { .api_key = request->key };

    if (read_import(request->json, &image, err) < 0)
        return NULL;

    g_autofree char *name = tenant_new_name(request_tenant(request), image.name);
    image.name = name;

    AUTO(closep) int file = image.path ? open_path(image.path, err) : -1;
    image.fd = request->spool ? request->spool->fd : file;
    return image.path && file < 0 ? NULL : image_import(request->artifacts, &image, progress, err);
}

int handle_image_import(struct request *request, struct error *err)
{
    struct image_request image = { 0 };

    if (read_import(request->json, &image, err) < 0 ||
        (image.path && caller_require_local(request, "a path can only be imported", err) < 0))
        return -1;
    if (!image.path == !image.reference || (image.path && image.path[0] != '/'))
        return error_set(err, ERROR_INVALID, "give either a reference or an absolute path");
    return job_reply(request, run_import, err);
}

int handle_image_upload(struct request *request, struct error *err)
{
    if (!request->spool)
        return error_set(err, ERROR_INVALID, "import the image: it is empty");
    json_object_update_new(request->json,
                           json_pack("{s:o, s:o, s:b}", "name",
                                     json_text(request_query(request, "name", NULL)), "choice",
                                     json_text(request_query(request, "choice", NULL)), "replace",
                                     request_query_flag(request, "replace")));
    return job_reply(request, run_import, err);
}

static int send_block(void *fd, const void *bytes, size_t size, struct error *err)
{
    return io_write_all(*(int *)fd, bytes, size) < 0 ? error_sys(err, errno, "send the image") : 0;
}

static struct export export_to(int *fd, const json_t *tag)
{
    return (struct export){
        .tag = json_string_value(tag), .hangup_fd = *fd, .write = send_block, .data = fd
    };
}

static json_t *export_image(const struct request *request, const json_t *tag, int fd,
                            struct error *err)
{
    AUTO_JSON *row = images_find(request->artifacts, request->parameter, err);
    struct export export = export_to(&fd, tag);

    export.row = row;
    return row && images_export(request->artifacts, export, err) == 0 ? json_true() : NULL;
}

static json_t *export_snapshot(const struct request *request, const json_t *tag, int fd,
                               struct error *err)
{
    int result =
        snapshot_image_export(request->artifacts, request->parameter, export_to(&fd, tag), err);

    return result < 0 ? NULL : json_true();
}

static int reply_export(struct request *request, piped_work *work, struct error *err)
{
    const char *tag = request_query(request, "tag", tenant_unqualified(request->parameter));
    AUTO(reference_clear) struct reference reference = { 0 };

    if (strchr(tag, '@') || strstr(tag, "://") || reference_parse(tag, &reference, err) < 0)
        return error_set(err, ERROR_INVALID, "Docker cannot call an image '%.200s'; choose a tag",
                         tag);
    return piped_reply(request, "application/x-tar", work,
                       json_sprintf("%s%s", tag, reference.tag ? "" : ":latest"), err);
}

int handle_image_export(struct request *request, struct error *err)
{
    return reply_export(request, export_image, err);
}

int handle_snapshot_image(struct request *request, struct error *err)
{
    return reply_export(request, export_snapshot, err);
}
