#include "jail/landlock.h"

#include "base/scope.h"
#include "jail/root.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

/* Debian 12's kernel headers lack these flags. */
enum { ACCESS_REFER = 1 << 13, ACCESS_TRUNCATE = 1 << 14 };

static long version(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool landlock_is_available(void)
{
    return version() > 0;
}

static long allow(int ruleset, int fd, uint64_t access)
{
    const struct landlock_path_beneath_attr rule = { .allowed_access = access, .parent_fd = fd };

    return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int landlock_enter(int fd_count)
{
    static const struct {
        const char *path;
        uint64_t access;
    } rules[] = {
        { "/",
          LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE },
        { "/dev", LANDLOCK_ACCESS_FS_WRITE_FILE },
        { ROOT_SOCKETS, LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_REMOVE_FILE },
        { ROOT_WORK, LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE |
                         LANDLOCK_ACCESS_FS_REMOVE_FILE },
    };
    long level = version();
    const struct landlock_ruleset_attr handled = {
        .handled_access_fs = (ACCESS_REFER - 1) | (level >= 2 ? ACCESS_REFER : 0) |
                             (level >= 3 ? ACCESS_TRUNCATE : 0),
    };
    AUTO(closep)
    int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

    if (ruleset < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        AUTO(closep) int fd = open(rules[i].path, O_PATH | O_CLOEXEC);

        if (fd >= 0 && allow(ruleset, fd, rules[i].access & handled.handled_access_fs) < 0)
            return -1;
    }
    for (int fd = 0; fd < fd_count; fd++) {
        /* The only descriptor with O_PATH is that of a FUSE file. */
        uint64_t writing = (fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDONLY
                               ? 0
                               : LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE;

        /* Landlock does not cover sockets and anonymous files, and refuses a rule for them. */
        if (allow(ruleset, fd,
                  (LANDLOCK_ACCESS_FS_READ_FILE | writing) & handled.handled_access_fs) < 0 &&
            errno != EBADFD)
            return -1;
    }
    return (int)syscall(SYS_landlock_restrict_self, ruleset, 0);
}
