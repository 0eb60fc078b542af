#include "vmm/firecracker/fc_vsock.h"

#include "base/io.h"
#include "base/socket.h"
#include "proto/protocol.h"
#include "vmm/firecracker/fc_api.h"
#include "vmm/firecracker/fc_config.h"

#include <fcntl.h>

enum { CONNECT_TIMEOUT_MS = 30 * 1000, RETRY_MS = 10 };

int fc_vsock_connect(struct vmm *vmm, struct error *err)
{
    g_autofree char *request = g_strdup_printf("CONNECT %d\n", AGENT_VSOCK_PORT);
    struct wait wait = wait_for_ms(CONNECT_TIMEOUT_MS);
    AUTO(closep) int node = fc_api_find_socket(vmm, FC_VSOCK_SOCKET, err);
    AUTO(closep)
    int socket = node < 0 ? -1 : socket_connect(AT_FDCWD, io_fd_path(node, NULL).text, err);

    closep(&vmm->agent);
    if (socket < 0 || socket_send(socket, request, strlen(request), -1, wait, err) < 0)
        return -1;
    vmm->agent = take_fd(&socket);
    return 0;
}

int fc_vsock_await(struct vmm *vmm, struct error *err)
{
    struct wait wait = wait_for_ms(VMM_BOOT_TIMEOUT_MS);
    char first;

    while (fc_vsock_connect(vmm, err) == 0) {
        if (wait_fd(wait, vmm->agent, POLLIN, err) < 0 || clock_monotonic_ms() > wait.deadline_ms)
            return error_set(err, ERROR_TIMEOUT, "the guest did not answer in time");
        if (read(vmm->agent, &first, 1) == 1)
            return 0;
        g_usleep(RETRY_MS * G_TIME_SPAN_MILLISECOND);
    }
    return -1;
}
