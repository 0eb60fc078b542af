#include "guest/agent/modules.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/folders.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#define DEVICE "/dev/vdc"

struct modules_folders modules_folders(void)
{
    struct modules_folders folders;
    struct utsname system;

    uname(&system);
    snprintf(folders.usual, sizeof(folders.usual), "/lib/modules/%s", system.release);
    snprintf(folders.upper, sizeof(folders.upper), "modules-%s", system.release);
    return folders;
}

/* The folder stays writable, for packages such as the kernel's headers. */
static int mount_overlay(int disk, const struct modules_folders *folders)
{
    char options[PATH_MAX];

    mkdirat(disk, folders->upper, 0755);
    mkdirat(disk, "modules.work", 0755);
    snprintf(options, sizeof(options),
             "lowerdir=" MODULES_DIR ":%s,upperdir=/proc/self/fd/%d/%s,"
             "workdir=/proc/self/fd/%d/modules.work",
             folders->usual, disk, folders->upper, disk);
    return mount("overlay", folders->usual, "overlay", MS_NOATIME, options);
}

int modules_mount(void)
{
    folders_make(MODULES_DIR);
    return mount(DEVICE, MODULES_DIR, "squashfs", MS_RDONLY | MS_NOSUID | MS_NODEV, NULL);
}

void modules_prepare(int disk)
{
    const struct modules_folders folders = modules_folders();

    /* A sandbox that began on virtual hardware 2 has no such disk. */
    if (access(DEVICE, F_OK) < 0)
        return;
    folders_make(folders.usual);
    if (modules_mount() < 0 ||
        io_write_text(AT_FDCWD, "/proc/sys/kernel/modprobe", RUNTIME_DIR "/modprobe") < 0 ||
        mount_overlay(disk, &folders) < 0)
        fprintf(stderr, "ramet: mount the kernel's modules: %s\n", strerror(errno));
}

static bool insert(const char *file)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), MODULES_DIR "/%s", file);

    AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && (syscall(SYS_finit_module, fd, "", 0) == 0 || errno == EEXIST);
}

/* A line of modules.dep is "MODULE: NEEDED...", and is loaded from its end. */
bool modules_load_by_name(const char *name)
{
    AUTO(fclosep) FILE *list = fopen(MODULES_DIR "/modules.dep", "re");
    AUTO(freep) char *line = NULL;
    char start[NAME_MAX];
    size_t capacity = 0;

    snprintf(start, sizeof(start), "kernel/%s.ko:", name);
    for (char *dash; (dash = strchr(start, '-'));)
        *dash = '_';
    while (list && getline(&line, &capacity, list) > 0) {
        if (strncmp(line, start, strlen(start)) != 0)
            continue;
        *strchrnul(line, '\n') = '\0';
        for (char *space; (space = strrchr(line, ' ')); *space = '\0')
            insert(space + 1);
        *strchrnul(line, ':') = '\0';
        return insert(line);
    }
    return false;
}

/* A line of modules.alias is "alias PATTERN MODULE". */
static bool load_by_alias(const char *alias)
{
    AUTO(fclosep) FILE *list = fopen(MODULES_DIR "/modules.alias", "re");
    AUTO(freep) char *line = NULL;
    size_t capacity = 0;
    bool loaded = false;

    while (list && getline(&line, &capacity, list) > 0) {
        char *rest = line;
        const char *keyword = strsep(&rest, " ");
        const char *pattern = strsep(&rest, " ");

        if (rest && strcmp(keyword, "alias") == 0 && fnmatch(pattern, alias, 0) == 0)
            loaded |= modules_load_by_name(strsep(&rest, "\n"));
    }
    return loaded;
}

int modules_load(char **argv, struct error *err)
{
    while (argv[1])
        argv++;
    if (!modules_load_by_name(*argv) && !load_by_alias(*argv))
        return error_set(err, ERROR_NOT_FOUND, "no module for %s could be loaded", *argv);
    return 0;
}
