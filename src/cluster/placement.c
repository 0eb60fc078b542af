#include "cluster/placement.h"

#include "artifacts/snapshots.h"
#include "cluster/membership.h"

/* In running sandboxes for each CPU: how much busier a node may be, and still be chosen. */
enum { WORTH_OF_DATA = 4, WORTH_OF_SELF = 1, WORTH_OF_ROOM = 1000000 };

json_t *placement_wish_saved(const json_t *spec, const char *host_cpu, const char *manifest)
{
    const char *accel = json_get_text(spec, "accel");

    return json_pack("{s:s*, s:s*, s:s*, s:s*}", "vmm", json_get_text(spec, "vmm"), "accel", accel,
                     "host_cpu", g_strcmp0(accel, accel_name(ACCEL_KVM)) == 0 ? host_cpu : NULL,
                     "data", manifest);
}

static const char *unless_automatic(const char *name)
{
    return g_strcmp0(name, "auto") == 0 || (name && !*name) ? NULL : name;
}

json_t *placement_wish_new(struct cluster *cluster, const struct spec_request *request,
                           struct error *err)
{
    AUTO_JSON *snapshot = snapshots_describe(cluster->host, request->from, err);
    const char *id = json_get_text(snapshot, "manifest");

    if (json_get_flag(snapshot, "memory") && !request->boot_disk)
        return placement_wish_saved(snapshot, json_get_text(snapshot, "host_cpu"), id);

    /* The node that tries it says if there is no such thing. */
    AUTO_JSON *image = !snapshot && err->kind == ERROR_NOT_FOUND
                           ? catalog_get(cluster->host->catalog, CATALOG_IMAGES, request->from, err)
                           : NULL;
    if (!snapshot && !image && err->kind != ERROR_NOT_FOUND)
        return NULL;
    return json_pack("{s:s*, s:s*, s:s*}", "vmm", unless_automatic(request->vmm), "accel",
                     unless_automatic(request->accel), "data",
                     id ? id : json_get_text(image, "digest"));
}

static bool grants(const json_t *offer, const json_t *wish, const char *key)
{
    const char *wanted = json_get_text(wish, key);

    return !wanted || g_strcmp0(wanted, json_get_text(offer, key)) == 0;
}

bool placement_suits(const json_t *node, const json_t *wish)
{
    const json_t *machines = json_object_get(node, "machines");

    if (json_get_flag(node, "draining") || !grants(node, wish, "host_cpu"))
        return false;
    for (size_t i = 0; i < json_array_size(machines); i++)
        if (grants(json_array_get(machines, i), wish, "vmm") &&
            grants(json_array_get(machines, i), wish, "accel"))
            return true;
    return false;
}

static bool has_data(const json_t *node, const char *digest)
{
    const json_t *has = json_object_get(node, "has");

    for (size_t i = 0; digest && i < json_array_size(has); i++)
        if (g_str_has_prefix(digest, json_string_value(json_array_get(has, i))))
            return true;
    return false;
}

struct candidate {
    json_t *node;
    double cost;
};

static int cheapest_first(const void *a, const void *b)
{
    const struct candidate *first = a;
    const struct candidate *second = b;

    return (first->cost > second->cost) - (first->cost < second->cost);
}

/* A node's record is up to a second old, so one that says it is full is still tried, last. */
static double cost_of(const json_t *node, const json_t *wish, const char *self)
{
    double cost =
        (double)json_get_int(node, "running") / (double)MAX(json_get_int(node, "cpus"), 1);

    cost += json_get_int(node, "room") > 0 ? 0 : WORTH_OF_ROOM;
    cost += has_data(node, json_get_text(wish, "data")) ? 0 : WORTH_OF_DATA;
    cost += g_strcmp0(json_get_text(node, "name"), self) == 0 ? 0 : WORTH_OF_SELF;

    /* Or all nodes would send their work to the same one. */
    return cost + g_random_double_range(0, 0.25);
}

json_t *placement_sort(const json_t *nodes, const json_t *wish, const char *self)
{
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
    json_t *sorted = json_array();

    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *node = json_array_get(nodes, i);
        const struct candidate candidate = { node, cost_of(node, wish, self) };

        if (placement_suits(node, wish))
            g_array_append_val(candidates, candidate);
    }
    g_array_sort(candidates, cheapest_first);
    for (guint i = 0; i < candidates->len; i++)
        json_array_append(sorted, g_array_index(candidates, struct candidate, i).node);
    return sorted;
}

json_t *placement_rank(struct cluster *cluster, const json_t *wish, struct error *err)
{
    const char *name = json_get_text(wish, "node");
    AUTO_JSON *found = name ? membership_find(cluster, name, err) : membership_list(cluster, err);

    if (!found && err->kind == ERROR_NOT_FOUND)
        error_as(err, ERROR_INVALID); /* a 404 would say that the sandbox is missing */
    if (!found || !name)
        return found ? placement_sort(found, wish, cluster->node) : NULL;
    if (placement_suits(found, wish))
        return json_pack("[O]", found);
    error_set(err, ERROR_CONFLICT, "node %s %s", name,
              json_get_flag(found, "draining")
                  ? "is drained"
                  : "lacks the VMM, the accelerator or the CPU that this needs");
    return NULL;
}
