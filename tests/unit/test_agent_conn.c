/* The host's agent connection, against an agent that this test plays. */
#include "agent/agent_conn.h"
#include "base/io.h"
#include "support.h"

#include <sys/socket.h>

enum { FLOOD_BYTES = 64 * 1024 * 1024 };

struct pair {
    struct agent_conn *agent;
    int guest;
};

/* A call that blocks, on a thread of its own. */
struct pending {
    struct agent_conn *agent;
    enum op op;
    GThread *thread;
    int result;
    struct error err;
};

static void *make_call(void *data)
{
    struct pending *call = data;
    struct greeting greeting;

    call->result =
        call->op == OP_HELLO
            ? agent_conn_hello(call->agent, GUEST_SAME, wait_for_ms(30000), &greeting, &call->err)
            : agent_conn_call(call->agent, call->op, NULL, wait_for_ms(30000), NULL, &call->err);
    return NULL;
}

static void begin(const struct pair *pair, enum op op, struct pending *call)
{
    *call = (struct pending){ .agent = pair->agent, .op = op };
    call->thread = g_thread_new("call", make_call, call);
}

static int end(struct pending *call)
{
    g_thread_join(call->thread);
    return call->result;
}

/* Reads the next request, which must be `op`, and returns its id. */
static uint32_t expect(const struct pair *pair, enum op op, uint8_t *payload)
{
    uint8_t bytes[64];
    struct reader header = { .data = bytes, .size = FRAME_HEADER_BYTES };

    assert_int_equal(io_read_all(pair->guest, bytes, FRAME_HEADER_BYTES), FRAME_HEADER_BYTES);
    assert_int_equal(get_u8(&header), op);
    uint32_t id = get_u32(&header);
    size_t size = get_u32(&header) + 1;
    assert_int_equal(io_read_all(pair->guest, payload ? payload : bytes, size), size);
    return id;
}

static void answer(const struct pair *pair, uint8_t type, uint32_t id, const void *data,
                   size_t size)
{
    AUTO(writer_clear) struct writer frame = { 0 };

    put_frame(&frame, type, id, data, size);
    assert_int_equal(io_write_all(pair->guest, frame.data, frame.size), 0);
}

static void greet(const struct pair *pair)
{
    static const char stale[] = "\x80\0\0\0\1\xff\xff half a frame of the last connection";
    struct pending hello;
    uint8_t payload[64];

    begin(pair, OP_HELLO, &hello);
    uint32_t id = expect(pair, OP_HELLO, payload);
    io_write_all(pair->guest, stale, sizeof(stale));
    for (int i = 0; i < HELLO_NONCE_BYTES; i++)
        io_write_all(pair->guest, payload + 4 + i, 1);
    answer(pair, REPLY_OK, id, "\0\0\0\3\1\0\0\0\0", 9);
    assert_ok(end(&hello), hello.err);
    agent_conn_open_gate(pair->agent);
}

static struct pair pair_new(void)
{
    struct error err;
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct pair pair = { .agent = agent_conn_new(ends[0], -1, &err), .guest = ends[1] };
    greet(&pair);
    return pair;
}

static void pair_clear(struct pair *pair)
{
    agent_conn_unref(pair->agent);
    closep(&pair->guest);
}

static void test_a_freeze_holds_new_calls_and_repeats_unanswered_ones(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    struct pending write;
    struct pending freeze;

    begin(&pair, OP_WRITE, &write);
    expect(&pair, OP_WRITE, NULL);
    begin(&pair, OP_FREEZE, &freeze);
    answer(&pair, REPLY_OK, expect(&pair, OP_FREEZE, NULL), NULL, 0);
    assert_ok(end(&freeze), freeze.err);
    agent_conn_notify(pair.agent, OP_START, NULL);

    greet(&pair); /* the hello is the very next request */
    answer(&pair, REPLY_OK, expect(&pair, OP_WRITE, NULL), NULL, 0);
    expect(&pair, OP_START, NULL);
    assert_ok(end(&write), write.err);
}

static void
test_without_the_barrier_a_call_that_may_have_run_is_not_repeated(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    struct pending write;

    begin(&pair, OP_WRITE, &write);
    expect(&pair, OP_WRITE, NULL);
    greet(&pair);
    assert_fails(end(&write) < 0, write.err, "may or may not have run");
}

static void test_a_call_that_is_given_up_is_cancelled(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    struct error err;

    assert_fails(agent_conn_call(pair.agent, OP_READ, NULL, wait_for_ms(10), NULL, &err) < 0, err,
                 "in time");
    uint32_t id = expect(&pair, OP_READ, NULL);
    assert_int_equal(expect(&pair, OP_CANCEL, NULL), id);
    answer(&pair, REPLY_OK, id, "late", 4);
    greet(&pair);
}

static struct agent_chain *chain_of_three(const struct pair *pair)
{
    struct agent_chain *chain = agent_chain_new(pair->agent);

    agent_chain_add(chain, OP_SEED_FILES, NULL);
    agent_chain_add(chain, OP_GENERATION, NULL);
    agent_chain_add(chain, OP_THAW, NULL);
    return chain;
}

static void test_a_chain_is_sent_whole_and_answered_in_parts(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    AUTO(agent_chain_freep) struct agent_chain *chain = chain_of_three(&pair);
    AUTO(reply_clear) struct reply reply = { 0 };
    struct error err;

    assert_fails(agent_chain_next(chain, wait_for_ms(1), NULL, &err) < 0, err, "in time");
    expect(&pair, OP_SEED_FILES, NULL);
    answer(&pair, REPLY_OK, expect(&pair, OP_GENERATION | OP_CHAINED, NULL), "\7", 1);
    answer(&pair, REPLY_SKIPPED, expect(&pair, OP_THAW | OP_CHAINED, NULL), NULL, 0);

    assert_int_equal(agent_chain_next(chain, wait_for_ms(30000), &reply, &err), 0);
    assert_int_equal(get_u8(&reply.fields), 7);
    assert_int_equal(agent_chain_next(chain, wait_for_ms(30000), NULL, &err), CHAIN_SKIPPED);
    assert_true(agent_chain_is_over(chain));
}

static void test_a_chain_never_travels_without_its_first_request(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    AUTO(agent_chain_freep) struct agent_chain *chain = chain_of_three(&pair);
    struct error err;

    agent_conn_suspend(pair.agent);
    assert_fails(agent_chain_next(chain, wait_for_ms(1), NULL, &err) < 0, err, "in time");
    agent_conn_resume(pair.agent, -1);
    agent_conn_notify(pair.agent, OP_LIST, NULL);
    expect(&pair, OP_LIST, NULL);
}

static void test_a_guests_error_is_tamed(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    AUTO(writer_clear) struct writer fields = { 0 };
    struct pending call;

    put_u32(&fields, ERROR_NOT_SET_UP);
    put_text(&fields, "\x1b]0;title\a");
    begin(&pair, OP_LIST, &call);
    answer(&pair, REPLY_ERROR, expect(&pair, OP_LIST, NULL), fields.data, fields.size);
    assert_fails(end(&call) < 0, call.err, "\\x1b]0;title\\x07");
    assert_int_equal(call.err.kind, ERROR_INTERNAL);
}

static void test_a_huge_frame_ends_the_link(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    struct pending call;
    struct error err;

    begin(&pair, OP_LIST, &call);
    expect(&pair, OP_LIST, NULL);
    io_write_all(pair.guest, "\x80\0\0\0\2\x7f\xff\xff\xff", FRAME_HEADER_BYTES);
    assert_fails(end(&call) < 0, call.err, "broke the protocol");
    assert_true(agent_conn_is_down(pair.agent, &err));
    assert_int_equal(err.kind, ERROR_NOT_RUNNING);
}

static void test_an_error_always_says_something(void **state G_GNUC_UNUSED)
{
    static const struct {
        uint8_t type;
        size_t size;
        const char *expected;
    } cases[] = {
        { REPLY_ERROR, 9, "gave no reason" },
        { REPLY_ERROR, 3, "malformed" },
        { REPLY_SKIPPED, 0, "unknown type 0x82" },
        { OP_START, 9, "unknown type 0x20" },
    };
    AUTO(pair_clear) struct pair pair = pair_new();
    struct pending call;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        begin(&pair, OP_LIST, &call);
        answer(&pair, cases[i].type, expect(&pair, OP_LIST, NULL), "\0\0\0\1\0\0\0\1",
               cases[i].size);
        assert_fails(end(&call) < 0, call.err, cases[i].expected);
    }
}

static void test_a_flood_ends_the_link(void **state G_GNUC_UNUSED)
{
    static const struct {
        enum op op;
        int frames; /* in each block; the rest is padding */
    } cases[] = { { OP_LIST, 0 }, { OP_LIST, FRAME_MAX_BYTES / 10 }, { OP_HELLO, 0 } };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(pair_clear) struct pair pair = pair_new();
        AUTO(writer_clear) struct writer block = { 0 };
        struct pending call;

        for (int frame = 0; frame < cases[i].frames; frame++)
            put_frame(&block, REPLY_OK, 0, NULL, 0);

        size_t padding = FRAME_MAX_BYTES - block.size;
        memset(writer_extend(&block, padding), 0, padding);
        begin(&pair, cases[i].op, &call);
        expect(&pair, cases[i].op, NULL);
        for (size_t sent = 0; sent < FLOOD_BYTES; sent += block.size)
            if (send(pair.guest, block.data, block.size, MSG_NOSIGNAL) < 0)
                break;
        assert_fails(end(&call) < 0, call.err, "not asked for");
    }
}

static void test_late_answers_are_no_flood(void **state G_GNUC_UNUSED)
{
    AUTO(pair_clear) struct pair pair = pair_new();
    g_autofree uint8_t *late = g_malloc0(FRAME_MAX_PAYLOAD);
    struct pending call;
    struct error err;

    for (size_t sent = 0; sent < FLOOD_BYTES; sent += FRAME_MAX_PAYLOAD) {
        assert_fails(agent_conn_call(pair.agent, OP_READ, NULL, wait_for_ms(0), NULL, &err) < 0,
                     err, "in time");
        uint32_t id = expect(&pair, OP_READ, NULL);
        expect(&pair, OP_CANCEL, NULL);
        answer(&pair, REPLY_OK, id, late, FRAME_MAX_PAYLOAD);
    }
    begin(&pair, OP_LIST, &call);
    answer(&pair, REPLY_OK, expect(&pair, OP_LIST, NULL), NULL, 0);
    assert_ok(end(&call), call.err);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_freeze_holds_new_calls_and_repeats_unanswered_ones),
        cmocka_unit_test(test_without_the_barrier_a_call_that_may_have_run_is_not_repeated),
        cmocka_unit_test(test_a_call_that_is_given_up_is_cancelled),
        cmocka_unit_test(test_a_chain_is_sent_whole_and_answered_in_parts),
        cmocka_unit_test(test_a_chain_never_travels_without_its_first_request),
        cmocka_unit_test(test_a_guests_error_is_tamed),
        cmocka_unit_test(test_a_huge_frame_ends_the_link),
        cmocka_unit_test(test_an_error_always_says_something),
        cmocka_unit_test(test_a_flood_ends_the_link),
        cmocka_unit_test(test_late_answers_are_no_flood),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
