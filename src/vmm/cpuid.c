#include "vmm/cpuid.h"

#include "base/lock.h"
#include "base/scope.h"

#include <fcntl.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

enum { EAX, EBX, ECX, EDX };
enum { MAX_ENTRIES = 256, REGISTER_BITS = 32, MAX_NAMED = 24 };

#define ADDRESS_SIZES_LEAF 0x80000008

/*
 * The registers of CPUID that hold feature bits, with the bits' names from bit 0 upward. A bit that
 * is "?" or past the end has no name here, but is compared like any other. A bit that is "-" is not
 * compared, because a guest cannot come to depend on it: the VMMs hide or emulate it, it mirrors
 * another bit or the guest's own state, or it is only a hint. Updates of a host's microcode or
 * kernel do take such bits away.
 */
static const struct feature_register {
    const char *key; /* LEAF.SUBLEAF.REGISTER, as it is stored */
    uint32_t leaf;
    uint32_t subleaf;
    int number;
    const char *names;
} registers[CPUID_REGISTERS] = {
    { "1.0.ecx", 1, 0, ECX,
      "sse3 pclmulqdq dtes64 - - - - - - ssse3 - - fma cx16 - pdcm "
      "? pcid - sse4_1 sse4_2 x2apic movbe popcnt - aes xsave - avx f16c rdrand -" },
    { "1.0.edx", 1, 0, EDX,
      "fpu vme de pse tsc msr pae mce cx8 apic ? sep mtrr pge mca cmov "
      "pat pse36 - clflush ? ds - mmx fxsr sse sse2 - - - ? -" },
    { "7.0.ebx", 7, 0, EBX,
      "fsgsbase tsc_adjust sgx bmi1 hle avx2 - smep bmi2 - invpcid rtm - - mpx - "
      "avx512f avx512dq rdseed adx smap avx512ifma ? clflushopt clwb intel_pt avx512pf avx512er "
      "avx512cd sha_ni avx512bw avx512vl" },
    { "7.0.ecx", 7, 0, ECX,
      "prefetchwt1 avx512vbmi umip pku - waitpkg avx512_vbmi2 shstk gfni vaes vpclmulqdq "
      "avx512_vnni avx512_bitalg - avx512_vpopcntdq ? "
      "la57 - - - - - rdpid keylocker bus_lock_detect - ? movdiri movdir64b enqcmd sgx_lc pks" },
    { "7.0.edx", 7, 0, EDX,
      "? ? avx512_4vnniw avx512_4fmaps - uintr ? ? avx512_vp2intersect - - - ? - serialize - "
      "tsxldtrk ? - arch_lbr ibt ? amx_bf16 avx512_fp16 amx_tile amx_int8 spec_ctrl intel_stibp "
      "flush_l1d arch_capabilities core_capabilities spec_ctrl_ssbd" },
    { "7.1.eax", 7, 1, EAX,
      "sha512 sm3 sm4 rao_int avx_vnni avx512_bf16 lass cmpccxadd ? ? - - - ? ? ? "
      "? fred lkgs wrmsrns ? amx_fp16 ? avx_ifma ? ? lam" },
    { "7.1.edx", 7, 1, EDX,
      "? ? ? ? avx_vnni_int8 avx_ne_convert ? ? amx_complex ? avx_vnni_int16 ? ? ? prefetchiti ? "
      "? ? ? avx10 ? apx" },
    { "7.2.edx", 7, 2, EDX, "intel_psfd ipred_ctrl rrsba_ctrl ddpd_u bhi_ctrl -" },
    { "d.0.eax", 0xd, 0, EAX,
      "x87_state sse_state avx_state mpx_bounds_state mpx_control_state avx512_opmask_state "
      "avx512_upper_state avx512_high_state ? pkru_state ? ? ? ? ? ? "
      "? amx_config_state amx_data_state apx_state" },
    { "d.1.eax", 0xd, 1, EAX, "xsaveopt xsavec xgetbv1 xsaves xfd" },
    { "40000001.0.eax", 0x40000001, 0, EAX,
      "kvmclock - - kvmclock2 kvm_async_pf kvm_steal_time kvm_pv_eoi kvm_pv_unhalt ? "
      "kvm_pv_tlb_flush - kvm_pv_ipi kvm_poll_control kvm_pv_sched_yield kvm_async_pf_int - "
      "- - ? ? ? ? ? ? -" },
    { "80000001.0.ecx", 0x80000001, 0, ECX,
      "lahf_lm - - - cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw - xop - - ? lwp "
      "fma4 tce ? - ? tbm - perfctr_core - ? - - - mwaitx" },
    { "80000001.0.edx", 0x80000001, 0, EDX,
      "- - - - - - - - - - ? syscall - - - - "
      "- - ? - nx ? mmxext - - fxsr_opt pdpe1gb rdtscp ? lm 3dnowext 3dnow" },
    { "80000008.0.ebx", ADDRESS_SIZES_LEAF, 0, EBX,
      "clzero - - ? rdpru ? ? ? ? wbnoinvd ? ? ibpb ? ibrs stibp "
      "- - - - ? ? ? - amd_ssbd virt_ssbd - - amd_psfd - -" },
    { "80000021.0.eax", 0x80000021, 0, EAX,
      "- - - - ? - - ? autoibrs - - - ? - ? ? "
      "? ? ? ? prefetchi ? ? ? - ? ? sbpb - - - -" },
};

static void read_entry(const struct kvm_cpuid_entry2 *entry, struct cpuid *cpu)
{
    const uint32_t values[] = { entry->eax, entry->ebx, entry->ecx, entry->edx };

    if (entry->function == 0)
        memcpy(cpu->vendor, (const uint32_t[]){ entry->ebx, entry->edx, entry->ecx },
               CPUID_VENDOR_BYTES - 1);
    if (entry->function == ADDRESS_SIZES_LEAF)
        cpu->address_bits = (uint8_t)entry->eax;
    for (size_t i = 0; i < CPUID_REGISTERS; i++)
        if (registers[i].leaf == entry->function && registers[i].subleaf == entry->index)
            cpu->features[i] = values[registers[i].number];
}

/*
 * Both VMMs derive a guest's CPUID from this list. The CPUID instruction would also show features
 * that the host's kernel has turned off, or does not pass on.
 */
static struct cpuid ask_kvm(void)
{
    g_autofree struct kvm_cpuid2 *list =
        g_malloc0(sizeof(*list) + MAX_ENTRIES * sizeof(list->entries[0]));
    AUTO(closep) int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    struct cpuid cpu = { 0 };

    list->nent = MAX_ENTRIES;
    if (kvm < 0 || ioctl(kvm, KVM_GET_SUPPORTED_CPUID, list) < 0)
        return cpu;
    for (uint32_t i = 0; i < list->nent; i++)
        read_entry(&list->entries[i], &cpu);
    return cpu;
}

struct cpuid cpuid_of_host(void)
{
    static GMutex lock;
    static struct cpuid host;

    LOCKED(&lock);
    if (!cpuid_is_known(&host))
        host = ask_kvm();
    return host;
}

struct digest cpuid_host_digest(void)
{
    const struct cpuid host = cpuid_of_host();
    AUTO_JSON *value = cpuid_to_json(&host);
    g_autofree char *text = value ? json_encode(value, JSON_SORT_KEYS) : g_strdup("");

    return digest_of(text, strlen(text));
}

json_t *cpuid_to_json(const struct cpuid *cpu)
{
    if (!cpuid_is_known(cpu))
        return NULL;

    json_t *value = json_pack("{s:o, s:i}", "vendor", json_text(cpu->vendor), "address_bits",
                              cpu->address_bits);
    for (size_t i = 0; i < CPUID_REGISTERS; i++)
        json_object_set_new(value, registers[i].key, json_integer(cpu->features[i]));
    return value;
}

struct cpuid cpuid_from_json(const json_t *value)
{
    const char *vendor = json_get_text(value, "vendor");
    struct cpuid cpu = { .address_bits = (uint8_t)json_get_int(value, "address_bits") };

    /* The vendor comes from an archive or another node, and is shown in errors. */
    for (size_t i = 0; vendor && vendor[i] && i < CPUID_VENDOR_BYTES - 1; i++)
        cpu.vendor[i] = g_ascii_isprint(vendor[i]) ? vendor[i] : '?';
    for (size_t i = 0; i < CPUID_REGISTERS; i++)
        cpu.features[i] = (uint32_t)json_get_int(value, registers[i].key);
    return cpu;
}

/* Adds to `missing` the name of each bit that is set in `bits` and is compared. */
static void name_bits(const struct feature_register *reg, uint32_t bits, GPtrArray *missing)
{
    g_auto(GStrv) names = g_strsplit(reg->names, " ", -1);
    guint count = g_strv_length(names);

    for (guint bit = 0; bit < REGISTER_BITS; bit++) {
        const char *name = bit < count ? names[bit] : "?";

        if (!(bits >> bit & 1) || *name == '-')
            continue;
        g_ptr_array_add(missing, *name == '?' ? g_strdup_printf("CPUID.%s[%u]", reg->key, bit)
                                              : g_strdup(name));
    }
}

int cpuid_check(const struct cpuid *saved, const struct cpuid *offered, struct error *err)
{
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) list = g_string_new(NULL);

    if (strcmp(saved->vendor, offered->vendor) != 0)
        return error_set(err, ERROR_UNSUPPORTED,
                         "its memory was saved on a CPU by %s, and this host's KVM offers %s%s",
                         saved->vendor, cpuid_is_known(offered) ? "one by " : "none",
                         offered->vendor);
    if (saved->address_bits > offered->address_bits)
        g_ptr_array_add(missing, g_strdup_printf("%d-bit physical addresses", saved->address_bits));
    for (size_t i = 0; i < CPUID_REGISTERS; i++)
        if (saved->features[i] & ~offered->features[i])
            name_bits(&registers[i], saved->features[i] & ~offered->features[i], missing);
    if (missing->len == 0)
        return 0;

    for (guint i = 0; i < MIN(missing->len, MAX_NAMED); i++)
        g_string_append_printf(list, "%s%s", i ? ", " : "", (const char *)missing->pdata[i]);
    if (missing->len > MAX_NAMED)
        g_string_append_printf(list, " and %u more", missing->len - MAX_NAMED);
    return error_set(err, ERROR_UNSUPPORTED,
                     "its memory was saved on a CPU with features that this host lacks: %s",
                     list->str);
}
