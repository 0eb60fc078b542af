/* E2B's routes that list and describe templates and their builds. */
#include "api/handlers/handlers.h"
#include "template/inventory.h"

/* A listed item's place in its list, which is also the token of the page after it. */
static char *place_of(const json_t *item)
{
    const char *template = json_get_text(item, "templateID");

    return template ? g_strdup(template)
                    : g_strconcat(json_get_text(item, "createdAt"), "_",
                                  json_get_text(item, "buildID"), NULL);
}

/*
 * Returns the page of `items` that the query asks for, or all of them if it has no limit. `order`
 * is 1 if their places ascend, and -1 if they descend. `*next` gets the next page's token, if any.
 */
static json_t *take_page(struct request *request, const json_t *items, int order, char **next,
                         struct error *err)
{
    const char *after = request_query(request, "nextToken", "");
    int64_t limit = INT64_MAX;
    json_t *item;
    size_t i;

    if (!items || request_query_int(request, "limit", 1, PAGE_MAX, &limit, err) < 0)
        return NULL;

    json_t *page = json_array();
    json_array_foreach (items, i, item) {
        g_autofree char *place = place_of(item);
        int compared = strcmp(place, after);

        if (*after && (order > 0 ? compared <= 0 : compared >= 0))
            continue;
        if (json_array_size(page) == (size_t)limit) {
            *next = place_of(json_array_get(page, (size_t)limit - 1));
            break;
        }
        json_array_append(page, item);
    }
    return page;
}

static int reply_page(struct request *request, const json_t *items, int order, struct error *err)
{
    g_autofree char *next = NULL;
    json_t *page = take_page(request, items, order, &next, err);

    if (!page)
        return -1;
    reply_json(request, MHD_HTTP_OK, page);
    reply_header(request, NEXT_TOKEN_HEADER, next);
    return 0;
}

int handle_template_list(struct request *request, struct error *err)
{
    AUTO_JSON *templates = inventory_templates(request->artifacts, request->key, err);

    return reply_page(request, templates, 1, err);
}

static json_t *find_template(struct request *request, struct error *err)
{
    return inventory_template(request->artifacts, request->service->builds, request->parameter,
                              err);
}

int handle_template_info(struct request *request, struct error *err)
{
    AUTO_JSON *template = find_template(request, err);
    g_autofree char *next = NULL;
    json_t *page = take_page(request, json_object_get(template, "builds"), -1, &next, err);

    if (!page)
        return -1;
    json_object_set_new(template, "builds", page);
    reply_json(request, MHD_HTTP_OK, TAKE(template));
    reply_header(request, NEXT_TOKEN_HEADER, next);
    return 0;
}

/* Whether the query has no list `name`, or one that includes any of `values`. */
static bool passes(struct request *request, const char *name, const json_t *values)
{
    g_auto(GStrv) wanted = g_strsplit(request_query(request, name, ""), ",", -1);
    const json_t *value;
    size_t i;

    json_array_foreach (values, i, value)
        if (g_strv_contains((const char *const *)wanted, json_string_value(value)))
            return true;
    return !wanted[0];
}

int handle_build_list(struct request *request, struct error *err)
{
    AUTO_JSON *template = find_template(request, err);
    AUTO_JSON *builds = template ? json_array() : NULL;
    json_t *build;
    size_t i;

    json_array_foreach (json_object_get(template, "builds"), i, build) {
        AUTO_JSON *status = json_pack("[O]", json_object_get(build, "status"));

        if (passes(request, "statuses", status) &&
            passes(request, "tags", json_object_get(build, "tags")))
            json_array_append(builds, build);
    }
    return reply_page(request, builds, -1, err);
}
