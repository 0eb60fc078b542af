/* E2B's routes for building templates, and for their tags. */
#include "api/handlers/caller.h"
#include "api/handlers/handlers.h"
#include "api/http/spool.h"
#include "artifacts/build_ids.h"
#include "artifacts/images.h"
#include "base/tenant.h"
#include "template/builds.h"
#include "template/copy.h"
#include "template/tags.h"

int handle_build_add(struct request *request, struct error *err)
{
    json_t *build =
        builds_add(request->service->builds, request_tenant(request), request->json, err);

    return build ? reply_json(request, MHD_HTTP_ACCEPTED, build) : -1;
}

int handle_build_start(struct request *request, struct error *err)
{
    if (builds_start(request->service->builds, request_tenant(request), request->second_parameter,
                     request->json, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_ACCEPTED);
}

int handle_build_status(struct request *request, struct error *err)
{
    int64_t offset = 0;
    int64_t limit = 1000;

    if (request_query_int(request, "logsOffset", 0, INT32_MAX, &offset, err) < 0 ||
        request_query_int(request, "limit", 0, limit, &limit, err) < 0)
        return -1;

    json_t *status = builds_status(request->service->builds, request_tenant(request),
                                   request->second_parameter, (size_t)offset, (size_t)limit, err);
    return status ? reply_json(request, MHD_HTTP_OK, status) : -1;
}

/* The client sends no key with the upload, so the URL carries a ticket for this one file. */
int handle_build_files(struct request *request, struct error *err)
{
    const struct digest scoped = tenant_digest(request_tenant(request), request->second_parameter);
    const char *hash = scoped.hex;
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
    const struct cluster *cluster = request->service->cluster;

    if (!digest_is_valid(hash))
        return error_set(err, ERROR_INVALID, "the hash must be 64 hexadecimal digits");

    g_autofree char *ticket = caller_make_ticket(request, hash);
    g_autofree char *node =
        g_uri_escape_string(cluster ? cluster_node_name(cluster) : "", NULL, FALSE);
    g_autofree char *url = g_strdup_printf(
        "%s://%s/ramet/v1/uploads/%s?%s%s%s", request_is_secure(request) ? "https" : "http",
        host ? host : "localhost", hash, ticket, cluster ? "&node=" : "", node);
    return reply_json(request, MHD_HTTP_CREATED,
                      json_pack("{s:b, s:o}", "present",
                                copy_has_upload(request->artifacts->store, hash), "url",
                                json_text(url)));
}

int handle_build_upload(struct request *request, struct error *err)
{
    const struct spool *spool = request->spool;

    if (!spool)
        return error_set(err, ERROR_INVALID, "the body must be a tar archive");
    if (copy_keep_upload(request->artifacts->store, request->parameter, spool->folder.fd,
                         SPOOL_FILE, spool->fd, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_OK);
}

/* An alias exists if a sandbox can start from it, or if it names a template with any tag. */
int handle_template_alias(struct request *request, struct error *err)
{
    const char *name = request->parameter;
    g_autofree char *template = tags_template(name);
    AUTO_JSON *image = images_find(request->artifacts, name, err);
    AUTO_JSON *found =
        image ? NULL
              : (strchr(name, ':') ? build_ids_resolve : tags_list)(request->artifacts, name, err);

    if (!image && !found && strcmp(name, DEFAULT_IMAGE) != 0)
        return -1;
    return reply_json(
        request, MHD_HTTP_OK,
        json_pack("{s:s, s:b}", "templateID", image ? name : template, "public", false));
}

int handle_tags_assign(struct request *request, struct error *err)
{
    const char *target = "";
    json_t *tags = NULL;

    if (json_field_text(request->json, "target", &target, err) < 0 ||
        json_field_texts(request->json, "tags", &tags, err) < 0)
        return -1;

    json_t *assigned =
        tags_assign(request->artifacts, request_own_name(request, target), tags, err);
    return assigned ? reply_json(request, MHD_HTTP_CREATED, assigned) : -1;
}

int handle_tags_remove(struct request *request, struct error *err)
{
    const char *name = "";
    json_t *tags = NULL;

    /* The path is also that of a snapshot named "tags". */
    if (json_object_size(request->json) == 0)
        return tags_remove_template(request->artifacts, request_own_name(request, "tags"), err) < 0
                   ? -1
                   : reply_empty(request, MHD_HTTP_NO_CONTENT);
    if (json_field_text(request->json, "name", &name, err) < 0 ||
        json_field_texts(request->json, "tags", &tags, err) < 0 ||
        tags_remove(request->artifacts, request_own_name(request, name), tags, err) < 0)
        return -1;
    return reply_empty(request, MHD_HTTP_NO_CONTENT);
}

int handle_tags_list(struct request *request, struct error *err)
{
    json_t *tags = tags_list(request->artifacts, request->parameter, err);

    return tags ? reply_json(request, MHD_HTTP_OK, tags) : -1;
}
