#include "vm/admission.h"

#include "base/text.h"
#include "vm/vm.h"

/* What add_vmfork_randomness() in drivers/char/random.c prints once it has rekeyed. */
#define RESEED_NOTICE "crng reseeded due to virtual machine fork"

#define TRIAL_MEMORY_BYTES (512 * MIB)

enum { REACTION_TIMEOUT_MS = 6000, CONSOLE_POLL_MS = 10 };

int admission_refuse(struct error *err)
{
    return error_set(err, ERROR_KERNEL_REFUSED,
                     "%s. ramet admits only a kernel that is seen to reseed on a new VM generation "
                     "(CONFIG_VMGENID, Linux 5.18 or later): without that, clones of one memory "
                     "image can return the same random numbers, and so make the same keys, nonces "
                     "and UUIDs. 'ramet setup' installs a kernel that passes",
                     err->message);
}

/* Returns the console's text once it contains `marker`. */
static char *await_console(struct vm *vm, const char *marker, int64_t timeout_ms, int hangup_fd,
                           struct error *err)
{
    for (int64_t end = clock_monotonic_ms() + timeout_ms; clock_monotonic_ms() < end;) {
        if (vmm_explain_exit(vm->vmm, CONSOLE_POLL_MS, err))
            return NULL;
        if (wait_hung_up(hangup_fd)) {
            error_set(err, ERROR_CANCELLED, "the client went away");
            return NULL;
        }

        g_autofree char *text = vmm_console_text(vm->vmm->dir);
        if (strstr(text, marker))
            return TAKE(text);
    }
    error_set(err, ERROR_TIMEOUT, "nothing happened for %ld s", timeout_ms / 1000);
    return NULL;
}

static struct capture *boot_trial(int kernel, int scratch, int hangup_fd, char **console,
                                  struct error *err)
{
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };
    struct machine machine;

    if (machine_choose(NULL, NULL, 1, &machine, err) < 0 ||
        scratch_create(&folder, scratch, err) < 0)
        return NULL;
    machine.memory_bytes = TRIAL_MEMORY_BYTES;

    const struct vm_site site = { .dir = folder.fd, .image = -1, .alarm = -1 };
    if (vm_boot(&vm, &machine, &site, kernel, -1, "loglevel=6 -- " ADMISSION_ARGUMENT, err) < 0)
        return NULL;
    *console = await_console(&vm, ADMISSION_READY, VMM_BOOT_TIMEOUT_MS, hangup_fd, err);
    if (*console)
        return vm_capture(&vm, NULL, scratch, err);

    /* A VMM that complains has a problem of its own, which says nothing about the kernel. */
    g_autofree char *complaint = vmm_log_text(folder.fd);
    error_wrap(err, "the trial boot failed");
    if (err->kind != ERROR_CANCELLED && !*complaint)
        admission_refuse(err);
    return NULL;
}

static int restore_trial(struct capture *capture, int scratch, int hangup_fd, struct error *err)
{
    AUTO(scratch_discard) struct scratch folder = SCRATCH_NONE;
    AUTO(vm_destroy) struct vm vm = { 0 };

    if (scratch_create(&folder, scratch, err) < 0)
        return -1;

    const struct vm_site site = { .dir = folder.fd, .image = -1, .alarm = -1 };
    if (vm_restore(&vm, capture, &site, NULL, err) < 0)
        return error_wrap(err, "the trial restore failed");

    /* This VM's console starts empty, so the notice can only be a reaction to the restore. */
    g_autofree char *console =
        await_console(&vm, RESEED_NOTICE, REACTION_TIMEOUT_MS, hangup_fd, err);
    if (console || err->kind == ERROR_CANCELLED)
        return console ? 0 : -1;
    error_wrap(err, "it did not reseed when it was restored under a new generation id");
    return admission_refuse(err);
}

static int check_drivers(const char *console, struct error *err)
{
    g_autoptr(GString) missing = g_string_new(NULL);

    for (const char *at = console; (at = strstr(at, ADMISSION_MISSING));) {
        at += strlen(ADMISSION_MISSING);
        g_string_append_printf(missing, "%s%.*s", missing->len ? ", " : "", (int)strcspn(at, "\n"),
                               at);
    }
    if (missing->len)
        return error_set(err, ERROR_KERNEL_REFUSED,
                         "it lacks %s; if those are modules, add its .deb or pass --modules DIR",
                         missing->str);
    return 0;
}

int admission_check(int kernel, const struct kernel_facts *facts, int scratch,
                    const struct progress *progress, struct error *err)
{
    g_autofree char *console = NULL;

    if (facts->config && !kernel_config_enables(facts->config, "CONFIG_VMGENID")) {
        error_set(err, ERROR_KERNEL_REFUSED, "its configuration does not set CONFIG_VMGENID");
        return admission_refuse(err);
    }
    if (!facts->has_pvh_entry) {
        error_set(err, ERROR_KERNEL_REFUSED,
                  "it has no PVH entry point (CONFIG_PVH), so it cannot be booted for a trial");
        return admission_refuse(err);
    }

    progress_report(progress, "booting kernel %s to see it react to a new VM generation",
                    facts->release);
    AUTO(capture_unrefp)
    struct capture *capture = boot_trial(kernel, scratch, progress->hangup_fd, &console, err);
    if (!capture || restore_trial(capture, scratch, progress->hangup_fd, err) < 0)
        return -1;
    return check_drivers(console, err);
}
