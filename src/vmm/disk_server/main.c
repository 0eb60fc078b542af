/*
 * The disk server presents a chain of layers as one raw file, through FUSE, to a VMM that takes
 * only raw disks. It runs in that VMM's jail and ends with the VMM. The file is the root of the
 * mount.
 *
 * It has one thread, so a request of the daemon takes effect between two requests of the VMM.
 */
#define FUSE_USE_VERSION 35

#include "jail/jail_spec.h"
#include "proto/trim.h"
#include "vmm/disk_server/trimmer.h"
#include "vmm/disk_server/wire.h"

#include <fuse_lowlevel.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

static struct qcow2_chain *chain;
static struct trimmer trimmer;

/*
 * Firecracker reads a page at a time, so the kernel caches the file and reads ahead. Only the VMM
 * changes the contents, so the cache is stale only where the guest has discarded them. Writes come
 * through at once.
 */
static void on_init(void *data, struct fuse_conn_info *connection)
{
    (void)data;
    connection->want &= ~(unsigned)FUSE_CAP_AUTO_INVAL_DATA;
}

/* The kernel may not keep the answer, because the file has no size until the first layers come. */
static void on_getattr(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *file)
{
    const struct stat status = { .st_ino = node,
                                 .st_mode = S_IFREG | 0600,
                                 .st_nlink = 1,
                                 .st_uid = getuid(),
                                 .st_gid = getgid(),
                                 .st_size = chain
                                                ? (off_t)qcow2_chain_size(chain) + TRIM_BLOCK_BYTES
                                                : 0 };

    (void)file;
    fuse_reply_attr(request, &status, 0);
}

static void on_open(fuse_req_t request, fuse_ino_t node, struct fuse_file_info *file)
{
    (void)node;
    if (chain)
        fuse_reply_open(request, file);
    else
        fuse_reply_err(request, ENOMEDIUM);
}

static size_t clip(off_t offset, size_t size)
{
    uint64_t end = qcow2_chain_size(chain);

    return (uint64_t)offset < end ? MIN(size, end - (uint64_t)offset) : 0;
}

/* A short read would cut the file's size, so the block behind the disk reads as zeros. */
static void on_read(fuse_req_t request, fuse_ino_t node, size_t size, off_t offset,
                    struct fuse_file_info *file)
{
    AUTO(freep) char *data = malloc(size);
    size_t within = clip(offset, size);

    (void)node;
    (void)file;
    if (!data || qcow2_chain_read(chain, (uint64_t)offset, data, within) < 0) {
        fuse_reply_err(request, errno);
        return;
    }
    memset(data + within, 0, size - within);
    fuse_reply_buf(request, data, size);
}

static int write_disk(uint64_t offset, const char *data, size_t size)
{
    if (offset == qcow2_chain_size(chain))
        return trimmer_obey(&trimmer, chain, data, size);
    if (clip((off_t)offset, size) < size) {
        errno = ENOSPC;
        return -1;
    }
    trimmer_note_write(&trimmer, offset, size);
    return qcow2_chain_write(chain, offset, data, size);
}

static void on_write(fuse_req_t request, fuse_ino_t node, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *file)
{
    (void)node;
    (void)file;
    if (write_disk((uint64_t)offset, data, size) < 0)
        fuse_reply_err(request, errno);
    else
        fuse_reply_write(request, size);
}

/* After an ENOSYS, the kernel would take every later sync for done. */
static void on_fsync(fuse_req_t request, fuse_ino_t node, int data_only,
                     struct fuse_file_info *file)
{
    (void)node;
    (void)data_only;
    (void)file;
    fuse_reply_err(request, qcow2_chain_flush(chain) == 0 ? 0 : errno == ENOSYS ? EIO : errno);
}

struct message {
    struct disk_request request;
    int fds[DISK_MAX_LAYERS];
    int fd_count;
    bool whole;
};

static bool receive(int connection, struct message *out)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(out->fds))];
    } control = { .bytes = { 0 } };
    struct msghdr message = { .msg_iov = &(struct iovec){ &out->request, sizeof(out->request) },
                              .msg_iovlen = 1,
                              .msg_control = control.bytes,
                              .msg_controllen = CMSG_LEN(sizeof(out->fds)) };

    if (recvmsg(connection, &message, MSG_WAITALL) != sizeof(out->request))
        return false;
    out->whole = !(message.msg_flags & MSG_CTRUNC);
    out->fd_count = control.header.cmsg_type == SCM_RIGHTS
                        ? (int)((control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int))
                        : 0;
    memcpy(out->fds, CMSG_DATA(&control.header), (size_t)out->fd_count * sizeof(int));
    return true;
}

static int open_layers(struct message *message, struct error *err)
{
    int count = message->fd_count;

    if (!message->whole || count < 2)
        return error_sys(err, EMFILE, "receive the layers");
    message->fd_count = 0;

    struct qcow2_chain *opened = qcow2_chain_open(message->fds, count, err);
    if (!opened)
        return -1;
    qcow2_chain_closep(&chain);
    chain = opened;
    return 0;
}

static int obey(struct message *message, struct error *err)
{
    struct disk_request *request = &message->request;

    if (request->op == DISK_MERGE)
        return qcow2_chain_merge(chain, (int)request->base, &request->offset) < 0
                   ? error_sys(err, errno, "copy a layer")
                   : 0;
    if (chain && qcow2_chain_flush(chain) < 0)
        return error_sys(err, errno, "write the disk out");
    return request->op == DISK_OPEN ? open_layers(message, err) : 0;
}

/* Returns false once the daemon has gone. */
static bool serve_daemon(int connection)
{
    struct disk_reply reply = { 0 };
    struct message message;
    struct error err;

    if (!receive(connection, &message))
        return false;
    if (obey(&message, &err) < 0) {
        reply = (struct disk_reply){ .failed = true, .errnum = err.errnum };
        memcpy(reply.message, err.message, strnlen(err.message, sizeof(reply.message) - 1));
    }
    reply.offset = message.request.offset;
    for (int i = 0; i < message.fd_count; i++)
        close(message.fds[i]);
    return send(connection, &reply, sizeof(reply), MSG_NOSIGNAL) == sizeof(reply);
}

int main(int argc, char **argv)
{
    static const struct fuse_lowlevel_ops operations = { .init = on_init,
                                                         .getattr = on_getattr,
                                                         .open = on_open,
                                                         .read = on_read,
                                                         .write = on_write,
                                                         .fsync = on_fsync };
    struct fuse_args arguments = FUSE_ARGS_INIT(argc, argv);
    struct fuse_session *session =
        fuse_session_new(&arguments, &operations, sizeof(operations), NULL);
    struct fuse_buf buffer = { 0 };
    int connection = -1;
    char device[16];

    /* This name tells libfuse that the descriptor is mounted already. */
    snprintf(device, sizeof(device), "/dev/fd/%d", FUSE_FD_DEVICE);
    if (!session || fuse_session_mount(session, device) < 0)
        return EXIT_FAILURE;

    while (!fuse_session_exited(session)) {
        struct pollfd fds[] = { { FUSE_FD_DEVICE, POLLIN, 0 },
                                { connection < 0 ? FUSE_FD_LISTENER : connection, POLLIN, 0 } };

        poll(fds, COUNT_OF(fds), -1);
        if (fds[0].revents && fuse_session_receive_buf(session, &buffer) > 0)
            fuse_session_process_buf(session, &buffer);
        if (fds[1].revents && connection < 0)
            connection = accept(FUSE_FD_LISTENER, NULL, NULL);
        else if (fds[1].revents && !serve_daemon(connection))
            closep(&connection);
    }
    return EXIT_SUCCESS;
}
