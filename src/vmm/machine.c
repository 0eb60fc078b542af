/* Which VMM and which accelerator a VM gets. */
#include "base/io.h"
#include "vmm/backend.h"

#include <cpuid.h>
#include <fcntl.h>

static const struct vmm_ops *const backends[] = { &qemu_ops };
static const char *const accel_names[] = { [ACCEL_KVM] = "kvm", [ACCEL_TCG] = "tcg" };

const char *accel_name(enum accel accel)
{
    return accel_names[accel];
}

static void *describe_host_cpu(void *unused)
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

struct digest machine_host_cpu(void)
{
    static GOnce once = G_ONCE_INIT;

    return *(const struct digest *)g_once(&once, describe_host_cpu, NULL);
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
        return error_set(err, ERROR_UNSUPPORTED, "RAMET_VMM must be auto or qemu, not '%s'", vmm);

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

int machine_choose(const char *vmm, const char *accel, struct machine *out, struct error *err)
{
    if (machine_from_names(choice(vmm, "RAMET_VMM", backends[0]->name),
                           choice(accel, "RAMET_ACCEL", cpu_virtualizes() ? "kvm" : "tcg"), out,
                           err) < 0)
        return -1;
    return out->accel == ACCEL_KVM ? check_kvm(err) : 0;
}
