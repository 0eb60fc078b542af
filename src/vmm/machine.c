/* Chooses the VMM and the accelerator for a VM. vmm.h declares these functions. */
#include "base/io.h"
#include "jail/tap.h"
#include "vmm/firecracker/firecracker.h"
#include "vmm/qemu/qemu.h"
#include "vmm/vmm.h"

#include <cpuid.h>
#include <fcntl.h>

/* In order of preference. The last backend runs on any host. */
static const struct vmm_ops *const backends[] = { &firecracker_ops, &qemu_ops };
static const char *const accel_names[] = { [ACCEL_KVM] = "kvm", [ACCEL_TCG] = "tcg" };

const char *accel_name(enum accel accel)
{
    return accel_names[accel];
}

static void *digest_cpuinfo(void *unused)
{
    static const char *const fields[] = { "\nmodel name", "\nflags" };
    g_autoptr(GString) facts = g_string_new(NULL);
    char text[8192];

    (void)unused;
    io_read_text(AT_FDCWD, "/proc/cpuinfo", text, sizeof(text));
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        const char *line = strstr(text, fields[i]);
        if (line)
            g_string_append_len(facts, line, (gssize)strcspn(line + 1, "\n") + 1);
    }

    struct digest digest = digest_of(facts->str, facts->len);
    return g_memdup2(&digest, sizeof(digest));
}

struct digest machine_cpuinfo_digest(void)
{
    static GOnce once = G_ONCE_INIT;

    return *(const struct digest *)g_once(&once, digest_cpuinfo, NULL);
}

/* /dev/kvm alone proves nothing: a software KVM opens, but cannot run a stock kernel. */
static bool cpu_virtualizes(void)
{
    enum { CPUID_1_ECX_VMX = 1 << 5, CPUID_80000001_ECX_SVM = 1 << 2 };
    unsigned eax;
    unsigned ebx;
    unsigned ecx;
    unsigned edx;

    return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & CPUID_1_ECX_VMX)) ||
           (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && (ecx & CPUID_80000001_ECX_SVM));
}

static int check_kvm(struct error *err)
{
    if (!cpu_virtualizes())
        return error_set(err, ERROR_UNSUPPORTED,
                         "KVM was asked for, but this CPU offers neither vmx nor svm; turn on "
                         "nested virtualization, or set RAMET_ACCEL=tcg");
    if (faccessat(AT_FDCWD, "/dev/kvm", R_OK | W_OK, AT_EACCESS) == 0)
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "this CPU can run KVM, but /dev/kvm %s; or set RAMET_ACCEL=tcg to emulate, "
                     "which is slow and no security boundary",
                     errno == ENOENT
                         ? "is missing: load kvm_intel or kvm_amd, enable virtualization in the "
                           "firmware, or pass the device into this container"
                         : "is closed to you: run 'sudo usermod -aG kvm $USER', log in again and "
                           "run 'ramet shutdown'");
}

int machine_from_names(const char *vmm, const char *accel, struct machine *out, struct error *err)
{
    *out = (struct machine){ .hardware = VMM_HARDWARE_VERSION };
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (g_strcmp0(vmm, backends[i]->name) == 0)
            out->ops = backends[i];
    if (!out->ops)
        return error_set(err, ERROR_UNSUPPORTED,
                         "RAMET_VMM must be auto, firecracker or qemu, not '%s'", vmm);

    for (size_t i = 0; i < COUNT_OF(accel_names); i++) {
        if (g_strcmp0(accel, accel_names[i]) == 0) {
            out->accel = (enum accel)i;
            return 0;
        }
    }
    return error_set(err, ERROR_INVALID, "RAMET_ACCEL must be auto, kvm or tcg, not '%s'", accel);
}

static const char *choice(const char *given, const char *variable, const char *automatic)
{
    const char *value = given ? given : g_getenv(variable);

    return value && *value && strcmp(value, "auto") != 0 ? value : automatic;
}

bool machine_is_automatic(const char *vmm)
{
    return !choice(vmm, "RAMET_VMM", NULL);
}

static int check_supports(const struct vmm_ops *ops, bool kvm, int cpus, struct error *err)
{
    if (ops->needs_kvm && !kvm)
        return error_set(err, ERROR_UNSUPPORTED, "%s needs KVM, and %s; RAMET_VMM=qemu can emulate",
                         ops->program.title,
                         cpu_virtualizes() ? "the accelerator is set to tcg"
                                           : "this CPU offers neither vmx nor svm");
    if (cpus > ops->max_cpus)
        return error_set(err, ERROR_INVALID, "%s runs up to %d vCPUs", ops->program.title,
                         ops->max_cpus);
    return 0;
}

/*
 * Whether "auto" may choose this backend. A binary that the user named in the backend's variable is
 * chosen even if it is unusable, so that the user sees the error.
 */
static bool is_offered(const struct vmm_ops *ops, struct error *why_not)
{
    g_autofree char *path = program_find(&ops->program, why_not);

    if (path && ops->needs_tap &&
        (!jail_is_on() || faccessat(AT_FDCWD, TAP_DEVICE, R_OK | W_OK, AT_EACCESS) < 0)) {
        error_set(why_not, ERROR_UNSUPPORTED, "%s needs the jail, and access to " TAP_DEVICE,
                  ops->program.title);
        return program_is_chosen(&ops->program) && jail_is_on();
    }
    return path || program_is_chosen(&ops->program);
}

/* Whether "auto" takes this backend before the last one, which needs nothing to fork cheaply. */
static bool is_preferred(const struct vmm_ops *ops, struct error *why_not)
{
    struct error ignored;

    if (!is_offered(ops, why_not))
        return false;
    return !ops->check_host || ops->check_host(why_not) == 0 ||
           !is_offered(backends[COUNT_OF(backends) - 1], &ignored);
}

static const struct vmm_ops *best_backend(bool kvm, int cpus)
{
    struct error ignored;
    size_t i = 0;

    while (i + 1 < COUNT_OF(backends) && (check_supports(backends[i], kvm, cpus, &ignored) < 0 ||
                                          !is_preferred(backends[i], &ignored)))
        i++;
    return backends[i];
}

int machine_choose(const char *vmm, const char *accel, int cpus, struct machine *out,
                   struct error *err)
{
    accel = choice(accel, "RAMET_ACCEL", cpu_virtualizes() ? "kvm" : "tcg");

    bool kvm = strcmp(accel, accel_name(ACCEL_KVM)) == 0;
    vmm = choice(vmm, "RAMET_VMM", NULL);
    if (machine_from_names(vmm ? vmm : best_backend(kvm, cpus)->name, accel, out, err) < 0 ||
        check_supports(out->ops, kvm, cpus, err) < 0)
        return -1;
    out->cpus = cpus;
    return kvm ? check_kvm(err) : 0;
}

json_t *machine_list_usable(void)
{
    json_t *pairs = json_array();
    struct machine machine;
    struct error ignored;

    for (size_t i = 0; i < COUNT_OF(backends); i++)
        for (size_t j = 0; j < COUNT_OF(accel_names); j++)
            if (machine_choose(backends[i]->name, accel_names[j], 1, &machine, &ignored) == 0 &&
                is_offered(backends[i], &ignored))
                json_array_append_new(
                    pairs, json_pack("{s:s, s:s, s:o}", "vmm", backends[i]->name, "accel",
                                     accel_names[j], "snapshot_versions",
                                     program_list_snapshot_versions(&backends[i]->program)));
    return pairs;
}

bool machine_lacks_better(const struct machine *chosen, struct error *why)
{
    return chosen->ops != backends[0] && !is_preferred(backends[0], why);
}

int machine_check(const struct machine *machine, struct error *err)
{
    g_autofree char *path = program_find(&machine->ops->program, err);
    uint32_t mechanisms;

    return path ? jail_try(&mechanisms, err) : -1;
}
