/*
 * The disk server has the files that a VMM must not have. It presents a chain of layers as one raw
 * disk, to QEMU through NBD and to Firecracker through FUSE. It also keeps the segments of the
 * guest's memory open for a later daemon. It runs in the VMM's jail and ends with the VMM.
 *
 * It has one thread, so a request of the daemon takes effect between two requests of the VMM.
 */
#define FUSE_USE_VERSION 35

#include "jail/jail_spec.h"
#include "proto/trim.h"
#include "vmm/disk_server/nbd.h"
#include "vmm/disk_server/trimmer.h"
#include "vmm/disk_server/wire.h"

#include <fuse_lowlevel.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { IDLE_MS = 1000 };

static struct qcow2_chain *chain;
static struct trimmer trimmer;
static struct nbd nbd = { .socket = -1 };
static int kept[DISK_MAX_FILES];
static int kept_count;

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
    int fds[DISK_MAX_FILES];
    int fd_count;
    bool whole;
    int recalled; /* The descriptor for the reply, or -1. */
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
    out->recalled = -1;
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

/* The descriptors that were kept until now take the new ones' place in the message. */
static int keep(struct message *message, struct error *err)
{
    const struct message sent = *message;

    if (!sent.whole)
        return error_sys(err, EMFILE, "receive the memory's files");
    memcpy(message->fds, kept, sizeof(kept));
    message->fd_count = kept_count;
    memcpy(kept, sent.fds, sizeof(kept));
    kept_count = sent.fd_count;
    return 0;
}

static int obey(struct message *message, struct error *err)
{
    struct disk_request *request = &message->request;

    switch (request->op) {
    case DISK_MERGE:
        return qcow2_chain_merge(chain, (int)request->index, &request->offset) < 0
                   ? error_sys(err, errno, "copy a layer")
                   : 0;
    case DISK_GREET:
        return nbd_greet(&nbd, request->offset) < 0 ? error_sys(err, errno, "greet the VMM") : 0;
    case DISK_KEEP:
        return keep(message, err);
    case DISK_RECALL:
        if (request->index >= (uint32_t)kept_count)
            return error_sys(err, ENOENT, "find a kept file");
        message->recalled = kept[request->index];
        return 0;
    default:
        if (chain && qcow2_chain_flush(chain) < 0)
            return error_sys(err, errno, "write the disk out");
        return request->op == DISK_OPEN ? open_layers(message, err) : 0;
    }
}

static bool send_reply(int connection, struct disk_reply *reply, int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(fd))];
    } control = { .bytes = { 0 } };
    const struct msghdr message = { .msg_iov = &(struct iovec){ reply, sizeof(*reply) },
                                    .msg_iovlen = 1,
                                    .msg_control = control.bytes,
                                    .msg_controllen = fd < 0 ? 0 : sizeof(control) };

    control.header = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
    memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
    return sendmsg(connection, &message, MSG_NOSIGNAL) == sizeof(*reply);
}

/* Returns false once the daemon has gone. */
static bool serve_daemon(int connection)
{
    struct disk_reply reply = { 0 };
    struct message message = { 0 };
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
    return send_reply(connection, &reply, message.recalled);
}

/* The file is the root of the mount. */
static struct fuse_session *begin_fuse(int argc, char **argv)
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
    char device[16];

    /* This name tells libfuse that the descriptor is mounted already. */
    snprintf(device, sizeof(device), "/dev/fd/%d", FUSE_FD_DEVICE);
    return session && fuse_session_mount(session, device) == 0 ? session : NULL;
}

/* The end of an NBD connection does not end the server, which would get an exiting QEMU killed. */
int main(int argc, char **argv)
{
    struct fuse_session *session = NULL;
    struct fuse_buf buffer = { 0 };
    int connection = -1;
    struct stat device;

    if (fstat(FUSE_FD_DEVICE, &device) == 0 && S_ISSOCK(device.st_mode))
        nbd.socket = FUSE_FD_DEVICE;
    else if (!(session = begin_fuse(argc, argv)))
        return EXIT_FAILURE;

    while (!session || !fuse_session_exited(session)) {
        struct pollfd fds[] = { { session ? FUSE_FD_DEVICE : -1, POLLIN, 0 },
                                { nbd.socket, nbd_events(&nbd), 0 },
                                { connection < 0 ? FUSE_FD_LISTENER : connection, POLLIN, 0 } };

        int ready = poll(fds, COUNT_OF(fds), nbd_can_trim(&nbd) ? IDLE_MS : -1);
        if (ready < 0 && errno != EINTR)
            return EXIT_FAILURE;
        if (ready == 0)
            nbd_trim(&nbd);
        if (fds[0].revents && fuse_session_receive_buf(session, &buffer) > 0)
            fuse_session_process_buf(session, &buffer);
        if (fds[1].revents)
            nbd_serve(&nbd, chain);
        if (fds[2].revents && connection < 0)
            connection = accept(FUSE_FD_LISTENER, NULL, NULL);
        else if (fds[2].revents && !serve_daemon(connection))
            closep(&connection);
    }
    return EXIT_SUCCESS;
}
