#include "api/handlers/fields.h"

#define RETENTION_MAX_S (INT64_C(36525) * 86400)

int fields_read_timeout(const json_t *body, int64_t fallback_s, int64_t *ttl_ms, struct error *err)
{
    int64_t seconds = fallback_s;

    if (json_field_int(body, "timeout", 0, TTL_MAX_S, &seconds, err) < 0)
        return -1;
    if (seconds < 0)
        return error_set(err, ERROR_INVALID, "timeout is required");
    *ttl_ms = MAX(seconds * 1000, 1);
    return 0;
}

int fields_read_retention(const json_t *body, int64_t *retention_ms, struct error *err)
{
    int64_t seconds = 0;

    if (json_field_int(body, "pausedRetentionSeconds", 1, RETENTION_MAX_S, &seconds, err) < 0)
        return -1;
    *retention_ms = seconds * 1000;
    return 0;
}

int fields_read_node(const struct request *request, const char **node, struct error *err)
{
    if (json_field_text(json_object_get(request->json, "ramet"), "node", node, err) < 0)
        return -1;
    if (*node && !request->service->cluster)
        return error_set(err, ERROR_UNSUPPORTED, "choose a node: " NO_CLUSTER);
    return 0;
}
