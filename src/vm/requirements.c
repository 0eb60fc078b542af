#include "vm/requirements.h"

struct requirements requirements_here(const struct machine *machine)
{
    struct requirements required = { .cpuinfo = machine_cpuinfo_digest(),
                                     .snapshot_version = machine->snapshot_version };

    /*
     * This host's CPU counts, even for a guest that booted on a lesser one: QEMU shows a restored
     * guest the CPUID of its new host.
     */
    if (machine->accel == ACCEL_KVM)
        required.cpuid = cpuid_of_host();
    return required;
}

struct requirements requirements_of(const struct manifest_memory *memory)
{
    return (struct requirements){
        .cpuid = cpuid_from_json(memory->cpuid),
        .cpuinfo = memory->host_cpu,
        .snapshot_version = snapshot_version_from_json(memory->snapshot_version),
    };
}

void requirements_store(const struct requirements *required, struct manifest_memory *memory)
{
    memory->cpuid = cpuid_to_json(&required->cpuid);
    memory->host_cpu = required->cpuinfo;
    memory->snapshot_version = snapshot_version_to_json(required->snapshot_version);
}

struct requirements requirements_from_json(const json_t *object)
{
    return (struct requirements){
        .cpuid = cpuid_from_json(json_object_get(object, "cpuid")),
        .cpuinfo = digest_from_text(json_get_text(object, "host_cpu")),
        .snapshot_version = snapshot_version_from_json(json_object_get(object, "snapshot_version")),
    };
}

static void set_or_delete(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new(object, key, value);
    else
        json_object_del(object, key);
}

void requirements_to_json(const struct requirements *required, json_t *object)
{
    set_or_delete(object, "cpuid", cpuid_to_json(&required->cpuid));
    set_or_delete(object, "host_cpu", json_string(digest_text_or_null(&required->cpuinfo)));
    set_or_delete(object, "snapshot_version", snapshot_version_to_json(required->snapshot_version));
}

int requirements_check_cpu(const struct requirements *required, const struct cpuid *cpuid,
                           const struct digest *cpuinfo, struct error *err)
{
    bool same_cpuinfo = strcmp(required->cpuinfo.hex, cpuinfo->hex) == 0;

    if (cpuid_is_known(&required->cpuid))
        return same_cpuinfo && cpuinfo->hex[0] && !cpuid_is_known(cpuid)
                   ? 0
                   : cpuid_check(&required->cpuid, cpuid, err);
    if (same_cpuinfo || !required->cpuinfo.hex[0])
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "its memory was saved by a ramet that did not record CPUID, so it needs the "
                     "same CPU model and the same flags in /proc/cpuinfo, which a host kernel "
                     "update can change");
}

int requirements_check(const struct requirements *required, const struct machine *machine,
                       struct error *err)
{
    if (machine->accel == ACCEL_KVM) {
        const struct cpuid cpuid = cpuid_of_host();
        const struct digest cpuinfo = machine_cpuinfo_digest();

        if (requirements_check_cpu(required, &cpuid, &cpuinfo, err) < 0)
            return -1;
    }

    g_autofree char *binary =
        program_find_for(&machine->ops->program, required->snapshot_version, 0, err);
    return binary ? 0 : -1;
}
