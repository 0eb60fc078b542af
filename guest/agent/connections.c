#include "guest/agent/connections.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#ifndef PIDFD_THREAD
#define PIDFD_THREAD O_EXCL /* Linux 6.9 */
#endif

enum { DUMP_BYTES = 32 * 1024, IPV4_IN_IPV6_BITS = 96 };

static const struct finding unconnected_socket = {
    "an unconnected UDP socket", false, OUTCOME_SUSPECTED,
    "each clone can go on over it with the same session and keys, as in QUIC"
};

/* The network namespaces in which the frozen workload can have a connection. */
struct net_namespaces {
    struct net_namespace {
        int fd;
        ino_t inode;
    } * members; /* the agent's own comes first; empty if no other exists */
    size_t count;
};

static void net_namespaces_clear(struct net_namespaces *found)
{
    for (size_t i = 0; i < found->count; i++)
        closep(&found->members[i].fd);
    free(found->members);
    *found = (struct net_namespaces){ 0 };
}

/*
 * The initial namespace is static, and all others come from this slab cache. If the cache is empty,
 * no descriptor need be examined. A kernel that does not show the cache is always searched.
 */
static bool other_namespaces_may_exist(void)
{
    char text[32];

    return io_read_text(AT_FDCWD, "/sys/kernel/slab/net_namespace/total_objects", text,
                        sizeof(text)) <= 0 ||
           text[0] != '0';
}

/* Adds a namespace unless it is known. Takes ownership of the descriptor, which may be -1. */
static void add_namespace(struct net_namespaces *found, int namespace)
{
    AUTO(closep) int fd = namespace;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return;
    for (size_t i = 0; i < found->count; i++)
        if (found->members[i].inode == status.st_ino)
            return;
    found->members = reallocarray(found->members, found->count + 1, sizeof(*found->members));
    if (!found->members)
        abort();
    found->members[found->count++] = (struct net_namespace){ take_fd(&fd), status.st_ino };
}

/* The link is read first, since following it to a file could wait for a frozen FUSE server. */
static bool is_inet_socket(pid_t thread, DIR *descriptors, const char *number)
{
    static const char prefix[] = "socket:";
    char path[sizeof("/proc/4194304/fd/") + NAME_MAX];
    char text[32] = "";

    if (readlinkat(dirfd(descriptors), number, text, strlen(prefix)) < 0 ||
        strcmp(text, prefix) != 0)
        return false;
    snprintf(path, sizeof(path), "/proc/%d/fd/%s", thread, number);
    return getxattr(path, "system.sockprotoname", text, sizeof(text) - 1) > 0 &&
           (strstr(text, "TCP") || strstr(text, "UDP"));
}

static void add_namespaces_of(struct net_namespaces *found, const struct process *process)
{
    AUTO(closep) int pidfd = -1;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", process->thread);
    add_namespace(found, open(path, O_RDONLY | O_CLOEXEC));

    snprintf(path, sizeof(path), "/proc/%d/fd", process->thread);
    AUTO(closedirp) DIR *descriptors = opendir(path);
    for (const struct dirent *entry; descriptors && (entry = readdir(descriptors));) {
        if (entry->d_type != DT_LNK || !is_inet_socket(process->thread, descriptors, entry->d_name))
            continue;
        if (pidfd < 0)
            pidfd = pidfd_open(process->thread, process->thread == process->pid ? 0 : PIDFD_THREAD);

        AUTO(closep) int socket = pidfd_getfd(pidfd, (int)strtol(entry->d_name, NULL, 10), 0);
        if (socket >= 0)
            add_namespace(found, ioctl(socket, SIOCGSKNS));
    }
}

/*
 * Finds the namespace of each process, and of each TCP or UDP socket that a process has open. So it
 * does not matter what keeps a namespace alive: a thread, a descriptor, a mount or the socket
 * alone.
 */
static int net_namespaces_find(const struct process_scan *scan, struct net_namespaces *found)
{
    if (!other_namespaces_may_exist())
        return 0;
    add_namespace(found, open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
    if (found->count == 0)
        return errno == ENOENT ? 0 : -1; /* a kernel without CONFIG_NET_NS */
    for (size_t i = 0; i < scan->count; i++)
        add_namespaces_of(found, &scan->processes[i]);
    return 0;
}

struct request {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
};

/*
 * In the structs below, a namespace is an index into `found.namespaces`, and an IPv4 address is
 * mapped into IPv6.
 */
struct connection {
    size_t namespace;
    struct in6_addr peer;
    struct request destroy;
};

struct local_port {
    size_t namespace;
    uint8_t protocol;
    in_port_t port;
};

struct local_prefix {
    size_t namespace;
    struct in6_addr address;
    unsigned bits;
};

struct found {
    struct net_namespaces namespaces;
    size_t current;            /* the namespace that the agent is in */
    uint8_t protocol;          /* the protocol of the dump under way */
    struct writer connections; /* struct connection, for all that are not over loopback */
    struct writer ports;
    struct writer prefixes;
    struct writer unconnected; /* the inodes of unconnected UDP sockets that are not on loopback */
};

static int enter(struct found *found, size_t namespace)
{
    if (namespace != found->current &&
        setns(found->namespaces.members[namespace].fd, CLONE_NEWNET) < 0)
        return -1;
    found->current = namespace;
    return 0;
}

static void found_clear(struct found *found)
{
    /* If the agent stayed in a container's namespace, every later command would start there. */
    if (enter(found, 0) < 0)
        abort();
    net_namespaces_clear(&found->namespaces);
    writer_clear(&found->connections);
    writer_clear(&found->ports);
    writer_clear(&found->prefixes);
    writer_clear(&found->unconnected);
}

static struct in6_addr address_of(uint8_t family, const void *bytes)
{
    struct in6_addr address = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

    if (family == AF_INET)
        memcpy(&address.s6_addr32[3], bytes, sizeof(struct in_addr));
    else
        memcpy(&address, bytes, sizeof(address));
    return address;
}

static bool is_loopback(const struct in6_addr *address)
{
    return IN6_IS_ADDR_LOOPBACK(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}

static void note_socket(const struct nlmsghdr *message, struct found *found)
{
    const struct inet_diag_msg *socket = NLMSG_DATA(message);
    const struct in6_addr own = address_of(socket->idiag_family, socket->id.idiag_src);
    const struct local_port port = { found->current, found->protocol, socket->id.idiag_sport };
    const struct connection connection = {
        .namespace = found->current,
        .peer = address_of(socket->idiag_family, socket->id.idiag_dst),
        .destroy.header = { sizeof(struct request), SOCK_DESTROY, NLM_F_REQUEST | NLM_F_ACK, 0, 0 },
        .destroy.body = { .sdiag_family = socket->idiag_family,
                          .sdiag_protocol = found->protocol,
                          .idiag_states = ~0U,
                          .id = socket->id },
    };

    put_raw(&found->ports, &port, sizeof(port));
    if (socket->id.idiag_dport && !is_loopback(&connection.peer))
        put_raw(&found->connections, &connection, sizeof(connection));
    else if (found->protocol == IPPROTO_UDP && !socket->id.idiag_dport && !is_loopback(&own))
        put_u32(&found->unconnected, socket->idiag_inode);
}

static void note_route(const struct nlmsghdr *message, struct found *found)
{
    const struct rtmsg *route = NLMSG_DATA(message);
    size_t size = RTM_PAYLOAD(message);

    if (route->rtm_type != RTN_LOCAL || route->rtm_table != RT_TABLE_LOCAL)
        return;
    for (const struct rtattr *one = RTM_RTA(route); RTA_OK(one, size); one = RTA_NEXT(one, size)) {
        if (one->rta_type != RTA_DST)
            continue;

        const struct local_prefix prefix = {
            .namespace = found->current,
            .address = address_of(route->rtm_family, RTA_DATA(one)),
            .bits = route->rtm_dst_len + (route->rtm_family == AF_INET ? IPV4_IN_IPV6_BITS : 0),
        };
        put_raw(&found->prefixes, &prefix, sizeof(prefix));
    }
}

static int dump(int subsystem, const struct nlmsghdr *request,
                void (*note)(const struct nlmsghdr *, struct found *), struct found *found)
{
    static struct nlmsghdr buffer[DUMP_BYTES / sizeof(struct nlmsghdr)];
    AUTO(closep) int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, subsystem);

    if (netlink < 0 || send(netlink, request, request->nlmsg_len, 0) < 0)
        return -1;
    for (ssize_t size; (size = recv(netlink, buffer, sizeof(buffer), 0)) > 0;) {
        for (const struct nlmsghdr *one = buffer; NLMSG_OK(one, size);
             one = NLMSG_NEXT(one, size)) {
            if (one->nlmsg_type == NLMSG_DONE || one->nlmsg_type == NLMSG_ERROR)
                return (errno = -*(const int *)NLMSG_DATA(one)) ? -1 : 0;
            note(one, found);
        }
    }
    return -1;
}

/*
 * A dump walks a table whose size grows with the guest's memory, so it is skipped for a kind of
 * socket that the guest does not use.
 */
static bool is_in_use(const char *file, const char *label)
{
    char text[1024];

    io_read_text(AT_FDCWD, file, text, sizeof(text));

    const char *count = strstr(text, label);
    return count && count[strlen(label)] != '0';
}

static int find_sockets(struct found *found)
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
        const struct request request = {
            .header = { sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 },
            .body = { .sdiag_family = kinds[i].family,
                      .sdiag_protocol = kinds[i].protocol,
                      .idiag_states = ~(1U << TCP_TIME_WAIT) },
        };

        found->protocol = kinds[i].protocol;
        if (is_in_use(kinds[i].file, kinds[i].label) &&
            dump(NETLINK_SOCK_DIAG, &request.header, note_socket, found) < 0)
            return -1;
    }
    return 0;
}

static int find_prefixes(struct found *found)
{
    const struct {
        struct nlmsghdr header;
        struct rtmsg body;
    } request = { .header = { sizeof(request), RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, 0, 0 } };

    return dump(NETLINK_ROUTE, &request.header, note_route, found);
}

static int in_each_namespace(struct found *found, int (*step)(struct found *))
{
    for (size_t i = 0; i == 0 || i < found->namespaces.count; i++)
        if (enter(found, i) < 0 || step(found) < 0)
            return -1;
    return 0;
}

static bool prefix_contains(const struct local_prefix *prefix, const struct in6_addr *address)
{
    size_t bytes = prefix->bits / 8;
    unsigned rest = prefix->bits % 8;

    return memcmp(&prefix->address, address, bytes) == 0 &&
           (!rest || (prefix->address.s6_addr[bytes] ^ address->s6_addr[bytes]) >> (8 - rest) == 0);
}

static bool has_peer_port(const struct found *found, size_t namespace,
                          const struct inet_diag_req_v2 *socket)
{
    const struct local_port *ports = (const struct local_port *)found->ports.data;

    for (size_t i = 0; i < found->ports.size / sizeof(*ports); i++)
        if (ports[i].namespace == namespace && ports[i].protocol == socket->sdiag_protocol &&
            ports[i].port == socket->id.idiag_dport)
            return true;
    return false;
}

/*
 * Whether the peer is inside the guest. For an address of the guest itself, or of the socket's own
 * namespace, the address is enough: a port that a container publishes there has no socket. For an
 * address of another container, that container must have the port too, since it may be cut off and
 * reuse an outside address.
 */
static bool stays_inside(const struct found *found, const struct connection *connection)
{
    const struct local_prefix *prefixes = (const struct local_prefix *)found->prefixes.data;

    for (size_t i = 0; i < found->prefixes.size / sizeof(*prefixes); i++) {
        size_t owner = prefixes[i].namespace;

        if (prefix_contains(&prefixes[i], &connection->peer) &&
            (owner == 0 || owner == connection->namespace ||
             has_peer_port(found, owner, &connection->destroy.body)))
            return true;
    }
    return false;
}

/* Lists the sockets, and leaves only those connected to the outside in `found->connections`. */
static int find(const struct process_scan *scan, struct found *found)
{
    if (net_namespaces_find(scan, &found->namespaces) < 0 ||
        in_each_namespace(found, find_sockets) < 0 ||
        (found->connections.size > 0 && in_each_namespace(found, find_prefixes) < 0))
        return -1;

    struct connection *connections = (struct connection *)found->connections.data;
    size_t outward = 0;
    for (size_t i = 0; i < found->connections.size / sizeof(*connections); i++)
        if (!stays_inside(found, &connections[i]))
            connections[outward++] = connections[i];
    found->connections.size = outward * sizeof(*connections);
    return 0;
}

static bool has_any_socket(pid_t pid, const struct writer *inodes)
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

/* If the sockets cannot be listed, this returns true, so that connections_destroy reports why. */
bool connections_scan(struct process_scan *scan)
{
    AUTO(found_clear) struct found found = { 0 };

    if (find(scan, &found) < 0)
        return true;
    for (size_t i = 0; found.unconnected.size > 0 && i < scan->count; i++)
        if (has_any_socket(scan->processes[i].thread, &found.unconnected))
            process_scan_add_finding(scan, i, &unconnected_socket);
    return found.connections.size > 0;
}

static int destroy(struct found *found, const struct connection *connection)
{
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } answer;

    if (enter(found, connection->namespace) < 0)
        return -1;

    AUTO(closep) int netlink = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (netlink < 0 || send(netlink, &connection->destroy, sizeof(connection->destroy), 0) < 0 ||
        recv(netlink, &answer, sizeof(answer), 0) < 0)
        return -1;

    /* A socket that has closed in the meantime counts as destroyed. */
    errno = -answer.result.error;
    return errno && errno != ENOENT && errno != ESTALE ? -1 : 0;
}

int connections_destroy(const struct process_scan *scan, struct error *err)
{
    AUTO(found_clear) struct found found = { 0 };

    if (find(scan, &found) < 0)
        return error_sys(err, errno, "list the sockets (CONFIG_INET_DIAG, CONFIG_INET_UDP_DIAG)");

    const struct connection *connections = (const struct connection *)found.connections.data;
    for (size_t i = 0; i < found.connections.size / sizeof(*connections); i++)
        if (destroy(&found, &connections[i]) < 0)
            return error_sys(err, errno, "destroy a connection (CONFIG_INET_DIAG_DESTROY)");
    return 0;
}
