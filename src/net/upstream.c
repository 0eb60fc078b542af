#include "net/upstream.h"

#include "base/closed_ranges.h"

#include "net/http.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>

/* 198.18.0.0/15 is reserved for benchmarks, and is not routed. */
#define PLACEHOLDERS UINT32_C(0xc6120000)
#define PLACEHOLDER_BITS UINT32_C(0x1ffff)

enum { CONNECT_TIMEOUT_MS = 30 * 1000, NEXT_ADDRESS_MS = 250, MAX_ATTEMPTS = 4 };

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

static uint32_t address_of(const struct sockaddr *address)
{
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr);
}

bool upstream_is_host(uint32_t address)
{
    const struct sockaddr_in own = upstream_address((struct endpoint){ .address = address });

    return closed_is_own_address((const struct sockaddr *)&own);
}

struct sockaddr_in upstream_address(struct endpoint endpoint)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons(endpoint.port),
                                 .sin_addr.s_addr = htonl(endpoint.address) };
}

int upstream_resolve(const char *name, uint32_t addresses[UPSTREAM_MAX_ADDRESSES])
{
    const struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM };
    AUTO(freeaddrinfop) struct addrinfo *found = NULL;
    int result = getaddrinfo(name, NULL, &hints, &found);
    int count = 0;

    for (const struct addrinfo *one = found; one && count < UPSTREAM_MAX_ADDRESSES;
         one = one->ai_next)
        addresses[count++] = address_of(one->ai_addr);
    return result == 0 || result == EAI_NONAME || result == EAI_NODATA ? count : -1;
}

const char *upstream_find(const struct policy *policy, uint16_t port, struct named_host *host)
{
    uint32_t addresses[UPSTREAM_MAX_ADDRESSES];
    const char *why = policy_denies_lookup(policy, host->name);

    if (why)
        return why;

    int count = upstream_resolve(host->name, addresses);
    why = "it does not resolve";
    host->place = count > 0 ? HOST_RESOLVED_HERE : HOST_RESOLVED_BY_PROXY;
    for (int i = 0; i < count && why; i++) {
        host->address = addresses[i];
        host->is_host = upstream_is_host(host->address);
        why = policy_denies(policy, (struct endpoint){ .address = host->address, .port = port },
                            host->is_host, host->name);
    }
    return why;
}

uint32_t upstream_placeholder(const char *name)
{
    return PLACEHOLDERS | (g_str_hash(name) & PLACEHOLDER_BITS);
}

bool upstream_is_placeholder(uint32_t address)
{
    return (address & ~PLACEHOLDER_BITS) == PLACEHOLDERS;
}

/*
 * Begins to connect a new remote socket. Returns 0 or an errno. `attempt` gets a descriptor of its
 * own, so that it goes on when a later attempt becomes the remote socket.
 */
static int begin_attempt(struct flow *flow, const struct addrinfo *to, struct pollfd *attempt)
{
    int fd = socket(to->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0)
        return errno;
    flow_set_remote(flow, fd);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));

    int errnum = flow_connect(flow, to->ai_addr, to->ai_addrlen);
    if (errnum)
        return errnum;
    closep(&attempt->fd);
    attempt->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return attempt->fd < 0 ? errno : 0;
}

/* Orders the addresses so that the two families take turns. */
static GPtrArray *interleave(const struct addrinfo *addresses)
{
    GPtrArray *order = g_ptr_array_new();
    guint seen[2] = { 0 };

    for (const struct addrinfo *one = addresses; one; one = one->ai_next) {
        bool is_other = one->ai_family != addresses->ai_family;
        guint place = 2 * seen[is_other]++ + is_other;

        g_ptr_array_insert(order, (int)MIN(place, order->len), (void *)one);
    }
    return order;
}

/* Closes the attempts that have failed. Returns the descriptor of one that has connected, or -1. */
static int settle_attempts(struct pollfd attempts[MAX_ATTEMPTS], int *errnum)
{
    for (struct pollfd *one = attempts; one < attempts + MAX_ATTEMPTS; one++) {
        if (!one->revents)
            continue;
        getsockopt(one->fd, SOL_SOCKET, SO_ERROR, errnum, &(socklen_t){ sizeof(*errnum) });
        if (*errnum == 0)
            return take_fd(&one->fd);
        closep(&one->fd);
    }
    return -1;
}

/* Returns a connected socket, or -1 with `*errnum` set. */
static int race(struct flow *flow, const GPtrArray *order, struct pollfd attempts[MAX_ATTEMPTS],
                int *errnum)
{
    const int64_t deadline_ms = clock_monotonic_ms() + CONNECT_TIMEOUT_MS;
    guint next = 0;
    guint begun = 0;

    while (!flow->cut && clock_monotonic_ms() < deadline_ms) {
        bool is_pending = false;

        if (next < order->len) {
            *errnum = begin_attempt(flow, order->pdata[next++], &attempts[begun % MAX_ATTEMPTS]);
            if (*errnum)
                continue;
            begun++;
        }
        for (size_t i = 0; i < MAX_ATTEMPTS; i++)
            is_pending = is_pending || attempts[i].fd >= 0;
        if (!is_pending)
            return -1;

        int fd = poll(attempts, MAX_ATTEMPTS, NEXT_ADDRESS_MS) > 0
                     ? settle_attempts(attempts, errnum)
                     : -1;
        if (fd >= 0)
            return fd;
    }
    *errnum = ETIMEDOUT;
    return -1;
}

int upstream_connect_any(struct flow *flow, const struct addrinfo *addresses, struct error *err)
{
    g_autoptr(GPtrArray) order = interleave(addresses);
    struct pollfd attempts[MAX_ATTEMPTS];
    int errnum = 0;

    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        attempts[i] = (struct pollfd){ .fd = -1, .events = POLLOUT };

    int fd = race(flow, order, attempts, &errnum);
    for (size_t i = 0; i < MAX_ATTEMPTS; i++)
        closep(&attempts[i].fd);
    return flow_set_remote(flow, fd) ? 0
                                     : error_sys(err, flow->cut ? ECANCELED : errnum, "connect");
}

int upstream_connect(struct flow *flow, struct endpoint to, struct error *err)
{
    struct sockaddr_in address = upstream_address(to);
    const struct addrinfo only = { .ai_family = AF_INET,
                                   .ai_addr = (struct sockaddr *)&address,
                                   .ai_addrlen = sizeof(address) };

    return upstream_connect_any(flow, &only, err);
}

int upstream_connect_name(struct flow *flow, const char *host, int port, struct error *err)
{
    const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
    g_autofree char *service = g_strdup_printf("%d", port);
    AUTO(freeaddrinfop) struct addrinfo *found = NULL;

    if (getaddrinfo(host, service, &hints, &found) != 0)
        return error_set(err, ERROR_UNAVAILABLE, "its name does not resolve");
    return upstream_connect_any(flow, found, err);
}

int upstream_connect_proxy(struct flow *flow, struct error *err)
{
    GUri *proxy = flow->network->settings->proxy;
    int port = g_uri_get_port(proxy) < 0 ? HTTP_PORT : g_uri_get_port(proxy);

    return upstream_connect_name(flow, g_uri_get_host(proxy), port, err) < 0
               ? error_wrap(err, "the proxy")
               : 0;
}

char *upstream_authority(const char *host, int port, int default_port)
{
    g_autofree char *bracketed = strchr(host, ':') ? g_strdup_printf("[%s]", host) : g_strdup(host);

    return port == default_port ? TAKE(bracketed) : g_strdup_printf("%s:%d", bracketed, port);
}

char *upstream_proxy_authorization(const struct config_network *settings)
{
    const char *user = g_uri_get_user(settings->proxy);
    g_autofree char *pair =
        g_strconcat(user ? user : "", ":", g_uri_get_password(settings->proxy), NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)pair, strlen(pair));

    return user ? g_strdup_printf("Proxy-Authorization: Basic %s\r\n", encoded) : g_strdup("");
}

/* Reads byte by byte, because the data after the proxy's head belongs to the tunnel. */
static int read_proxy_answer(int fd, struct error *err)
{
    AUTO(http_head_clear) struct http_head head = { 0 };
    g_autoptr(GByteArray) text = g_byte_array_new();
    struct wait wait = wait_for_ms(CONNECT_TIMEOUT_MS);
    ssize_t size = 0;

    for (uint8_t byte;
         size == 0 && wait_fd(wait, fd, POLLIN, err) == 0 && read(fd, &byte, 1) == 1;) {
        g_byte_array_append(text, &byte, 1);
        size = byte == '\n' || text->len >= HTTP_HEAD_MAX_BYTES
                   ? http_parse_head(text->data, text->len, &head)
                   : 0;
    }
    if (size <= 0)
        return error_set(err, ERROR_UNAVAILABLE, "the proxy gave no proper answer");
    if (head.words[1][0] != '2')
        return error_set(err, ERROR_UNAVAILABLE, "the proxy answered %.3s", head.words[1]);
    return 0;
}

int upstream_tunnel(struct flow *flow, const char *host, int port, struct error *err)
{
    g_autofree char *authorization = upstream_proxy_authorization(flow->network->settings);
    g_autofree char *to = upstream_authority(host, port, PORT_ANY);
    g_autofree char *request =
        g_strdup_printf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", to, to, authorization);

    if (upstream_connect_proxy(flow, err) < 0)
        return -1;
    flow_write(flow->remote, request, strlen(request));
    return read_proxy_answer(flow->remote, err);
}
