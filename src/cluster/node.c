#include "cluster/node.h"

#include "store/store.h"

static json_t *describe_machine(const struct node_machine *machine)
{
    json_t *versions = machine->version_count ? json_array() : NULL;

    for (size_t i = 0; i < machine->version_count; i++)
        json_array_append_new(versions, snapshot_version_to_json(machine->versions[i]));
    return json_pack("{s:s, s:s, s:o*}", "vmm", machine->vmm, "accel", machine->accel,
                     "snapshot_versions", versions);
}

json_t *node_describe(const struct node *node)
{
    json_t *machines = json_array();

    for (size_t i = 0; i < node->machine_count; i++)
        json_array_append_new(machines, describe_machine(&node->machines[i]));
    return json_pack("{s:s, s:s, s:s, s:b, s:I, s:I, s:I, s:I, s:I, s:o, s:s}", "name", node->name,
                     "address", node->address, "version", node->version, "draining", node->draining,
                     "running", (json_int_t)node->running, "paused", (json_int_t)node->paused,
                     "room", (json_int_t)node->room, "cpus", (json_int_t)node->cpus, "memory_bytes",
                     (json_int_t)node->memory_bytes, "machines", machines, "host_cpu",
                     node->cpuinfo.hex);
}

json_t *node_to_json(const struct node *node)
{
    json_t *value = node_describe(node);
    json_t *cached = json_array();

    for (size_t i = 0; i < node->cached_count; i++)
        json_array_append_new(cached, json_string(node->cached[i]));
    json_object_update_new(value, json_pack("{s:s, s:o, s:o*}", "home", node->incarnation.hex,
                                            "has", cached, "cpuid", cpuid_to_json(&node->cpuid)));
    return value;
}

static void copy_text(char *out, size_t size, const json_t *text)
{
    g_strlcpy(out, json_is_string(text) ? json_string_value(text) : "", size);
}

void node_set_machines(struct node *node, const json_t *machines)
{
    node->machine_count = MIN(json_array_size(machines), NODE_MAX_MACHINES);
    for (size_t i = 0; i < node->machine_count; i++) {
        const json_t *machine = json_array_get(machines, i);
        const json_t *versions = json_object_get(machine, "snapshot_versions");

        copy_text(node->machines[i].vmm, NODE_WORD_BYTES, json_object_get(machine, "vmm"));
        copy_text(node->machines[i].accel, NODE_WORD_BYTES, json_object_get(machine, "accel"));
        node->machines[i].version_count = MIN(json_array_size(versions), NODE_MAX_VERSIONS);
        for (size_t j = 0; j < node->machines[i].version_count; j++)
            node->machines[i].versions[j] = snapshot_version_from_json(json_array_get(versions, j));
    }
}

void node_from_json(const json_t *value, struct node *out)
{
    const json_t *cached = json_object_get(value, "has");

    *out = (struct node){
        .incarnation = digest_from_text(json_get_text(value, "home")),
        .cpuid = cpuid_from_json(json_object_get(value, "cpuid")),
        .cpuinfo = digest_from_text(json_get_text(value, "host_cpu")),
        .draining = json_get_flag(value, "draining"),
        .running = json_get_int(value, "running"),
        .paused = json_get_int(value, "paused"),
        .room = json_get_int(value, "room"),
        .cpus = json_get_int(value, "cpus"),
        .memory_bytes = json_get_int(value, "memory_bytes"),
        .cached_count = MIN(json_array_size(cached), NODE_MAX_CACHED),
    };
    copy_text(out->name, sizeof(out->name), json_object_get(value, "name"));
    copy_text(out->address, sizeof(out->address), json_object_get(value, "address"));
    copy_text(out->version, sizeof(out->version), json_object_get(value, "version"));
    node_set_machines(out, json_object_get(value, "machines"));
    for (size_t i = 0; i < out->cached_count; i++)
        copy_text(out->cached[i], sizeof(out->cached[i]), json_array_get(cached, i));
}

GArray *node_array_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct node));
}
