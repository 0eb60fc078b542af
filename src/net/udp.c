#include "net/udp.h"

#include "base/lock.h"
#include "net/dns.h"
#include "net/network.h"
#include "net/upstream.h"
#include "proto/protocol.h"

#include <arpa/nameser.h>

enum { MAX_PEERS = 64, DATAGRAM_MAX_BYTES = 65535, IDLE_MS = 180 * 1000, LOOKUP_IDLE_MS = 1000 };

/* The headers count against the sandbox's rate, or empty datagrams would be free. */
enum { HEADER_BYTES = 28 };

struct datagram {
    struct endpoint peer;
    uint8_t data[DATAGRAM_MAX_BYTES];
};

struct udp_peer {
    struct endpoint at;
    struct record_entry *entry; /* NULL if the peer is denied. */
};

struct udp {
    struct flow *flow;
    struct policy *policy; /* The policy that the peers were checked against. */
    struct udp_peer peers[MAX_PEERS];
    size_t peer_count;
    struct datagram datagram;
};

/* Returns NULL if the policy allows datagrams to this peer, and otherwise the reason. */
static const char *why_denied(const struct udp *udp, struct endpoint at)
{
    const char *why;
    enum verdict verdict = policy_check(udp->policy, at, upstream_is_host(at.address), &why);

    if (verdict == VERDICT_ALLOWED)
        return udp->flow->network->settings->proxy ? "the proxy carries no UDP" : NULL;
    return verdict == VERDICT_OPENED ? NULL : why;
}

/* After a change of policy, keeps only the peers that both the old and the new policy allow. */
static void follow_policy(struct udp *udp)
{
    AUTO(policy_unrefp) struct policy *before = udp->policy;
    size_t kept = 0;

    udp->policy = network_policy(udp->flow->network);
    if (udp->policy == before)
        return;
    for (size_t i = 0; i < MIN(udp->peer_count, MAX_PEERS); i++)
        if (udp->peers[i].entry && !why_denied(udp, udp->peers[i].at))
            udp->peers[kept++] = udp->peers[i];
    udp->peer_count = kept;
}

static struct udp_peer *find_peer(struct udp *udp, struct endpoint at)
{
    follow_policy(udp);
    for (size_t i = 0; i < MIN(udp->peer_count, MAX_PEERS); i++)
        if (udp->peers[i].at.address == at.address && udp->peers[i].at.port == at.port)
            return &udp->peers[i];
    return NULL;
}

static struct udp_peer *add_peer(struct udp *udp, struct endpoint at)
{
    struct network *network = udp->flow->network;
    struct udp_peer *peer = &udp->peers[udp->peer_count++ % MAX_PEERS];
    char name[POLICY_NAME_BYTES];
    const char *why = why_denied(udp, at);

    names_find(network->names, at, udp->policy, name);
    struct record_entry *entry = record_add(network->record, why ? ATTEMPT_DENIED : ATTEMPT_ALLOWED,
                                            &(struct attempt){ "udp", name, at }, why);
    *peer = (struct udp_peer){ at, why ? NULL : entry };
    return peer;
}

/* Drops the datagram if the policy that allowed it has been replaced meanwhile. */
static bool send_if_current(const struct udp *udp, size_t size)
{
    const struct sockaddr_in address = upstream_address(udp->datagram.peer);
    const struct flow *flow = udp->flow;

    LOCKED(&flow->network->lock);
    return udp->policy == flow->network->policy &&
           sendto(flow->remote, udp->datagram.data, size, 0, (const struct sockaddr *)&address,
                  sizeof(address)) >= 0;
}

static void send_out(struct udp *udp, size_t size)
{
    struct flow *flow = udp->flow;
    struct endpoint to = udp->datagram.peer;
    struct udp_peer *peer = find_peer(udp, to);

    if (!peer)
        peer = add_peer(udp, to);
    if (!peer->entry) {
        send(flow->guest, &(struct endpoint){ 0 }, sizeof(struct endpoint),
             MSG_NOSIGNAL | MSG_DONTWAIT);
        return;
    }
    if (flow->remote < 0)
        flow_set_remote(flow, socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (send_if_current(udp, size))
        flow_count(udp->flow, peer->entry, size, 0);
}

static bool from_guest(struct udp *udp)
{
    struct datagram *datagram = &udp->datagram;
    ssize_t count = recv(udp->flow->guest, datagram, sizeof(*datagram), MSG_DONTWAIT);
    AUTO(writer_clear) struct writer answer = { 0 };

    if (count < (ssize_t)sizeof(datagram->peer))
        return false;

    size_t size = (size_t)count - sizeof(datagram->peer);
    flow_pace(udp->flow, &udp->flow->network->outward, HEADER_BYTES + size);
    if (udp->flow->cut)
        return false;
    if (datagram->peer.address != NET_SERVICES || datagram->peer.port != DNS_PORT) {
        send_out(udp, size);
        return true;
    }
    put_raw(&answer, &datagram->peer, sizeof(datagram->peer));
    dns_resolve(udp->flow->network, datagram->data, size, NS_PACKETSZ, &answer);
    flow_pace(udp->flow, &udp->flow->network->inward, HEADER_BYTES + answer.size);
    if (answer.size > sizeof(datagram->peer))
        send(udp->flow->guest, answer.data, answer.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    return true;
}

/* Passes a datagram to the guest, but only from a peer that the guest has sent to. */
static void from_remote(struct udp *udp)
{
    struct datagram *datagram = &udp->datagram;
    struct sockaddr_in from = { 0 };
    ssize_t count = recvfrom(udp->flow->remote, datagram->data, sizeof(datagram->data), 0,
                             (struct sockaddr *)&from, &(socklen_t){ sizeof(from) });

    datagram->peer =
        (struct endpoint){ .address = ntohl(from.sin_addr.s_addr), .port = ntohs(from.sin_port) };

    /* The peer is checked again, since the policy may change during the wait. */
    if (count < 0 || !find_peer(udp, datagram->peer))
        return;
    flow_pace(udp->flow, &udp->flow->network->inward, HEADER_BYTES + (size_t)count);

    const struct udp_peer *peer = find_peer(udp, datagram->peer);
    if (peer && peer->entry &&
        send(udp->flow->guest, datagram, sizeof(datagram->peer) + (size_t)count,
             MSG_NOSIGNAL | MSG_DONTWAIT) > 0)
        flow_count(udp->flow, peer->entry, 0, (size_t)count);
}

void udp_serve(struct flow *flow)
{
    g_autofree struct udp *udp = g_new0(struct udp, 1);

    udp->flow = flow;
    while (!flow->cut) {
        struct pollfd fds[] = { { flow->guest, POLLIN, 0 }, { flow->remote, POLLIN, 0 } };

        if (poll(fds, COUNT_OF(fds), flow->remote < 0 ? LOOKUP_IDLE_MS : IDLE_MS) <= 0 ||
            (fds[0].revents && !from_guest(udp)))
            break;
        if (fds[1].revents)
            from_remote(udp);
    }
    g_clear_pointer(&udp->policy, policy_unref);
}
