#include "jail/tool.h"

#include "base/file.h"
#include "base/io.h"
#include "base/text.h"
#include "jail/jail.h"

#include <fcntl.h>

#define MEMORY_BYTES (2 * GIB)
#define FILE_BYTES (256 * MIB)

enum { BLOCK_BYTES = 64 * 1024, COMPLAINT_BYTES = 1000 };

static void close_pipe(int (*ends)[2])
{
    closep(&(*ends)[0]);
    closep(&(*ends)[1]);
}

static int relay(const struct jail_tool *tool, int output, struct error *err)
{
    g_autofree char *block = g_malloc(BLOCK_BYTES);

    while (wait_fd(tool->wait, output, POLLIN, err) == 0) {
        ssize_t count = read(output, block, BLOCK_BYTES);

        if (count <= 0)
            return count < 0 ? error_sys(err, errno, "read its output") : 0;
        if (tool->write && tool->write(tool->data, block, (size_t)count, err) < 0)
            break;
    }
    return -1;
}

int jail_tool_run(const struct jail_tool *tool, struct error *err)
{
    g_autofree char *path = process_find(tool->argv[0], tool->package, err);
    AUTO(closep) int root = path ? dir_open(AT_FDCWD, "/", err) : -1;
    AUTO(close_pipe) int output[2] = { -1, -1 };
    AUTO(close_pipe) int errors[2] = { -1, -1 };
    AUTO(process_kill) struct process process = PROCESS_NONE;
    char complaint[COMPLAINT_BYTES] = "";
    char how[64] = "";
    uint32_t mechanisms;

    if (root < 0)
        return -1;
    /* What does not fit into the second pipe is dropped. */
    if (pipe2(output, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_sys(err, errno, "create a pipe");

    const struct jail_spec jail = { .changes_cwd = tool->folder >= 0,
                                    .address_space_bytes = MEMORY_BYTES,
                                    .file_bytes = FILE_BYTES };
    const struct process_spec spec = { .path = path,
                                       .argv = tool->argv,
                                       .fds = (int[]){ -1, output[1], errors[1], tool->file },
                                       .fd_count = 4,
                                       .cwd = tool->folder >= 0 ? tool->folder : root };
    if (jail_spawn(&jail, &spec, &process, &mechanisms, err) < 0)
        return error_wrap(err, "start %s", tool->argv[0]);
    closep(&output[1]);
    if (relay(tool, output[0], err) < 0 || wait_fd(tool->wait, process.pidfd, POLLIN, err) < 0)
        return error_wrap(err, "run %s", tool->argv[0]);
    if (process_exited_within(&process, tool->highest_status))
        return 0;
    process_ended(&process, 0, how, sizeof(how));
    io_read_all(errors[0], complaint, sizeof(complaint) - 1);
    return error_set(err, ERROR_INTERNAL, "%s %s: %s", tool->argv[0], how, g_strchomp(complaint));
}
