/* What a policy's change and a rate do to flows. The test plays the guest, and servers on loopback.
 */
#include "base/socket.h"
#include "net/destinations.h"
#include "net/exchange.h"
#include "net/header_rules.h"
#include "net/network.h"
#include "net/tcp.h"
#include "net/udp.h"
#include "net/upstream.h"
#include "proto/protocol.h"
#include "support.h"

#include <arpa/inet.h>
#include <sys/ioctl.h>

#define SECRET_START "s3cr3t-0f-"
#define SECRET_END "the-h0st"
#define REQUEST "PUT /api/a HTTP/1.1\r\n\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"

enum { PATIENCE_MS = 10 * 1000, QUIET_MS = 300, SYN_RETRY_MS = 1500, BLOCK_BYTES = 64 * 1024 };

struct scene {
    struct config_network *settings;
    struct network *network;
    struct endpoint at;
    int server;
    int guest;
    GThread *thread;
};

static json_t *document_for(const struct scene *scene, bool open)
{
    json_t *document = json_pack("{s:s, s:[], s:[]}", "mode", "none", "allow", "brokers");

    if (open) {
        json_array_append_new(json_object_get(document, "allow"),
                              json_sprintf("127.0.0.1:%d", scene->at.port));
        json_array_append_new(json_object_get(document, "brokers"), json_string("api"));
    }
    return document;
}

static void change_policy(const struct scene *scene, bool open)
{
    AUTO_JSON *changes = document_for(scene, open);
    struct error err;
    AUTO(policy_unrefp) struct policy *policy = network_prepare(scene->network, changes, &err);

    assert_ok(policy ? 0 : -1, err);
    network_apply(scene->network, policy);
}

/* A server of this type, and a network that may reach it directly and through the broker "api". */
static struct scene scene_new(int type)
{
    struct scene scene = { .settings = config_network_new(), .guest = -1 };
    struct sockaddr_in address = upstream_address((struct endpoint){ .address = INADDR_LOOPBACK });
    struct error err;

    scene.server = socket(AF_INET, type, 0);
    assert_int_equal(bind(scene.server, (struct sockaddr *)&address, sizeof(address)), 0);
    getsockname(scene.server, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
    assert_true(type != SOCK_STREAM || listen(scene.server, 0) == 0);
    scene.at = (struct endpoint){ .address = INADDR_LOOPBACK, .port = ntohs(address.sin_port) };

    struct config_broker *broker = config_broker_add(scene.settings, "api", &err);
    broker->upstream =
        (struct config_upstream){ false, g_strdup("127.0.0.1"), scene.at.port, g_strdup("") };
    broker->source = g_strdup("env:SECRET");
    broker->header = g_strdup("Authorization: {}");
    broker->methods = g_strsplit("PUT", " ", -1);
    broker->paths = g_strsplit("/*", " ", -1);

    AUTO_JSON *document = document_for(&scene, true);
    scene.network = network_new(scene.settings, document, json_object(), NULL, &err);
    return scene;
}

static void scene_clear(struct scene *scene)
{
    network_cut_all(scene->network);
    closep(&scene->guest);
    closep(&scene->server);
    g_clear_pointer(&scene->thread, g_thread_join);
    network_unref(scene->network);
    config_network_unref(scene->settings);
}

static void *serve(void *data)
{
    struct flow *flow = data;

    (flow->request.kind == WIRE_UDP ? udp_serve : tcp_serve)(flow);
    flow_free(flow);
    return NULL;
}

static void start_flow(struct scene *scene, struct wire_request request)
{
    int type = request.kind == WIRE_UDP ? SOCK_SEQPACKET : SOCK_STREAM;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, type | SOCK_NONBLOCK, 0, ends), 0);
    scene->guest = ends[0];
    scene->thread = g_thread_new("flow", serve, flow_new(scene->network, &request, ends[1]));
}

static bool is_ready(int fd, short events, int wait_ms)
{
    return poll(&(struct pollfd){ .fd = fd, .events = events }, 1, wait_ms) > 0;
}

/*
 * Uploads to a server that does not read, until all buffers are full, and changes the policy.
 * Returns how many bytes reach the server's host after that.
 */
static ssize_t sent_after_change(bool brokered, bool stays_open)
{
    static const char head[] = "PUT /api/a HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n";
    const struct endpoint broker = { .address = NET_SERVICES, .port = HTTP_PORT };
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    g_autofree char *block = g_malloc0(BLOCK_BYTES);
    int arrived = 0;
    ssize_t total = 0;

    start_flow(&scene, (struct wire_request){ WIRE_TCP, brokered ? broker : scene.at });
    assert_int_equal(write(scene.guest, head, strlen(head)), strlen(head));
    assert_true(is_ready(scene.server, POLLIN, PATIENCE_MS));
    AUTO(closep) int accepted = accept(scene.server, NULL, NULL);
    while (is_ready(scene.guest, POLLOUT, QUIET_MS))
        assert_true(write(scene.guest, block, BLOCK_BYTES) > 0);

    change_policy(&scene, stays_open);
    assert_int_equal(ioctl(accepted, FIONREAD, &arrived), 0);
    for (ssize_t count;
         is_ready(accepted, POLLIN, QUIET_MS) && (count = read(accepted, block, BLOCK_BYTES)) > 0;)
        total += count;
    return total - arrived;
}

static void test_a_cut_drops_what_the_host_has_not_sent(void **state G_GNUC_UNUSED)
{
    assert_true(sent_after_change(false, true) > 0);
    assert_true(sent_after_change(false, false) <= 0);
}

static void test_a_cut_drops_the_rest_of_a_brokered_request(void **state G_GNUC_UNUSED)
{
    assert_true(sent_after_change(true, true) > 0);
    assert_true(sent_after_change(true, false) <= 0);
}

/* The server's queue is full, so it ignores the flow's first SYN, and would accept the next. */
static bool connects_after_change(bool brokered, bool stays_open)
{
    static const char head[] = REQUEST;
    const struct endpoint broker = { .address = NET_SERVICES, .port = HTTP_PORT };
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    const struct sockaddr_in address = upstream_address(scene.at);
    AUTO(closep) int filler = socket(AF_INET, SOCK_STREAM, 0);

    assert_int_equal(connect(filler, (const struct sockaddr *)&address, sizeof(address)), 0);
    start_flow(&scene, (struct wire_request){ WIRE_TCP, brokered ? broker : scene.at });
    assert_int_equal(write(scene.guest, head, strlen(head)), strlen(head));
    g_usleep(900 * G_TIME_SPAN_MILLISECOND); /* The next SYN comes after a second. */

    change_policy(&scene, stays_open);
    close(accept(scene.server, NULL, NULL));
    return is_ready(scene.server, POLLIN, stays_open ? PATIENCE_MS : SYN_RETRY_MS);
}

static void test_a_connection_that_is_being_opened_is_cut(void **state G_GNUC_UNUSED)
{
    for (int brokered = 0; brokered <= 1; brokered++) {
        assert_true(connects_after_change(brokered, true));
        assert_false(connects_after_change(brokered, false));
    }
}

static void test_udp_follows_the_policy_in_both_directions(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_DGRAM);
    struct sockaddr_in from;
    socklen_t size = sizeof(from);
    struct endpoint got;

    start_flow(&scene, (struct wire_request){ .kind = WIRE_UDP });
    assert_int_equal(write(scene.guest, &scene.at, sizeof(scene.at)), sizeof(scene.at));
    assert_true(is_ready(scene.server, POLLIN, PATIENCE_MS));
    assert_int_equal(recvfrom(scene.server, NULL, 0, 0, (struct sockaddr *)&from, &size), 0);

    for (int open = 1; open >= 0; open--) {
        change_policy(&scene, open);
        sendto(scene.server, "", 0, 0, (struct sockaddr *)&from, size);
        assert_int_equal(is_ready(scene.guest, POLLIN, open ? PATIENCE_MS : QUIET_MS), open);
        assert_int_equal(read(scene.guest, &got, sizeof(got)) > 0, open);
        assert_int_equal(write(scene.guest, &scene.at, sizeof(scene.at)), sizeof(scene.at));
        assert_int_equal(is_ready(scene.server, POLLIN, open ? PATIENCE_MS : QUIET_MS), open);
        recv(scene.server, NULL, 0, MSG_DONTWAIT);
    }
}

enum { RATE = 200 * 1000, PIECE_BYTES = 1000, PIECES = 60 };

/* Passes 0.3 seconds' worth, of which an idle network lets 0.1 through at once. */
static void assert_paced(int from, int to, const void *piece)
{
    int64_t start_us = clock_monotonic_us();
    char received[PIECE_BYTES];

    for (int i = 0; i < PIECES; i++) {
        assert_int_equal(write(from, piece, PIECE_BYTES), PIECE_BYTES);
        assert_true(is_ready(to, POLLIN, PATIENCE_MS));
        assert_true(read(to, received, sizeof(received)) > 0);
    }
    assert_true(clock_ms_since(start_us) >= 180);
}

static void drain(int fd)
{
    char block[BLOCK_BYTES];

    assert_true(is_ready(fd, POLLIN, PATIENCE_MS));
    assert_true(read(fd, block, sizeof(block)) > 0);
}

static void test_tcp_and_the_broker_keep_to_the_rate_both_ways(void **state G_GNUC_UNUSED)
{
    static const char request[] = "PUT /api/a HTTP/1.1\r\nContent-Length: 60000\r\n\r\n";
    static const char response[] = "HTTP/1.1 200 OK\r\nContent-Length: 60000\r\n\r\n";
    const struct endpoint broker = { .address = NET_SERVICES, .port = HTTP_PORT };
    const char piece[PIECE_BYTES] = { 0 };

    for (int brokered = 0; brokered <= 1; brokered++) {
        AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);

        network_limit(scene.network, RATE);
        start_flow(&scene, (struct wire_request){ WIRE_TCP, brokered ? broker : scene.at });
        drain(scene.guest);
        assert_int_equal(write(scene.guest, request, strlen(request)), strlen(request));

        AUTO(closep) int accepted = accept(scene.server, NULL, NULL);
        drain(accepted);
        assert_paced(scene.guest, accepted, piece);
        assert_int_equal(write(accepted, response, strlen(response)), strlen(response));
        drain(scene.guest);
        assert_paced(accepted, scene.guest, piece);
    }
}

static void say(int fd, const char *text)
{
    assert_int_equal(write(fd, text, strlen(text)), strlen(text));
}

/* Returns what arrives, up to the read that brings `last`. */
static char *hear(int fd, const char *last)
{
    GString *heard = g_string_new(NULL);
    char block[PIECE_BYTES];

    while (!strstr(heard->str, last)) {
        ssize_t count = is_ready(fd, POLLIN, PATIENCE_MS) ? read(fd, block, sizeof(block)) : 0;

        if (count <= 0)
            fail_msg("'%s' does not have '%s'", heard->str, last);
        g_string_append_len(heard, block, count);
    }
    return g_string_free(heard, FALSE);
}

static void expect(int fd, const char *last)
{
    g_free(hear(fd, last));
}

static void ask_broker(struct scene *scene, const char *request)
{
    start_flow(scene, (struct wire_request){ WIRE_TCP, { NET_SERVICES, HTTP_PORT, 0 } });
    drain(scene->guest);
    say(scene->guest, request);
}

/* Returns the server's end of the connection. */
static int answer_broker(const struct scene *scene, const char *response)
{
    assert_true(is_ready(scene->server, POLLIN, PATIENCE_MS));

    int accepted = accept(scene->server, NULL, NULL);
    expect(accepted, SECRET_START SECRET_END);
    say(accepted, response);
    return accepted;
}

/* Returns the stream that a guest gets from a server that echoes its guess, and then waits. */
static char *echo_of(const char *guess, const char *end_as_seen)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    g_autofree char *response = g_strconcat("HTTP/1.1 200 OK\r\n\r\nevent\n", guess, NULL);

    ask_broker(&scene, REQUEST);

    AUTO(closep) int server = answer_broker(&scene, response);
    char *seen = hear(scene.guest, guess);
    memset(strstr(seen, guess), '?', strlen(guess));
    say(server, SECRET_END "\n");
    expect(scene.guest, end_as_seen);
    return seen;
}

static void test_a_right_and_a_wrong_start_of_a_secret_look_alike(void **state G_GNUC_UNUSED)
{
    g_autofree char *right = echo_of(SECRET_START, "********\n");
    g_autofree char *wrong = echo_of("wr0ng-0ne-", SECRET_END "\n");

    assert_string_equal(right, wrong);
    assert_non_null(strstr(right, "event\n\r\n"));
}

static void test_a_secret_is_blanked_across_a_stall(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *request;
        const char *start;
    } cases[] = {
        { REQUEST, "HTTP/1.1 200 OK\r\nContent-Length: 18\r\n\r\n" SECRET_START },
        { REQUEST, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n13\r\n" SECRET_START },
        { "PUT /api/a HTTP/1.1\r\n" UPGRADE,
          "HTTP/1.1 101 OK\r\n" UPGRADE "\x81\x12" SECRET_START },
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);

        ((struct config_broker *)scene.settings->brokers->pdata[0])->websocket = true;
        ask_broker(&scene, cases[i].request);

        AUTO(closep) int server = answer_broker(&scene, cases[i].start);
        g_usleep(QUIET_MS * G_TIME_SPAN_MILLISECOND);
        say(server, i == 1 ? SECRET_END "\n" : SECRET_END);
        expect(scene.guest, "******************");
    }
}

static void test_a_broker_refuses_a_websocket_by_default(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);

    ask_broker(&scene, "PUT /api/a HTTP/1.1\r\n" UPGRADE);
    expect(scene.guest, "websocket = true");
    assert_false(is_ready(scene.server, POLLIN, 0));
}

static void test_a_response_may_repeat_its_length(void **state G_GNUC_UNUSED)
{
    for (int second = 2; second <= 3; second++) {
        AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
        g_autofree char *response = g_strdup_printf(
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\nContent-Length: %d\r\n\r\nhi", second);

        ask_broker(&scene, REQUEST);
        close(answer_broker(&scene, response));
        expect(scene.guest, second == 2 ? "close\r\nContent-Length: 2\r\n\r\nhi" : " 502 ");
    }
}

static void test_an_underscore_hides_no_header_beside_a_secret(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    AUTO_JSON *headers = json_pack("{s:s, s:s}", "X-Key", "ours", "X_Team", "ours");
    const struct forwarding forwarding = { .target = "/",
                                           .host = "a.test",
                                           .headers = headers,
                                           .attempt = { .protocol = "tcp", .name = "" } };
    int guest[2];
    int server[2];
    struct error err;

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, guest), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, server), 0);
    say(guest[0], "GET / HTTP/1.1\r\nAccept_Encoding: gzip\r\nX_HTTP_Method_Override: PUT\r\n"
                  "x_key: a\r\nX-Team: a\r\nContent_Length: 9\r\nX_Own: kept\r\n\r\n");
    say(server[0], "HTTP/1.1 204 OK\r\n\r\n");

    struct flow *flow = flow_new(scene.network, &(struct wire_request){ 0 }, guest[1]);
    struct exchange exchange = exchange_begin(flow);
    flow_set_remote(flow, exchange.server.fd = server[1]);
    assert_true(exchange_next(&exchange));
    assert_ok(exchange_forward(&exchange, &forwarding, &err), err);
    expect(server[0], "Host: a.test\r\nX_Own: kept\r\nX-Key: ours\r\nX_Team: ours\r\n\r\n");
    close(guest[0]);
    close(server[0]);
    exchange_end(&exchange);
    flow_free(flow);
}

static void set_rule(const struct scene *scene, const char *host, const char *value)
{
    AUTO_JSON *changes = json_pack("{s:s, s:{s:[{s:{s:{s:s}}}]}}", "mode", "none", HEADER_RULES,
                                   host, "transform", "headers", "X-Key", value);
    struct error err;
    AUTO(policy_unrefp) struct policy *policy = network_prepare(scene->network, changes, &err);

    assert_ok(policy ? 0 : -1, err);
    network_apply(scene->network, policy);
}

static void test_a_request_ends_with_its_rule(void **state G_GNUC_UNUSED)
{
    static const struct {
        const char *host;
        const char *value;
        bool is_cut;
    } changes[] = { { "*.test", "old", false },
                    { "a.test", "new", true },
                    { "b.test", "old", true } };
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    AUTO_JSON *headers = json_pack("{s:s}", "X-Key", "old");

    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        struct flow *flow = flow_new(scene.network, &(struct wire_request){ 0 }, -1);

        set_rule(&scene, "a.test", "old");
        assert_true(flow_use_rule(flow, "a.test", headers));
        set_rule(&scene, changes[i].host, changes[i].value);
        assert_int_equal(flow->cut, changes[i].is_cut);
        flow_free(flow);
    }
}

/* A server whose queue is full ignores each SYN. Tried in turn, its addresses would time out. */
static void test_silent_addresses_do_not_hold_up_the_next(void **state G_GNUC_UNUSED)
{
    enum { SILENT = 8 };
    AUTO(scene_clear) struct scene silent = scene_new(SOCK_STREAM);
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    struct sockaddr_in full = upstream_address(silent.at);
    struct sockaddr_in open = upstream_address(scene.at);
    const struct sockaddr_in6 mapped = { .sin6_family = AF_INET6,
                                         .sin6_port = full.sin_port,
                                         .sin6_addr.s6_addr = { [10] = 255, 255, 127, 0, 0, 1 } };
    struct addrinfo list[SILENT + 1];
    AUTO(closep) int filler = socket(AF_INET, SOCK_STREAM, 0);
    struct flow *flow = flow_new(scene.network, &(struct wire_request){ 0 }, -1);
    struct error err;

    assert_int_equal(connect(filler, (struct sockaddr *)&full, sizeof(full)), 0);
    for (size_t i = 0; i < SILENT; i++)
        list[i] = (struct addrinfo){ .ai_family = AF_INET6,
                                     .ai_addr = (struct sockaddr *)&mapped,
                                     .ai_addrlen = sizeof(mapped),
                                     .ai_next = &list[i + 1] };
    list[SILENT] = (struct addrinfo){ .ai_family = AF_INET,
                                      .ai_addr = (struct sockaddr *)&open,
                                      .ai_addrlen = sizeof(open) };
    assert_ok(upstream_connect_any(flow, list, &err), err);
    assert_true(is_ready(scene.server, POLLIN, PATIENCE_MS));
    closep(&scene.server);
    assert_fails(upstream_connect(flow, scene.at, &err) < 0, err, "refused");
    flow_free(flow);
}

static void test_udp_keeps_to_the_rate_both_ways(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_DGRAM);
    const struct endpoint piece[PIECE_BYTES / sizeof(struct endpoint)] = { scene.at };
    struct sockaddr_in from;
    socklen_t size = sizeof(from);

    network_limit(scene.network, RATE);
    start_flow(&scene, (struct wire_request){ .kind = WIRE_UDP });
    assert_int_equal(write(scene.guest, &scene.at, sizeof(scene.at)), sizeof(scene.at));
    assert_int_equal(recvfrom(scene.server, NULL, 0, 0, (struct sockaddr *)&from, &size), 0);
    assert_int_equal(connect(scene.server, (struct sockaddr *)&from, size), 0);
    assert_paced(scene.guest, scene.server, piece);
    assert_paced(scene.server, scene.guest, piece);
}

static void test_transfers_share_a_rate_and_save_up_little(void **state G_GNUC_UNUSED)
{
    const int64_t second = G_USEC_PER_SEC;
    struct pacer pacer = { .bytes_per_second = 1000 };

    assert_int_equal(pacer_book(&pacer, 100, 10 * second), 10 * second);
    assert_int_equal(pacer_book(&pacer, 1000, 10 * second), 11 * second);
    assert_int_equal(pacer_book(&pacer, 1000, 10 * second), 12 * second);
    assert_int_equal(pacer_book(&pacer, 1100, 1000 * second), 1001 * second);
}

/* The datagram's turn would come after 17 minutes, so the test ends only if the cut wakes it. */
static void test_a_cut_ends_the_wait_for_a_turn(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_DGRAM);
    const struct endpoint piece[PIECE_BYTES / sizeof(struct endpoint)] = { scene.at };

    network_limit(scene.network, 1);
    start_flow(&scene, (struct wire_request){ .kind = WIRE_UDP });
    assert_int_equal(write(scene.guest, piece, sizeof(piece)), sizeof(piece));
    assert_false(is_ready(scene.server, POLLIN, QUIET_MS));
    network_cut_all(scene.network);
    g_clear_pointer(&scene.thread, g_thread_join);
    assert_false(is_ready(scene.server, POLLIN, 0));
}

static void test_a_prepared_policy_has_no_effect(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    AUTO_JSON *before = document_for(&scene, true);
    AUTO_JSON *changes = json_pack("{s:s, s:[]}", "mode", "public", "allow");
    struct error err;
    AUTO(policy_unrefp) struct policy *policy = network_prepare(scene.network, changes, &err);
    AUTO_JSON *after = network_document(scene.network);

    assert_true(json_equal(before, after));
    assert_string_equal(json_get_text(policy_document(policy), "mode"), "public");
    assert_int_equal(json_array_size(json_object_get(policy_document(policy), "brokers")), 1);
    json_object_set_new(changes, "brokers", json_pack("[s]", "typo"));
    assert_fails(!network_prepare(scene.network, changes, &err), err, "no [broker typo]");
}

static void test_no_change_sets_or_removes_a_ceiling(void **state G_GNUC_UNUSED)
{
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    AUTO_JSON *capped = json_pack("{s:s, s:{s:s}}", "mode", "none", POLICY_CEILING, "mode", "none");
    AUTO_JSON *changes = json_pack("{s:s, s:n}", "mode", "public", POLICY_CEILING);
    struct error err;
    AUTO(network_unrefp)
    struct network *network = network_new(scene.settings, capped, json_object(), NULL, &err);
    AUTO(policy_unrefp) struct policy *kept = network_prepare(network, changes, &err);
    AUTO(policy_unrefp) struct policy *unset = network_prepare(scene.network, capped, &err);

    assert_non_null(policy_denies_lookup(kept, "a.test"));
    assert_null(json_object_get(policy_document(unset), POLICY_CEILING));
}

/* Opens flows until one is refused, and returns how many it has added to `flows`. */
static guint take_all(struct network *network, GPtrArray *flows)
{
    guint before = flows->len;

    for (struct flow *flow; (flow = flow_new(network, &(struct wire_request){ 0 }, -1));)
        g_ptr_array_add(flows, flow);
    return flows->len - before;
}

static void test_greedy_guests_leave_connections_for_others(void **state G_GNUC_UNUSED)
{
    enum { LIMIT = 2048, GREEDY = 20, GUESTS = 200 };
    AUTO(scene_clear) struct scene scene = scene_new(SOCK_STREAM);
    AUTO_JSON *document = document_for(&scene, true);
    g_autoptr(GPtrArray) networks = g_ptr_array_new_with_free_func((GDestroyNotify)network_unref);
    g_autoptr(GPtrArray) flows = g_ptr_array_new_with_free_func((GDestroyNotify)flow_free);
    struct error err;

    scene.settings->max_connections = LIMIT;
    for (guint i = 0; i < GUESTS; i++) {
        g_ptr_array_add(networks, network_new(scene.settings, document, json_object(), NULL, &err));

        guint taken = take_all(networks->pdata[i], flows);
        assert_true(i > GREEDY || taken >= 10);
    }
    assert_int_equal(flows->len, LIMIT);
    assert_int_equal(take_all(scene.network, flows), 0);
    g_ptr_array_set_size(flows, 0);
    assert_int_equal(take_all(scene.network, flows), 512);

    /* However many guests one tenant has, it leaves some connections for another. */
    g_ptr_array_set_size(flows, 0);
    for (guint i = 0; i < GUESTS; i++) {
        network_set_tenant(networks->pdata[i], "greedy");
        take_all(networks->pdata[i], flows);
    }
    assert_int_equal(flows->len, LIMIT / 4 * 3);
    network_set_tenant(scene.network, "other");
    assert_true(take_all(scene.network, flows) >= 50);
    g_ptr_array_set_size(flows, 0);
    assert_int_equal(g_hash_table_size(scene.settings->tenants_connections), 0);
}

static void test_no_name_is_looked_up_past_a_policy(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *own = json_pack("{s:s, s:[s]}", "mode", "none", "allow", "localhost");
    AUTO_JSON *ceiling = json_pack("{s:s, s:[s]}", "mode", "none", "allow", "127.0.0.1");
    struct named_host host = { .name = "localhost" };
    struct error err;
    AUTO(policy_unrefp) struct policy *capped = policy_new_under(own, ceiling, &err);
    AUTO(policy_unrefp) struct policy *alone = policy_new(own, &err);
    AUTO(policy_unrefp) struct policy *by_address = policy_new(ceiling, &err);

    assert_non_null(upstream_find(by_address, HTTP_PORT, &host));
    assert_non_null(strstr(upstream_find(capped, HTTP_PORT, &host), "ceiling"));
    assert_int_equal(host.address, 0);
    upstream_find(alone, HTTP_PORT, &host);
    assert_int_equal(host.address, INADDR_LOOPBACK);
}

static void test_names_that_were_forgotten_count_as_denied(void **state G_GNUC_UNUSED)
{
    AUTO_JSON *document = json_pack("{s:s, s:[s]}", "mode", "none", "allow", "*.test");
    struct error err;
    AUTO(policy_unrefp) struct policy *policy = policy_new(document, &err);
    struct destinations destinations = { .dialled = { ntohl(inet_addr("192.0.2.1")), 80, 0 } };

    for (int i = 0; i <= DESTINATIONS_MAX_NAMES; i++) {
        struct named_host host = { 0 };

        assert_true(destinations_allowed(&destinations, policy, NULL));
        g_snprintf(host.name, sizeof(host.name), "a%d.test", i);
        destinations_add(&destinations, &host);
        destinations_add(&destinations, &host);
    }
    assert_false(destinations_allowed(&destinations, policy, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_cut_drops_what_the_host_has_not_sent),
        cmocka_unit_test(test_a_cut_drops_the_rest_of_a_brokered_request),
        cmocka_unit_test(test_a_connection_that_is_being_opened_is_cut),
        cmocka_unit_test(test_udp_follows_the_policy_in_both_directions),
        cmocka_unit_test(test_tcp_and_the_broker_keep_to_the_rate_both_ways),
        cmocka_unit_test(test_a_right_and_a_wrong_start_of_a_secret_look_alike),
        cmocka_unit_test(test_a_secret_is_blanked_across_a_stall),
        cmocka_unit_test(test_a_broker_refuses_a_websocket_by_default),
        cmocka_unit_test(test_a_response_may_repeat_its_length),
        cmocka_unit_test(test_an_underscore_hides_no_header_beside_a_secret),
        cmocka_unit_test(test_a_request_ends_with_its_rule),
        cmocka_unit_test(test_silent_addresses_do_not_hold_up_the_next),
        cmocka_unit_test(test_udp_keeps_to_the_rate_both_ways),
        cmocka_unit_test(test_transfers_share_a_rate_and_save_up_little),
        cmocka_unit_test(test_a_cut_ends_the_wait_for_a_turn),
        cmocka_unit_test(test_a_prepared_policy_has_no_effect),
        cmocka_unit_test(test_no_change_sets_or_removes_a_ceiling),
        cmocka_unit_test(test_greedy_guests_leave_connections_for_others),
        cmocka_unit_test(test_no_name_is_looked_up_past_a_policy),
        cmocka_unit_test(test_names_that_were_forgotten_count_as_denied),
    };

    g_setenv("SECRET", SECRET_START SECRET_END, TRUE);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
