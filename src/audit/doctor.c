#include "audit/doctor.h"

#include "artifacts/images.h"
#include "artifacts/kernels.h"
#include "base/io.h"
#include "base/text.h"
#include "image/debian.h"
#include "image/disk.h"
#include "image/modules.h"
#include "jail/jail.h"

#include <fcntl.h>
#include <sys/statvfs.h>

#define LOW_SPACE_BYTES (2 * GIB)

static void add(json_t *checks, const char *name, const char *status, const char *detail)
{
    json_array_append_new(checks, json_pack("{s:s, s:s, s:o}", "name", name, "status", status,
                                            "detail", json_text(detail)));
}

static void check_vmm(json_t *checks, const struct machine *machine, bool automatic)
{
    struct error err;
    g_autofree char *version = program_describe(&machine->ops->program, &err);

    if (version && automatic && machine->accel == ACCEL_KVM &&
        machine_lacks_better(machine, &err)) {
        g_autofree char *detail = g_strdup_printf("%s, since %s", version, err.message);
        add(checks, "vmm", "warn", detail);
    } else if (version && machine->ops->check_host && machine->ops->check_host(&err) < 0) {
        g_autofree char *detail = g_strdup_printf("%s, but %s", version, err.message);
        add(checks, "vmm", "warn", detail);
    } else {
        add(checks, "vmm", version ? "ok" : "fail", version ? version : err.message);
    }
}

static void check_machine(json_t *checks, const struct home *home, const char *vmm,
                          const char *accel)
{
    struct machine machine = { 0 };
    struct error err;

    /* A VMM that is known can be examined even if the accelerator is at fault. */
    int result = machine_choose(vmm, accel, 1, &machine, &err);
    if (machine.ops)
        check_vmm(checks, &machine, machine_is_automatic(vmm));

    if (result < 0)
        add(checks, machine.ops ? "accelerator" : "vmm", "fail", err.message);
    else if (machine.accel == ACCEL_TCG)
        add(checks, "accelerator", "warn", EMULATION_NOTICE "; use a host with KVM for that");
    else
        add(checks, "accelerator", "ok", "KVM");
    if (machine.ops)
        add(checks, "disk copies", "ok", machine.ops->disk_method(home->scratch));
}

static void check_jail(json_t *checks)
{
    g_autoptr(GString) detail = g_string_new(NULL);
    struct error err;
    uint32_t mechanisms;

    if (!jail_is_on()) {
        add(checks, "jail", "warn",
            "turned off in config.ini: a guest that breaks out of its VMM has all that your user "
            "has");
        return;
    }
    if (jail_try(&mechanisms, &err) < 0) {
        add(checks, "jail", "fail", err.message);
        return;
    }

    AUTO_JSON *names = jail_mechanism_names(mechanisms);
    for (size_t i = 0; i < json_array_size(names); i++)
        g_string_append_printf(detail, "%s%s", i ? ", " : "",
                               json_string_value(json_array_get(names, i)));
    add(checks, "jail", "ok", detail->str);
    if (!(mechanisms & JAIL_MEMORY_LIMIT))
        add(checks, "limits", "warn",
            "VMMs have no memory limit, as the daemon has no cgroup of its own; start it with: "
            "systemd-run --user --scope -p Delegate=yes ramet serve");
}

static void check_fork(json_t *checks)
{
    char scope[8];

    io_read_text(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", scope, sizeof(scope));
    if (scope[0] == '3' || (scope[0] == '2' && geteuid() != 0 && !jail_is_on()))
        add(checks, "fork", "fail",
            "Yama forbids reading a VMM's memory; run: sudo sysctl kernel.yama.ptrace_scope=1");
    else
        add(checks, "fork", "ok", "the daemon may read its VMMs' memory");
}

static void check_installed(json_t *checks, struct artifacts *artifacts)
{
    struct error err;
    AUTO_JSON *kernel = kernels_find(artifacts, NULL, &err);

    add(checks, "kernel", kernel ? "ok" : "fail",
        kernel ? json_get_text(kernel, "name") : err.message);

    AUTO_JSON *image = images_find(artifacts, DEFAULT_IMAGE, &err);
    add(checks, "image", image ? "ok" : "fail", image ? DEFAULT_IMAGE : err.message);

    if (disk_check_tools(&err) < 0 || modules_check_tools(&err) < 0)
        add(checks, "tools", "fail", err.message);
    else if (debian_check_tools(&err) < 0)
        add(checks, "tools", kernel && image ? "warn" : "fail", err.message);
    else
        add(checks, "tools", "ok", "mke2fs, depmod, mmdebstrap, tar2sqfs and Debian's keys");
}

static void check_disk(json_t *checks, const struct home *home)
{
    struct statvfs status = { 0 };

    fstatvfs(home->dir, &status);

    uint64_t free_bytes = (uint64_t)status.f_bavail * status.f_frsize;
    bool low = free_bytes < LOW_SPACE_BYTES;
    g_autofree char *size = text_size(free_bytes);
    g_autofree char *detail =
        g_strdup_printf("%s free in %s%s", size, home->path,
                        low ? "; free some, or point RAMET_HOME at a larger disk" : "");
    add(checks, "disk", low ? "warn" : "ok", detail);
}

static void check_memory(json_t *checks, struct reservations *reservations)
{
    struct resource_stat level = reservations_measure(reservations, RESOURCE_MEMORY);
    g_autofree char *detail = reservations_describe(reservations, RESOURCE_MEMORY, &level);
    bool low = level.available_bytes < 2 * reservations_floor(reservations, RESOURCE_MEMORY);

    add(checks, "memory", low ? "warn" : "ok", detail);
}

json_t *doctor_run(struct artifacts *artifacts, const char *vmm, const char *accel)
{
    json_t *checks = json_array();
    const json_t *check;
    bool ok = true;
    size_t i;

    check_machine(checks, artifacts->home, vmm, accel);
    check_jail(checks);
    check_fork(checks);
    check_installed(checks, artifacts);
    check_memory(checks, artifacts->store->reservations);
    check_disk(checks, artifacts->home);
    json_array_foreach (checks, i, check)
        ok = ok && strcmp(json_get_text(check, "status"), "fail") != 0;
    return json_pack("{s:b, s:o}", "ok", ok, "checks", checks);
}
