#include "jail/root.h"

#include "base/file.h"
#include "base/io.h"
#include "base/scope.h"
#include "base/tool_output.h"
#include "jail/tap.h"

#include <elf.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* The only part of /proc that a VMM gets. A memory image can be opened by no other path. */
#define OWN_DESCRIPTORS "/proc/self/fd"

void root_clear(struct root *root)
{
    g_clear_pointer(&root->folders, g_ptr_array_unref);
    g_clear_pointer(&root->files, g_ptr_array_unref);
    g_clear_pointer(&root->mounts, g_ptr_array_unref);
    g_clear_pointer(&root->program, g_free);
}

static void add_once(GPtrArray *paths, const char *path, size_t length)
{
    g_autofree char *copy = g_strndup(path, length);

    if (!g_ptr_array_find_with_equal_func(paths, copy, g_str_equal, NULL))
        g_ptr_array_add(paths, TAKE(copy));
}

static bool is_mounted(const struct root *root, const char *path)
{
    for (guint i = 0; i < root->mounts->len; i++) {
        const char *mounted = root->mounts->pdata[i];

        if (g_str_has_prefix(path, mounted) && strchr("/", path[strlen(mounted)]))
            return true;
    }
    return false;
}

static void add(struct root *root, const char *path)
{
    struct stat status;

    if (path[0] != '/' || is_mounted(root, path) || stat(path, &status) < 0)
        return;
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        add_once(root->folders, path, (size_t)(slash - path));
    add_once(S_ISDIR(status.st_mode) ? root->folders : root->files, path, strlen(path));
    g_ptr_array_add(root->mounts, g_strdup(path));
}

/* Returns false unless `fd` is an ELF file. Leaves `loader` empty for a static program. */
static bool read_elf(int fd, char *loader, size_t size)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;

    if (io_pread_all(fd, &header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (io_pread_all(fd, &segment, sizeof(segment),
                         (off_t)(header.e_phoff + i * sizeof(segment))) == sizeof(segment) &&
            segment.p_type == PT_INTERP)
            io_pread_all(fd, loader, MIN(segment.p_filesz, size - 1), (off_t)segment.p_offset);
    return true;
}

/* The loader prints "NAME => PATH (ADDRESS)" for each library. */
static int add_libraries(struct root *root, const char *loader, struct error *err)
{
    const char *const argv[] = { loader, "--list", root->program, NULL };
    g_auto(GStrv) lines = tool_output(argv, root->program, err);

    if (!lines)
        return -1;
    add(root, loader);
    for (char **line = lines; *line; line++) {
        char *path = strchr(*line, '/');
        char *end = path ? g_strrstr(path, " (") : NULL;

        if (end) {
            *end = '\0';
            add(root, path);
        }
    }
    return 0;
}

int root_plan(struct root *root, const char *program, const struct jail_spec *jail,
              struct error *err)
{
    static const char *const system[] = { "/usr", "/bin", "/lib", "/lib64", "/etc/alternatives" };
    static const char *const always[] = { "/etc/ld.so.cache", "/dev/null", "/dev/urandom",
                                          OWN_DESCRIPTORS };
    AUTO(freep)
    char *real = jail->program_outside ? strdup(jail->program_outside) : realpath(program, NULL);
    AUTO(closep) int fd = file_open(AT_FDCWD, real ? real : program, err);
    char loader[PATH_MAX] = "";

    *root = (struct root){
        .folders = g_ptr_array_new_with_free_func(g_free),
        .files = g_ptr_array_new_with_free_func(g_free),
        .mounts = g_ptr_array_new_with_free_func(g_free),
        .program = g_strdup(real ? real : program),
        .has_sockets = jail->binds_sockets,
        .has_work = jail->changes_cwd,
        .is_script = !read_elf(fd, loader, sizeof(loader)),
    };
    if (fd < 0)
        return -1;
    for (size_t i = 0; root->is_script && i < COUNT_OF(system); i++)
        add(root, system[i]);
    for (size_t i = 0; i < COUNT_OF(always); i++)
        add(root, always[i]);
    for (const char *const *file = jail->files; file && *file; file++)
        add(root, *file);
    if (jail->kvm)
        add(root, "/dev/kvm");
    if (jail->tap_fd)
        add(root, TAP_DEVICE);
    if (!jail->program_outside) {
        add(root, program);
        add(root, root->program);
    }
    return loader[0] ? add_libraries(root, loader, err) : 0;
}

/*
 * Mounts an empty tmpfs over the old root, and changes into it. Absolute paths still lead into the
 * old root until the pivot.
 */
static int begin_root(void)
{
    AUTO(closep) int context = fsopen("tmpfs", FSOPEN_CLOEXEC);

    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;

    AUTO(closep) int top = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NODEV);
    if (top < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        move_mount(top, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return -1;
    return fchdir(top);
}

static const char *inside(const GPtrArray *paths, guint index)
{
    return (const char *)paths->pdata[index] + 1;
}

/*
 * A path with ".." can name a mount point twice, so EEXIST is no error. All mount points are
 * created before the first host path is mounted, so that nothing is created on the host.
 */
static int populate(const struct root *root)
{
    for (guint i = 0; i < root->folders->len; i++)
        if (mkdir(inside(root->folders, i), 0700) < 0 && errno != EEXIST)
            return -1;
    for (guint i = 0; i < root->files->len; i++)
        if (mknod(inside(root->files, i), S_IFREG, 0) < 0 && errno != EEXIST)
            return -1;
    if (symlink(root->program, "proc/self/exe") < 0 ||
        (root->has_sockets && mkdir("." ROOT_SOCKETS, 0700) < 0) ||
        (root->has_work && mkdir("." ROOT_WORK, 0700) < 0))
        return -1;
    for (guint i = 0; i < root->mounts->len; i++)
        if (mount(root->mounts->pdata[i], inside(root->mounts, i), NULL, MS_BIND | MS_REC, NULL) <
            0)
            return -1;
    return 0;
}

const char *root_enter(const struct root *root)
{
    struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID };
    AUTO(closep) int work = -1;

    /* Only a working directory that is set before the namespace is made belongs to that namespace.
     */
    if (root->has_work &&
        (unshare(CLONE_NEWNS) < 0 ||
         (work = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)) < 0))
        return "take its working directory along";
    if (begin_root() < 0)
        return "mount a root";
    if (populate(root) < 0)
        return "mount its files";
    if (mount_setattr(AT_FDCWD, ".", AT_RECURSIVE, &read_only, sizeof(read_only)) < 0)
        return "make its root read-only";
    if (root->has_sockets && mount("sockets", "." ROOT_SOCKETS, "tmpfs",
                                   MS_NOSUID | MS_NODEV | MS_NOEXEC, "size=4k,nr_inodes=8") < 0)
        return "mount a folder for its sockets";
    if (root->has_work &&
        move_mount(work, "", AT_FDCWD, "." ROOT_WORK, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return "mount its working directory";
    if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir(root->has_sockets ? ROOT_SOCKETS
              : root->has_work  ? ROOT_WORK
                                : "/") < 0)
        return "leave the host's root";
    return NULL;
}
