#include "agent/connections.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

enum { DUMP_BYTES = 32 * 1024 };

static const struct finding unconnected_socket = {
    "an unconnected UDP socket", false, OUTCOME_SUSPECTED,
    "each clone can go on over it with the same session and keys, as in QUIC"
};

struct request {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

struct found {
    struct writer outward;     /* a request to destroy each */
    struct writer unconnected; /* their inodes */
};

static void found_clear(struct found *found)
{
    writer_clear(&found->outward);
    writer_clear(&found->unconnected);
}

/* In host order. An IPv6 address that stands for no IPv4 one leads nowhere, like loopback. */
static uint32_t address_of(const struct inet_diag_msg *socket, const uint32_t words[4])
{
    if (socket->idiag_family == AF_INET)
        return ntohl(words[0]);
    if (IN6_IS_ADDR_UNSPECIFIED((const struct in6_addr *)words))
        return 0;
    return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)words) ? ntohl(words[3]) : INADDR_LOOPBACK;
}

static void consider(const struct inet_diag_msg *socket, uint8_t protocol, struct found *found)
{
    uint32_t from = address_of(socket, socket->id.idiag_src);
    uint32_t to = address_of(socket, socket->id.idiag_dst);
    const struct request destroy = {
        .header = { sizeof(destroy), SOCK_DESTROY, NLM_F_REQUEST | NLM_F_ACK, 0, 0 },
        .body = { .sdiag_family = socket->idiag_family,
                  .sdiag_protocol = protocol,
                  .idiag_states = ~0U,
                  .id = socket->id },
    };

    if (socket->id.idiag_dport && from == NET_GUEST && to != NET_GUEST &&
        to >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
        put_raw(&found->outward, &destroy, sizeof(destroy));
    else if (protocol == IPPROTO_UDP && !socket->id.idiag_dport && (!from || from == NET_GUEST))
        put_u32(&found->unconnected, socket->idiag_inode);
}

static int dump(int netlink, uint8_t family, uint8_t protocol, struct found *found)
{
    static struct nlmsghdr buffer[DUMP_BYTES / sizeof(struct nlmsghdr)];
    const struct request request = {
        .header = { sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
        .body = { .sdiag_family = family,
                  .sdiag_protocol = protocol,
                  .idiag_states = ~(1U << TCP_LISTEN | 1U << TCP_TIME_WAIT) },
    };

    if (send(netlink, &request, sizeof(request), 0) < 0)
        return -1;
    for (ssize_t size; (size = recv(netlink, buffer, sizeof(buffer), 0)) > 0;) {
        for (const struct nlmsghdr *one = buffer; NLMSG_OK(one, size);
             one = NLMSG_NEXT(one, size)) {
            if (one->nlmsg_type == NLMSG_DONE || one->nlmsg_type == NLMSG_ERROR)
                return (errno = -*(const int *)NLMSG_DATA(one)) ? -1 : 0;
            consider(NLMSG_DATA(one), protocol, found);
        }
    }
    return -1;
}

/* A dump walks a table that is sized by the guest's memory, and most guests have no such socket. */
static bool is_in_use(const char *file, const char *label)
{
    char text[1024];

    io_read_text(AT_FDCWD, file, text, sizeof(text));

    const char *count = strstr(text, label);
    return count && count[strlen(label)] != '0';
}

static int find(int *netlink, struct found *found)
{
    static const struct {
        uint8_t family;
        uint8_t protocol;
        const char *file;
        const char *label;
    } kinds[] = {
        { AF_INET, IPPROTO_TCP, "/proc/net/sockstat", "TCP: inuse " },
        { AF_INET, IPPROTO_UDP, "/proc/net/sockstat", "UDP: inuse " },
        { AF_INET6, IPPROTO_TCP, "/proc/net/sockstat6", "TCP6: inuse " },
        { AF_INET6, IPPROTO_UDP, "/proc/net/sockstat6", "UDP6: inuse " },
    };

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!is_in_use(kinds[i].file, kinds[i].label))
            continue;
        if (*netlink < 0)
            *netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
        if (*netlink < 0 || dump(*netlink, kinds[i].family, kinds[i].protocol, found) < 0)
            return -1;
    }
    return 0;
}

static bool holds_any(pid_t pid, const struct writer *inodes)
{
    static const char prefix[] = "socket:[";
    char text[64];

    snprintf(text, sizeof(text), "/proc/%d/fd", pid);
    AUTO(closedirp) DIR *dir = opendir(text);
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        if (readlinkat(dirfd(dir), entry->d_name, text, sizeof(text) - 1) < 0 ||
            strncmp(text, prefix, strlen(prefix)) != 0)
            continue;
        for (struct reader at = { .data = inodes->data, .size = inodes->size }; at.size > 0;)
            if (get_u32(&at) == strtoul(text + strlen(prefix), NULL, 10))
                return true;
    }
    return false;
}

/* If they cannot be listed, the clone's attempt to destroy them will say why. */
bool connections_survey(struct survey *survey)
{
    AUTO(found_clear) struct found found = { 0 };
    AUTO(closep) int netlink = -1;

    if (find(&netlink, &found) < 0)
        return true;
    for (size_t i = 0; found.unconnected.size > 0 && i < survey->count; i++)
        if (holds_any(survey->processes[i].thread, &found.unconnected))
            survey_add_finding(survey, i, &unconnected_socket);
    return found.outward.size > 0;
}

int connections_destroy(struct error *err)
{
    AUTO(found_clear) struct found found = { 0 };
    AUTO(closep) int netlink = -1;

    if (find(&netlink, &found) < 0)
        return error_sys(err, errno, "list the sockets (CONFIG_INET_DIAG, CONFIG_INET_UDP_DIAG)");
    for (size_t at = 0; at < found.outward.size; at += sizeof(struct request)) {
        struct {
            struct nlmsghdr header;
            struct nlmsgerr result;
        } answer;

        if (send(netlink, found.outward.data + at, sizeof(struct request), 0) < 0 ||
            recv(netlink, &answer, sizeof(answer), 0) < 0)
            return error_sys(err, errno, "destroy a connection");
        /* One that has closed meanwhile is gone too. */
        if (answer.result.error && answer.result.error != -ENOENT && answer.result.error != -ESTALE)
            return error_sys(err, -answer.result.error,
                             "destroy a connection (CONFIG_INET_DIAG_DESTROY)");
    }
    return 0;
}
