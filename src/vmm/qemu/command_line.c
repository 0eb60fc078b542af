/*
 * Any change that a guest can see needs a new VMM_HARDWARE_VERSION. Keep supporting the versions
 * that were released, or their saved state will no longer load.
 */
#include "vmm/qemu/command_line.h"

#include "base/text.h"
#include "base/tool_output.h"
#include "proto/protocol.h"
#include "vmm/vmm.h"

/* q35 is the smallest machine that describes a VM generation id to the guest. */
#define MACHINE                                                                        \
    "pc-q35-7.2,sata=off,smbus=off,usb=off,vmport=off,i8042=off,smm=off,graphics=off," \
    "suppress-vmdesc=on,memory-backend=ram"

/*
 * One thread runs all vCPUs. With a thread for each, QEMU 7.2 can keep a stale translation of code
 * that another vCPU has patched, and Linux, which patches itself as it runs, then panics on an
 * int3.
 */
#define EMULATOR "tcg,thread=single,tb-size=256"

/*
 * x86-64-v2 with AES. The features are spelled out because "max" differs between QEMU versions.
 * 3DNow! is included because OpenBLAS, and so NumPy, takes this model for an Opteron and uses
 * 3DNow! without checking for it.
 */
#define EMULATED_CPU                                                                           \
    "qemu64,-svm,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq,+movbe,+rdtscp,+rdrand,+arat," \
    "+3dnow,+3dnowext"

/*
 * A kernel panic reboots by triple fault, and a reboot ends QEMU, so the daemon notices at once.
 * The watchdog of the time stamp counter would wake an idle guest twice a second.
 */
#define KERNEL_ARGUMENTS \
    "console=ttyS0 panic=-1 reboot=t no_timer_check tsc=nowatchdog pci=lastbus=0"

/*
 * An emulated CPU does not speculate, and its time stamp counter is the host's, so it is equal on
 * all vCPUs. cx16 is hidden because QEMU 7.2's cmpxchg16b can leave an operand of an earlier
 * instruction in the flags. Linux's allocator uses cmpxchg16b, and about one restore in a thousand
 * then copies memory backwards and crashes.
 */
#define EMULATED_KERNEL_ARGUMENTS " mitigations=off tsc=reliable clearcpuid=cx16"

/* An I/O error on the host goes to the guest. QEMU's default would stop the VM for good. */
#define DISK_DEVICE "virtio-blk-pci,num-queues=1,disable-legacy=on,werror=report,rerror=report"

static void add(GPtrArray *argv, const char *option, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static void add(GPtrArray *argv, const char *option, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_ptr_array_add(argv, g_strdup(option));
    g_ptr_array_add(argv, g_strdup_vprintf(format, args));
    va_end(args);
}

/* Past the RAM, and apart, as the kernel joins ranges that touch. PMEM_COUNT gives their end. */
static uint64_t pmem_address(const struct machine *machine, int index)
{
    uint64_t address = (machine_ram_bytes(machine) / GIB + 5) * GIB;

    for (int i = 0; i < index; i++)
        address += (machine->pmem_bytes[i] / GIB + 1) * GIB;
    return address;
}

static void add_machine(GPtrArray *argv, const struct vmm_launch *launch)
{
    const struct machine *machine = launch->machine;
    bool kvm = machine->accel == ACCEL_KVM;

    add(argv, "-machine", MACHINE);
    add(argv, "-accel", kvm ? "kvm" : EMULATOR);
    add(argv, "-cpu", kvm ? "host,-vmx,-svm" : EMULATED_CPU);
    add(argv, "-smp", "%d,sockets=1,cores=%d", machine->cpus, machine->cpus);
    if (vmm_has_pmem(machine))
        add(argv, "-m", "%luB,maxmem=%luB", machine_ram_bytes(machine),
            pmem_address(machine, PMEM_COUNT));
    else
        add(argv, "-m", "%luB", machine_ram_bytes(machine));
    /* merge=off: if equal pages were merged, a guest could learn another's memory by timing. */
    add(argv, "-object",
        "memory-backend-file,id=ram,size=%lu,mem-path=/proc/self/fd/"
        "%d,share=off,merge=off,dump=off",
        machine_ram_bytes(machine), QEMU_FD_MEMORY);
    /* The stream that xen-save-devices-state writes has no configuration section. */
    add(argv, "-global", "migration.send-configuration=off");
    add(argv, "-device", "vmgenid,guid=%s", launch->generation);
}

static void add_channels(GPtrArray *argv)
{
    add(argv, "-chardev", "socket,id=qmp,fd=%d,server=on,wait=off", QEMU_FD_QMP);
    add(argv, "-mon", "chardev=qmp,mode=control");
    add(argv, "-chardev", "socket,id=console,fd=%d,server=on,wait=off", QEMU_FD_CONSOLE);
    add(argv, "-serial", "chardev:console");
    add(argv, "-chardev", "socket,id=agent,fd=%d,server=on,wait=off", QEMU_FD_AGENT);
    add(argv, "-device", "virtio-serial-pci,addr=1,max_ports=2,disable-legacy=on");
    add(argv, "-device", "virtserialport,chardev=agent,name=" AGENT_PORT_NAME);
}

static void add_read_only_disk(GPtrArray *argv, const char *name, int fd, int fdset, int slot)
{
    add(argv, "-add-fd", "fd=%d,set=%d", fd, fdset);
    add(argv, "-blockdev",
        "driver=file,node-name=%s,read-only=on,locking=off,drop-cache=off,filename=/dev/fdset/%d",
        name, fdset);
    add(argv, "-device", DISK_DEVICE ",addr=%d,drive=%s", slot, name);
}

/* Returns the name of the top layer's node. */
static char *add_layers(GPtrArray *argv, const struct layers *layers)
{
    add(argv, "-add-fd", "fd=%d,set=%d", QEMU_FD_LAYERS + layers->count,
        chain_fdset(layers_top(layers)));
    for (int i = 0; i < layers->count; i++) {
        AUTO_JSON *options = chain_blockdev(layers, i);
        g_autofree char *text = json_encode(options, 0);

        add(argv, "-add-fd", "fd=%d,set=%d", QEMU_FD_LAYERS + i, chain_fdset(layers->numbers[i]));
        add(argv, "-blockdev", "%s", text);
    }
    return chain_node(layers_top(layers));
}

static void add_disks(GPtrArray *argv, const struct layers *layers)
{
    add_read_only_disk(argv, "image", QEMU_FD_IMAGE, QEMU_FDSET_IMAGE, 2);

    g_autofree char *node = layers ? add_layers(argv, layers) : g_strdup("served");
    if (!layers)
        add(argv, "-blockdev", "driver=nbd,node-name=%s,discard=unmap,server.type=fd,server.str=%d",
            node, QEMU_FD_DISK);
    add(argv, "-device", DISK_DEVICE ",id=disk,addr=3,drive=%s", node);
}

/* QEMU drops frames while the daemon is not connected. A restored guest needs no announcement. */
static void add_network(GPtrArray *argv)
{
    add(argv, "-netdev", "stream,id=net,server=on,addr.type=fd,addr.str=%d", QEMU_FD_FRAMES);
    add(argv, "-device",
        "virtio-net-pci,addr=4,netdev=net,disable-legacy=on,guest_announce=off,romfile=,"
        "mac=" NET_GUEST_MAC);
    add(argv, "-global", "migration.announce-rounds=0");
}

/*
 * QEMU saves nothing of a virtio-pmem device, so a restored guest would wait for ever for the flush
 * that it sends before it powers off. The device therefore only places the memory. The guest does
 * not find it, as its slot has no function 0, and learns of the memory from a kernel argument.
 */
static void add_pmem(GPtrArray *argv, const struct machine *machine, GString *kernel_arguments)
{
    for (int i = 0; i < PMEM_COUNT; i++) {
        if (machine->pmem_bytes[i] == 0)
            continue;
        add(argv, "-object",
            "memory-backend-file,id=pmem%d,size=%lu,mem-path=/proc/self/fd/%d,align=2M,share=on,"
            "readonly=on,merge=off,dump=off",
            i, machine->pmem_bytes[i], QEMU_FD_PMEM + i);
        add(argv, "-device", "virtio-pmem-pci,addr=7.%d,memdev=pmem%d,memaddr=%lu", 1 + i, i,
            pmem_address(machine, i));
        g_string_append_printf(kernel_arguments, " memmap=%#lx!%#lx", machine->pmem_bytes[i],
                               pmem_address(machine, i));
    }
}

GPtrArray *qemu_command_line(const char *program, const struct vmm_launch *launch,
                             const struct layers *layers)
{
    static const char *const flags[] = { "-nodefaults", "-no-user-config", "-no-reboot" };
    GPtrArray *argv = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) kernel_arguments = g_string_new(KERNEL_ARGUMENTS);

    g_ptr_array_add(argv, g_strdup(program));
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        g_ptr_array_add(argv, g_strdup(flags[i]));
    add(argv, "-display", "none");
    add(argv, "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny");
    add_machine(argv, launch);
    add_channels(argv);
    if (launch->image >= 0)
        add_disks(argv, layers);
    if (vmm_has_network(launch))
        add_network(argv);
    if (vmm_has_modules(launch))
        add_read_only_disk(argv, "modules", QEMU_FD_MODULES, QEMU_FDSET_MODULES, 5);
    if (vmm_has_balloon(launch))
        add(argv, "-device", "virtio-balloon-pci,addr=6,disable-legacy=on,free-page-reporting=on");
    add_pmem(argv, launch->machine, kernel_arguments);

    if (launch->kernel >= 0) {
        /* The guest waits until its devices are filled. */
        if (vmm_has_pmem(launch->machine))
            g_ptr_array_add(argv, g_strdup("-S"));
        add(argv, "-kernel", "/proc/self/fd/%d", QEMU_FD_STATE);
        add(argv, "-initrd", "/proc/self/fd/%d", QEMU_FD_INITRAMFS);
        add(argv, "-append", "%s%s %s", kernel_arguments->str,
            launch->machine->accel == ACCEL_TCG ? EMULATED_KERNEL_ARGUMENTS : "",
            launch->arguments);
    } else {
        add(argv, "-incoming", "fd:%d", QEMU_FD_STATE);
    }
    g_ptr_array_add(argv, NULL);
    return argv;
}

GPtrArray *qemu_own_files(const char *program)
{
    static const char *const firmware[] = { "bios-256k.bin", "kvmvapic.bin", "pvh.bin" };
    static const char *const libraries[] = { "lib/x86_64-linux-gnu", "lib64", "lib" };
    const char *const argv[] = { program, "-L", "help", NULL };
    GPtrArray *files = g_ptr_array_new_with_free_func(g_free);
    struct error ignored; /* QEMU will say what it misses */
    g_auto(GStrv) folders = tool_output(argv, program, &ignored);
    AUTO(freep) char *real = realpath(program, NULL);
    g_autofree char *bin = g_path_get_dirname(real ? real : program);

    for (char **folder = folders; folder && *folder; folder++)
        for (size_t i = 0; i < COUNT_OF(firmware); i++)
            g_ptr_array_add(files, g_build_filename(*folder, firmware[i], NULL));
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        g_ptr_array_add(
            files, g_build_filename(bin, "..", libraries[i], "qemu/accel-tcg-x86_64.so", NULL));
    g_ptr_array_add(files, NULL);
    return files;
}
