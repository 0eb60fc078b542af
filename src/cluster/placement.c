#include "cluster/placement.h"

#include "artifacts/build_ids.h"

/* In running sandboxes for each CPU: how much busier a node may be, and still be chosen. */
enum { COST_UNCACHED = 4, COST_REMOTE = 1, COST_FULL = 1000000 };

static void require(char out[NODE_WORD_BYTES], const char *name)
{
    g_strlcpy(out, name && strcmp(name, "auto") != 0 ? name : "", NODE_WORD_BYTES);
}

static struct placement_request request_of(const char *vmm, const char *accel,
                                           const struct requirements *memory, const char *data)
{
    struct placement_request request = { .data = digest_from_text(data) };

    require(request.vmm, vmm);
    require(request.accel, accel);
    if (memory)
        request.memory = *memory;
    return request;
}

struct placement_request placement_for_saved(const struct spec *spec,
                                             const struct requirements *memory, const char *data)
{
    return request_of(spec->machine.ops->name, accel_name(spec->machine.accel), memory, data);
}

int placement_for_new(struct cluster *cluster, const struct spec_request *spec,
                      struct placement_request *out, struct error *err)
{
    AUTO_JSON *row = build_ids_resolve(cluster->artifacts, spec->from, err);
    const json_t *snapshot = json_object_get(row, "summary");
    const char *manifest = json_get_text(row, "manifest");

    if (json_get_flag(snapshot, "memory") && !spec->boot_disk) {
        const struct requirements memory = requirements_from_json(snapshot);

        *out = request_of(json_get_text(snapshot, "vmm"), json_get_text(snapshot, "accel"), &memory,
                          manifest);
        return 0;
    }

    /* If there is no such image either, the node that tries to start the sandbox says so. */
    AUTO_JSON *image =
        !snapshot && err->kind == ERROR_NOT_FOUND
            ? catalog_get(cluster->artifacts->catalog, CATALOG_IMAGES, spec->from, err)
            : NULL;
    if (!snapshot && !image && err->kind != ERROR_NOT_FOUND)
        return -1;
    *out = request_of(spec->vmm, spec->accel, NULL,
                      manifest ? manifest : json_get_text(image, "digest"));
    return 0;
}

static bool satisfies(const char *offered, const char *wanted)
{
    return !*wanted || strcmp(wanted, offered) == 0;
}

/* A node that names no versions runs an earlier release, and is left to try. */
static bool loads(const struct node_machine *machine, struct snapshot_version saved)
{
    for (size_t i = 0; i < machine->version_count; i++)
        if (snapshot_version_loads(machine->versions[i], saved))
            return true;
    return !saved.major || machine->version_count == 0;
}

static int check_suits(const struct node *node, const struct placement_request *request,
                       struct error *err)
{
    const struct snapshot_version version = request->memory.snapshot_version;

    if (node->draining)
        return error_set(err, ERROR_CONFLICT, "node %s is drained", node->name);
    for (size_t i = 0; i < node->machine_count; i++) {
        const struct node_machine *machine = &node->machines[i];

        if (!satisfies(machine->vmm, request->vmm) || !satisfies(machine->accel, request->accel))
            continue;
        if (!loads(machine, version))
            return error_set(err, ERROR_CONFLICT,
                             "node %s has no %s that loads snapshot version %d.%d", node->name,
                             machine->vmm, version.major, version.minor);
        /* Only under KVM has a guest seen the host's CPU. */
        if (strcmp(request->accel, accel_name(ACCEL_KVM)) == 0 &&
            requirements_check_cpu(&request->memory, &node->cpuid, &node->cpuinfo, err) < 0)
            return error_set(err, ERROR_CONFLICT, "node %s cannot run it: %s", node->name,
                             err->message);
        return 0;
    }
    return error_set(err, ERROR_CONFLICT,
                     "node %s lacks the VMM or the accelerator that this needs", node->name);
}

bool placement_suits(const struct node *node, const struct placement_request *request)
{
    struct error ignored;

    return check_suits(node, request, &ignored) == 0;
}

static bool has_cached(const struct node *node, const struct digest *data)
{
    for (size_t i = 0; i < node->cached_count; i++)
        if (g_str_has_prefix(data->hex, node->cached[i]))
            return true;
    return false;
}

struct candidate {
    const struct node *node;
    double cost;
};

static int cheapest_first(const void *a, const void *b)
{
    const struct candidate *first = a;
    const struct candidate *second = b;

    return (first->cost > second->cost) - (first->cost < second->cost);
}

/* A node's record is up to a second old, so a node that says it is full is still tried, last. */
static double cost_of(const struct node *node, const struct placement_request *request,
                      const char *self)
{
    double cost = (double)node->running / (double)MAX(node->cpus, 1);

    cost += node->room > 0 ? 0 : COST_FULL;
    cost += has_cached(node, &request->data) ? 0 : COST_UNCACHED;
    cost += strcmp(node->name, self) == 0 ? 0 : COST_REMOTE;

    /* Without some chance, all nodes would send their work to the same node. */
    return cost + g_random_double_range(0, 0.25);
}

GArray *placement_sort(const GArray *nodes, const struct placement_request *request,
                       const char *self)
{
    g_autoptr(GArray) candidates = g_array_new(FALSE, FALSE, sizeof(struct candidate));
    GArray *sorted = node_array_new();

    for (guint i = 0; i < nodes->len; i++) {
        const struct node *node = node_at(nodes, i);
        const struct candidate candidate = { node, cost_of(node, request, self) };

        if (placement_suits(node, request))
            g_array_append_val(candidates, candidate);
    }
    g_array_sort(candidates, cheapest_first);
    for (guint i = 0; i < candidates->len; i++)
        g_array_append_vals(sorted, g_array_index(candidates, struct candidate, i).node, 1);
    return sorted;
}

static int find_named(struct cluster *cluster, const struct placement_request *request,
                      struct node *out, struct error *err)
{
    /* A 404 would say that the sandbox is missing. */
    if (membership_find(cluster, request->node, out, err) < 0)
        return err->kind == ERROR_NOT_FOUND ? error_as(err, ERROR_INVALID) : -1;
    return check_suits(out, request, err);
}

GArray *placement_rank(struct cluster *cluster, const struct placement_request *request,
                       struct error *err)
{
    struct node named;

    if (request->node)
        return find_named(cluster, request, &named, err) < 0
                   ? NULL
                   : g_array_append_vals(node_array_new(), &named, 1);

    g_autoptr(GArray) nodes = membership_list(cluster, err);
    return nodes ? placement_sort(nodes, request, cluster->node) : NULL;
}

int placement_explain(struct cluster *cluster, const struct placement_request *request,
                      struct error *err)
{
    g_autoptr(GArray) nodes = membership_list(cluster, err);

    for (guint i = 0; nodes && i < nodes->len; i++)
        if (!node_at(nodes, i)->draining && check_suits(node_at(nodes, i), request, err) < 0)
            return error_set(err, ERROR_LIMIT, "no node suits it; for one, %s", err->message);
    return nodes ? error_set(err, ERROR_LIMIT, "every node is drained") : -1;
}
