/* What saved memory requires of the host that loads it, beyond the VMM and the accelerator. */
#pragma once

#include "store/manifest.h"
#include "vmm/cpuid.h"
#include "vmm/vmm.h"

/* Plain data. A member that is all zeros requires nothing. */
struct requirements {
    struct cpuid cpuid;
    /* See machine_cpuinfo_digest. It decides only where one side's CPUID is not known. */
    struct digest cpuinfo;
    struct snapshot_version snapshot_version;
};

/* The requirements of memory that a VM of this machine saves on this host. */
struct requirements requirements_here(const struct machine *machine);

struct requirements requirements_of(const struct manifest_memory *memory);
void requirements_store(const struct requirements *required, struct manifest_memory *memory);

/* Read and replace the members "cpuid", "host_cpu" and "snapshot_version" of an object. */
struct requirements requirements_from_json(const json_t *object);
void requirements_to_json(const struct requirements *required, json_t *object);

/* Checks the CPU of some host, for memory that was saved under KVM. */
int requirements_check_cpu(const struct requirements *required, const struct cpuid *cpuid,
                           const struct digest *cpuinfo, struct error *err);

/* Checks this host. A failure is ERROR_UNSUPPORTED, and names what the host lacks. */
int requirements_check(const struct requirements *required, const struct machine *machine,
                       struct error *err);
