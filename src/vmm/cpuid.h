/*
 * The CPU that KVM offers to guests on a host. A guest chooses its instructions once, so its saved
 * memory can continue only on a CPU that has every feature which the guest may have seen.
 */
#pragma once

#include "base/digest.h"
#include "base/json.h"

enum { CPUID_VENDOR_BYTES = 13, CPUID_REGISTERS = 15 };

/* Plain data. All zeros means that the CPU is not known. */
struct cpuid {
    char vendor[CPUID_VENDOR_BYTES];
    uint8_t address_bits; /* the width of a physical address */
    uint32_t features[CPUID_REGISTERS];
};

/* Returns this host's CPU, which is not known if /dev/kvm cannot be used. Any thread may call. */
struct cpuid cpuid_of_host(void);

/* Returns a digest of cpuid_of_host, for cache keys. */
struct digest cpuid_host_digest(void);

static inline bool cpuid_is_known(const struct cpuid *cpu)
{
    return cpu->vendor[0];
}

/* A CPU that is not known is NULL in JSON. A malformed value is read as far as it makes sense. */
json_t *cpuid_to_json(const struct cpuid *cpu);
struct cpuid cpuid_from_json(const json_t *value);

/* Fails with ERROR_UNSUPPORTED, and names what is missing, unless `offered` covers `saved`. */
int cpuid_check(const struct cpuid *saved, const struct cpuid *offered, struct error *err);
