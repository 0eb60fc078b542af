/* The helper "watch", which reports the changes in a folder from inotify. */
#include "base/scope.h"
#include "guest/agent/files/files.h"
#include "guest/agent/files/paths.h"

#include <linux/magic.h>
#include <poll.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statfs.h>

static const uint32_t masks[CHANGE_COUNT] = {
    [CHANGE_CREATE] = IN_CREATE | IN_MOVED_TO,
    [CHANGE_WRITE] = IN_MODIFY,
    [CHANGE_REMOVE] = IN_DELETE | IN_DELETE_SELF,
    [CHANGE_RENAME] = IN_MOVED_FROM | IN_MOVE_SELF,
    [CHANGE_CHMOD] = IN_ATTRIB,
};

struct watch {
    int fd;
    unsigned long flags; /* WATCH_* */
    char root[PATH_MAX];
    char **folders; /* paths, indexed by inotify's watch descriptors, which count up */
    size_t count;
    struct writer out;
};

static void put_event(struct watch *watch, uint32_t change, const char *path)
{
    AUTO(writer_clear) struct writer fields = { 0 };
    const char *name = path + strlen(watch->root);

    put_u32(&fields, change);
    put_text(&fields, *name ? name + (*name == '/') : ".");
    if ((watch->flags & WATCH_ENTRIES) && change != CHANGE_REMOVE && change != CHANGE_RENAME)
        path_put_entry(path, &fields, NULL);
    put_frame(&watch->out, FILES_EVENT, 0, fields.data, fields.size);
}

static int remember(struct watch *watch, size_t descriptor, const char *path, struct error *err)
{
    if (descriptor >= watch->count) {
        char **folders = reallocarray(watch->folders, 2 * descriptor + 1, sizeof(*folders));

        if (!folders)
            return error_sys(err, ENOMEM, "watch %s", path);
        watch->folders = folders;
        while (watch->count <= 2 * descriptor)
            folders[watch->count++] = NULL;
    }
    free(watch->folders[descriptor]);
    watch->folders[descriptor] = strdup(path);
    return 0;
}

/*
 * Watches a folder, and with WATCH_RECURSIVE those below it. With `announce`, it also reports the
 * entries that came into a new folder before the folder could be watched.
 */
static int add_folder(struct watch *watch, char path[PATH_MAX], bool announce, struct error *err)
{
    bool is_root = strcmp(path, watch->root) == 0;
    uint32_t mask = IN_ONLYDIR | IN_EXCL_UNLINK | (is_root ? 0 : IN_DONT_FOLLOW);
    size_t length = strlen(path);

    for (int i = 0; i < CHANGE_COUNT; i++)
        mask |= masks[i];

    int descriptor = inotify_add_watch(watch->fd, path, mask);
    if (descriptor < 0 && errno == ENOSPC)
        return error_set(err, ERROR_LIMIT,
                         "watch %s: the guest's fs.inotify.max_user_watches is "
                         "used up",
                         path);
    if (descriptor < 0)
        return is_root ? path_error("watch", path, err) : 0;
    if (remember(watch, (size_t)descriptor, path, err) < 0)
        return -1;

    AUTO(closedirp) DIR *folder = watch->flags & WATCH_RECURSIVE ? opendir(path) : NULL;
    for (const struct dirent *child; folder && (child = readdir(folder)); path[length] = '\0') {
        if (strcmp(child->d_name, ".") == 0 || strcmp(child->d_name, "..") == 0)
            continue;
        if (path_append(path, child->d_name, err) < 0)
            return -1;
        if (announce)
            put_event(watch, CHANGE_CREATE, path);
        if ((child->d_type == DT_DIR || child->d_type == DT_UNKNOWN) &&
            add_folder(watch, path, announce, err) < 0)
            return -1;
    }
    return 0;
}

static void forget_tree(struct watch *watch, const char *path)
{
    size_t length = strlen(path);

    for (size_t i = 0; i < watch->count; i++) {
        const char *folder = watch->folders[i];

        if (folder && strncmp(folder, path, length) == 0 &&
            (!folder[length] || folder[length] == '/')) {
            inotify_rm_watch(watch->fd, (int)i);
            free(TAKE(watch->folders[i]));
        }
    }
}

static int on_event(struct watch *watch, const struct inotify_event *event, struct error *err)
{
    const char *folder = (size_t)event->wd < watch->count ? watch->folders[event->wd] : NULL;
    char path[PATH_MAX];

    if (event->mask & IN_Q_OVERFLOW)
        return error_set(err, ERROR_LIMIT,
                         "changes came faster than they were read, and some were "
                         "lost; watch the folder anew");
    if (!folder)
        return 0;
    snprintf(path, sizeof(path), "%s", folder);
    if (event->mask & IN_IGNORED)
        free(TAKE(watch->folders[event->wd]));
    /* An event on a folder below the root is reported by the watch on the folder's parent. */
    if (event->len == 0 && strcmp(path, watch->root) != 0)
        return 0;
    if (event->len > 0 && path_append(path, event->name, err) < 0)
        return -1;
    for (uint32_t change = 0; change < CHANGE_COUNT; change++)
        if (event->mask & masks[change])
            put_event(watch, change, path);

    if (!(event->mask & IN_ISDIR) || !(watch->flags & WATCH_RECURSIVE))
        return 0;
    if (event->mask & IN_MOVED_FROM)
        forget_tree(watch, path);
    return event->mask & masks[CHANGE_CREATE]
               ? add_folder(watch, path, event->mask & IN_CREATE, err)
               : 0;
}

static bool is_network_mount(const char *path)
{
    struct statfs filesystem;

    return statfs(path, &filesystem) == 0 &&
           (filesystem.f_type == NFS_SUPER_MAGIC || filesystem.f_type == CIFS_SUPER_MAGIC ||
            filesystem.f_type == SMB2_SUPER_MAGIC || filesystem.f_type == FUSE_SUPER_MAGIC);
}

static int pass_events(struct watch *watch, struct error *err)
{
    /* Standard output reports an error once the host's side of it is closed. */
    struct pollfd fds[] = { { .fd = watch->fd, .events = POLLIN }, { .fd = STDOUT_FILENO } };
    _Alignas(struct inotify_event) char block[64 * 1024];

    while (path_send(&watch->out, err) == 0) {
        if (poll(fds, COUNT_OF(fds), -1) < 0)
            continue;
        if (fds[1].revents)
            return 0;

        ssize_t size = read(watch->fd, block, sizeof(block));
        for (const char *at = block; at - block < size;) {
            const struct inotify_event *event = (const struct inotify_event *)at;

            if (on_event(watch, event, err) < 0)
                return -1;
            at += sizeof(*event) + event->len;
        }
    }
    return -1;
}

/* This helper frees nothing, since its process ends when it returns. */
int files_watch(char **argv, struct error *err)
{
    struct watch watch = { .fd = inotify_init1(IN_CLOEXEC), .flags = strtoul(argv[1], NULL, 10) };
    char path[PATH_MAX];

    if (watch.fd < 0)
        return error_set(err, ERROR_LIMIT, "the guest's fs.inotify.max_user_instances is used up");
    if (path_resolve(argv[0], watch.root, err) < 0)
        return -1;
    if (!(watch.flags & WATCH_NETWORK_MOUNTS) && is_network_mount(watch.root))
        return error_set(err, ERROR_INVALID,
                         "%s is on a network mount, whose changes may go "
                         "unseen; pass allowNetworkMounts to watch it anyway",
                         watch.root);
    memcpy(path, watch.root, sizeof(path));
    if (add_folder(&watch, path, false, err) < 0)
        return -1;
    put_frame(&watch.out, FILES_WATCHING, 0, NULL, 0);
    return pass_events(&watch, err);
}
