#include "guest/agent/channel.h"

#include "base/scope.h"
#include "guest/agent/boot.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>

/* After sys/socket.h, which it needs. */
#include <linux/vm_sockets.h>

enum { BACKLOG = 8 };

bool channel_is_vsock(void)
{
    return getenv(AGENT_VSOCK_VARIABLE);
}

static int open_port(struct channel *channel, struct error *err)
{
    char path[PATH_MAX];
    char device[PATH_MAX];

    if (boot_await_file("/sys/class/virtio-ports/*/name", AGENT_PORT_NAME "\n", path, sizeof(path),
                        err) < 0)
        return -1;
    *strrchr(path, '/') = '\0';
    snprintf(device, sizeof(device), "/dev%s", strrchr(path, '/'));
    channel->stream = open(device, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    return channel->stream < 0 ? error_sys(err, errno, "open %s", device) : 0;
}

int channel_open(struct channel *channel, struct error *err)
{
    const struct sockaddr_vm address = { .svm_family = AF_VSOCK,
                                         .svm_cid = VMADDR_CID_ANY,
                                         .svm_port = AGENT_VSOCK_PORT };

    *channel = (struct channel){ .stream = -1, .listener = -1 };
    if (!channel_is_vsock())
        return open_port(channel, err);
    channel->listener = socket(AF_VSOCK, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (channel->listener < 0 ||
        bind(channel->listener, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(channel->listener, BACKLOG) < 0)
        return error_sys(err, errno, "listen on vsock (CONFIG_VIRTIO_VSOCKETS)");
    return 0;
}

bool channel_accept(struct channel *channel)
{
    struct sockaddr_vm peer = { 0 };
    socklen_t size = sizeof(peer);
    AUTO(closep)
    int fd =
        accept4(channel->listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);

    /* With a loopback transport, any user of the guest could connect. */
    if (fd < 0 || peer.svm_cid != VMADDR_CID_HOST)
        return false;
    closep(&channel->stream);
    channel->stream = take_fd(&fd);
    return true;
}
