#include "api/http/peer_user.h"

#include "base/scope.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* Asks the kernel for the socket whose own address is `peer`, and that is connected to `own`. */
static int find_socket(const struct sockaddr_in *peer, const struct sockaddr_in *own,
                       struct inet_diag_msg *out, struct error *err)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {
        { .nlmsg_len = sizeof(question),
          .nlmsg_type = SOCK_DIAG_BY_FAMILY,
          .nlmsg_flags = NLM_F_REQUEST },
        { .sdiag_family = AF_INET,
          .sdiag_protocol = IPPROTO_TCP,
          .idiag_states = ~0U,
          .id = { .idiag_sport = peer->sin_port,
                  .idiag_dport = own->sin_port,
                  .idiag_src = { peer->sin_addr.s_addr },
                  .idiag_dst = { own->sin_addr.s_addr },
                  .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } },
    };
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg socket;
            struct nlmsgerr failure;
        };
    } answer = { 0 };
    AUTO(closep) int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    if (fd < 0 || send(fd, &question, sizeof(question), 0) < 0 ||
        recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
        return error_sys(err, errno, "ask the kernel whose connection this is");
    if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return error_sys(err, -answer.failure.error,
                         "ask the kernel whose connection this is, which needs tcp_diag");
    *out = answer.socket;
    return 0;
}

int peer_user_check(int socket, struct error *err)
{
    struct sockaddr_in own = { 0 };
    struct sockaddr_in peer = { 0 };
    struct inet_diag_msg found;

    if (getsockname(socket, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }) < 0 ||
        getpeername(socket, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) < 0)
        return error_sys(err, errno, "read the connection's addresses");
    if (find_socket(&peer, &own, &found, err) < 0)
        return error_as(err, ERROR_FORBIDDEN);
    /* A socket that has been closed has no inode, and shows root as its user. */
    if (found.idiag_inode && found.idiag_state != TCP_LISTEN &&
        (found.idiag_uid == geteuid() || found.idiag_uid == 0))
        return 0;
    return error_set(err, ERROR_FORBIDDEN,
                     "the port of `ramet env` serves only the daemon's own user; for others, see "
                     "`ramet serve --listen` and `ramet key create`");
}
