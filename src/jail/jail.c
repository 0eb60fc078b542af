#include "jail/jail.h"

#include "base/file.h"
#include "base/io.h"
#include "jail/apparmor.h"
#include "jail/cgroup.h"
#include "jail/fuse.h"
#include "jail/landlock.h"
#include "jail/root.h"
#include "jail/seccomp.h"
#include "jail/tap.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>

/* The user and group inside the jail. Any id but root's makes exec drop all capabilities. */
#define INNER_ID "65534"

enum {
    NAMESPACES = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET |
                 CLONE_NEWUTS | CLONE_NEWCGROUP,
    TRIAL_TIMEOUT_MS = 30000,
};

static uint32_t available;

enum jail_part { PART_JAIL, PART_TAP, PART_FUSE };

struct plan {
    enum jail_part failed; /* set by the child, which shares our memory until its exec */
    char uid_map[32];
    char gid_map[32];
    struct root root;
    GBytes *filter;
    int fd_count;
    int tap_fd;
    struct jail_disk_server fuse;
    uint64_t address_space_bytes;
    uint64_t file_bytes;
};

static void plan_clear(struct plan *plan)
{
    root_clear(&plan->root);
    g_clear_pointer(&plan->filter, g_bytes_unref);
}

void jail_configure(uint32_t wanted)
{
    available = 0;
    if (wanted & JAIL_NAMESPACES)
        available = wanted & (JAIL_NAMESPACES | JAIL_SECCOMP |
                              (landlock_is_available() ? JAIL_LANDLOCK : 0) | cgroup_claim());
}

bool jail_is_on(void)
{
    return available;
}

static const char *fail(struct plan *plan, enum jail_part part, const char *step)
{
    plan->failed = part;
    return step;
}

static int limit(int resource, uint64_t most)
{
    struct rlimit now;

    if (!most || getrlimit(resource, &now) < 0)
        return most ? -1 : 0;
    return setrlimit(resource,
                     &(struct rlimit){ MIN(most, now.rlim_cur), MIN(most, now.rlim_max) });
}

/* Runs in the child before exec, so it may only make system calls. Returns the step that failed. */
static const char *enter(void *data)
{
    struct plan *plan = data;
    const char *failed;

    if (io_write_text(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
        io_write_text(AT_FDCWD, "/proc/self/uid_map", plan->uid_map) < 0 ||
        io_write_text(AT_FDCWD, "/proc/self/gid_map", plan->gid_map) < 0)
        return "become the user of a new namespace";
    if (plan->tap_fd && tap_create(plan->tap_fd) < 0)
        return fail(plan, PART_TAP,
                    "make a tap device, for which " TAP_DEVICE " must be open to you");
    if (!available)
        return NULL;

    int fuse = plan->fuse.name ? fuse_mount_file(&plan->fuse, INNER_ID) : -1;
    if (plan->fuse.name && fuse < 0)
        return fail(plan, PART_FUSE, "mount a file through FUSE");
    if ((failed = root_enter(&plan->root)))
        return failed;

    for (unsigned long capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;)
        capability++;
    /* A core dump would contain the guest's memory. */
    if (errno != EINVAL || prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) < 0)
        return "give up its privileges";
    if (limit(RLIMIT_FSIZE, plan->file_bytes) < 0 ||
        limit(RLIMIT_AS, plan->address_space_bytes) < 0)
        return "limit its resources";
    if ((available & JAIL_LANDLOCK) && landlock_enter(plan->fd_count) < 0)
        return "apply Landlock";
    if (plan->fuse.name &&
        fuse_start_server(&plan->fuse, fuse, available & JAIL_SECCOMP ? plan->filter : NULL) < 0)
        return fail(plan, PART_FUSE, "start its FUSE server");
    if ((available & JAIL_SECCOMP) && seccomp_enter(plan->filter) < 0)
        return "apply the seccomp filter";
    return NULL;
}

/* The daemon's environment may contain secrets. RAMET_HOME shows which daemon owns the process. */
static char **bare_environment(void)
{
    static const char *const kept[] = { "PATH", "LD_LIBRARY_PATH", "RAMET_HOME" };
    char **environment = g_new0(char *, 1);

    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (g_getenv(kept[i]))
            environment = g_environ_setenv(environment, kept[i], g_getenv(kept[i]), TRUE);
    return environment;
}

static int refuse(enum jail_part failed, struct error *err)
{
    const char *fix = "Allow user namespaces: see the sysctls user.max_user_namespaces and "
                      "kernel.unprivileged_userns_clone, or in a container its seccomp profile";

    if (failed == PART_FUSE)
        return -1;
    if (!available || failed == PART_TAP)
        return error_set(err, ERROR_UNSUPPORTED,
                         "this VMM's network needs a namespace with a tap device (%s); "
                         "RAMET_VMM=qemu needs neither",
                         err->message);
    if (apparmor_restricts_namespaces())
        fix = apparmor_advice();
    return error_set(err, ERROR_UNSUPPORTED,
                     "this host forbids the jail (%s). %s. To run without a jail, set "
                     "'enabled = false' under [jail] in config.ini and run 'ramet shutdown'",
                     err->message, fix);
}

static int prepare(struct plan *plan, const struct jail_spec *jail,
                   const struct process_spec *process, struct error *err)
{
    for (int i = 0; i < process->fd_count; i++)
        if (process->fds[i] >= 0 && (fcntl(process->fds[i], F_GETFL) & O_ACCMODE) == O_RDONLY &&
            file_protect(process->fds[i], err) < 0)
            return -1;
    if (root_plan(&plan->root, process->path, jail, err) < 0)
        return -1;
    plan->filter = seccomp_filter((plan->root.is_script ? SECCOMP_FORKS : 0) |
                                      (jail->changes_cwd ? SECCOMP_RENAMES : 0),
                                  err);
    return plan->filter ? 0 : -1;
}

int jail_spawn(const struct jail_spec *jail, const struct process_spec *process,
               struct process *out, uint32_t *mechanisms, struct error *err)
{
    AUTO(plan_clear)
    struct plan plan = { .fd_count = process->fd_count,
                         .tap_fd = jail->tap_fd,
                         .fuse = jail->fuse,
                         .address_space_bytes = jail->address_space_bytes,
                         .file_bytes = jail->file_bytes };
    g_auto(GStrv) environment = available ? bare_environment() : g_get_environ();
    AUTO(closep) int cgroup = -1;
    struct confinement confinement = { .namespaces = CLONE_NEWUSER | CLONE_NEWNET,
                                       .enter = enter,
                                       .data = &plan };
    struct process_spec confined = *process;

    *mechanisms = available;
    if (jail->preload)
        environment = g_environ_setenv(environment, "LD_PRELOAD", jail->preload, TRUE);
    confined.environment = environment;
    if (!available && !jail->tap_fd)
        return process_spawn(&confined, out, err);
    g_snprintf(plan.uid_map, sizeof(plan.uid_map), INNER_ID " %u 1", geteuid());
    g_snprintf(plan.gid_map, sizeof(plan.gid_map), INNER_ID " %u 1", getegid());
    if (available) {
        if (prepare(&plan, jail, process, err) < 0 ||
            cgroup_create(process->cwd, jail, &cgroup, err) < 0)
            return -1;
        confinement.namespaces = NAMESPACES & ~(plan.root.has_work ? CLONE_NEWNS : 0);
    }
    confinement.cgroup = cgroup;
    confined.confinement = &confinement;
    confined.traceable = false; /* The owner of the user namespace may trace the process anyway. */
    if (process_spawn(&confined, out, err) == 0)
        return 0;
    return err->kind == ERROR_UNSUPPORTED ? refuse(plan.failed, err) : -1;
}

void jail_release(int dir)
{
    cgroup_remove(dir);
}

int jail_try(uint32_t *mechanisms, struct error *err)
{
    const char *const argv[] = { "/bin/true", NULL };
    AUTO(process_kill) struct process child = PROCESS_NONE;
    AUTO(closep) int cwd = dir_open(AT_FDCWD, "/", err);
    const struct process_spec spec = {
        .path = argv[0], .argv = argv, .fds = (int[]){ -1, -1, -1 }, .fd_count = 3, .cwd = cwd
    };
    char how[64] = "hung";

    if (cwd < 0 || jail_spawn(&(struct jail_spec){ 0 }, &spec, &child, mechanisms, err) < 0)
        return -1;
    if (process_ended(&child, TRIAL_TIMEOUT_MS, how, sizeof(how)) && process_succeeded(&child))
        return 0;
    error_set(err, ERROR_UNSUPPORTED, "in it, %s %s", argv[0], how);
    return refuse(PART_JAIL, err);
}

json_t *jail_mechanism_names(uint32_t mechanisms)
{
    static const struct {
        enum jail_mechanism mechanism;
        const char *name;
    } names[] = {
        { JAIL_NAMESPACES, "user-namespace" },
        { JAIL_NAMESPACES, "mount-namespace" },
        { JAIL_NAMESPACES, "pid-namespace" },
        { JAIL_NAMESPACES, "ipc-namespace" },
        { JAIL_NAMESPACES, "network-namespace" },
        { JAIL_NAMESPACES, "read-only-root" },
        { JAIL_NAMESPACES, "no-capabilities" },
        { JAIL_SECCOMP, "seccomp" },
        { JAIL_LANDLOCK, "landlock" },
        { JAIL_MEMORY_LIMIT, "memory-limit" },
        { JAIL_CPU_LIMIT, "cpu-limit" },
        { JAIL_PROCESS_LIMIT, "process-limit" },
    };
    json_t *list = json_array();

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (mechanisms & names[i].mechanism)
            json_array_append_new(list, json_string(names[i].name));
    return list;
}
