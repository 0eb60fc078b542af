#include "agent/agent_conn.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

enum { RECEIVE_BYTES = 256 * 1024, MAX_CALLS = 2 * PROTOCOL_MAX_WAITING };

/*
 * An agent only ever answers, so the host sets the pace. Unrequested data has a limit, or a flood
 * would keep the pump thread busy and the lock held for ever. The limit leaves room for all that an
 * honest agent still had to send when a hello came. A small frame counts as a whole page.
 */
enum { UNASKED_MAX_BYTES = 32 * 1024 * 1024, UNASKED_FRAME_MIN_BYTES = 4096 };

struct call {
    uint32_t id;
    enum op op;
    struct writer args;
    int done_fd;  /* the caller's eventfd, borrowed; -1 if the connection owns the call */
    bool chained; /* to the call before it */
    bool quiet;   /* a success does not wake the caller, who also waits for the next call */
    bool in_background;
    bool sent;
    bool done;
    int result; /* 0, -1 or CHAIN_SKIPPED */
    struct reply reply;
    struct error err;
};

struct agent_chain {
    struct agent_conn *agent;
    GPtrArray *calls;
    guint next;  /* the first call whose answer has not been taken */
    int done_fd; /* -1 until the chain is sent */
};

struct agent_conn {
    int socket;
    int wake; /* an eventfd that tells the pump thread that there is more to send */
    int alarm;
    GThread *thread;
    _Atomic uint32_t protocol;

    GMutex lock;  /* guards all below */
    GQueue calls; /* unanswered, oldest first */
    uint32_t last_id;
    struct writer out;
    struct writer in;
    bool suspended;
    bool gate_open;
    bool at_barrier; /* the agent has answered OP_FREEZE, and so every call that took effect */
    bool in_step;    /* the nonce has come back; earlier input is from the last connection */
    uint8_t nonce[HELLO_NONCE_BYTES];
    size_t unasked_bytes; /* since the last hello, less the answers to calls that were given up */
    bool down;
    struct error why_down;
    bool interrupted;
    struct error why_interrupted;
    uint64_t interrupted_calls;
    int workload_waiters;
    int64_t workload_ms; /* when the last of those stopped waiting, on the monotonic clock */
};

void reply_clear(struct reply *reply)
{
    g_free(reply->storage);
    *reply = (struct reply){ 0 };
}

static void call_free(struct call *call)
{
    writer_clear(&call->args);
    reply_clear(&call->reply);
    g_free(call);
}

static void finish(struct agent_conn *agent, struct call *call, const struct error *failure)
{
    g_queue_remove(&agent->calls, call);
    if (call->done_fd < 0) {
        call_free(call);
        return;
    }
    if (failure) {
        call->err = *failure;
        call->result = -1;
    }
    call->done = true;
    if (!call->quiet || call->result != 0)
        eventfd_write(call->done_fd, 1);
}

static void go_down(struct agent_conn *agent, const char *why)
{
    if (agent->down)
        return;
    agent->down = true;
    error_set(&agent->why_down, ERROR_NOT_RUNNING, "%s", why);
    shutdown(agent->socket, SHUT_RDWR);
    eventfd_write(agent->wake, 1);
    while (agent->calls.head)
        finish(agent, agent->calls.head->data, &agent->why_down);
    if (agent->alarm >= 0)
        eventfd_write(agent->alarm, 1);
}

static bool is_control(const struct call *call)
{
    return call->op < OP_START && call->op != OP_CANCEL;
}

static bool passes_gate(const struct agent_conn *agent, const struct call *call)
{
    return agent->gate_open || is_control(call);
}

/* Queues the next call's frame, or the frames of a whole chain. */
static bool queue_next_frame(struct agent_conn *agent)
{
    for (GList *item = agent->calls.head; item; item = item->next) {
        struct call *call = item->data;

        if (call->sent || !passes_gate(agent, call))
            continue;
        put_frame(&agent->out, call->op | (call->chained ? OP_CHAINED : 0), call->id,
                  call->args.data, call->args.size);
        call->sent = true;
        if (call->quiet)
            continue;
        if (call->op == OP_CANCEL)
            finish(agent, call, NULL);
        break;
    }
    return agent->out.size > 0;
}

/* Sends what the socket accepts now, one frame at a time, so a stalled guest costs no memory. */
static void send_more(struct agent_conn *agent)
{
    while (!agent->down && !agent->suspended && (agent->out.size > 0 || queue_next_frame(agent))) {
        ssize_t count =
            send(agent->socket, agent->out.data, agent->out.size, MSG_NOSIGNAL | MSG_DONTWAIT);

        if (count < 0) {
            if (errno != EAGAIN && errno != EINTR)
                go_down(agent, "the connection to the guest was lost");
            return;
        }
        writer_consume(&agent->out, (size_t)count);
    }
}

static void send_from_caller(struct agent_conn *agent)
{
    send_more(agent);
    if (agent->out.size > 0)
        eventfd_write(agent->wake, 1);
}

static void read_guest_error(const struct frame *frame, struct error *err)
{
    struct reader fields = { .data = frame->data, .size = frame->size };
    uint32_t kind = get_u32(&fields);
    const char *raw = get_text(&fields);
    g_autofree char *message = text_printable(raw, (gssize)strnlen(raw, ERROR_MESSAGE_BYTES));

    if (frame->type != REPLY_ERROR)
        error_set(err, ERROR_INTERNAL, "the guest's agent sent a reply of the unknown type %#x",
                  frame->type);
    else if (reader_check(&fields, err) == 0)
        error_set(err, agent_conn_guest_error_kind(kind), "%s",
                  *message ? message : "the guest's agent failed, and gave no reason");
}

enum error_kind agent_conn_guest_error_kind(uint32_t number)
{
    switch (number) {
    case ERROR_INVALID:
    case ERROR_NOT_FOUND:
    case ERROR_CONFLICT:
    case ERROR_LIMIT:
    case ERROR_UNSUPPORTED:
    case ERROR_NO_PROGRAM:
    case ERROR_CANNOT_RUN:
    case ERROR_NO_USER:
    case ERROR_EXISTS:
    case ERROR_NO_SPACE:
        return (enum error_kind)number;
    default:
        return ERROR_INTERNAL;
    }
}

/* Completes the call that `frame` answers. Returns false if no call waits for the frame. */
static bool deliver(struct agent_conn *agent, const struct frame *frame)
{
    for (GList *item = agent->calls.head; item; item = item->next) {
        struct call *call = item->data;

        if (!call->sent || call->id != frame->id)
            continue;
        if (call->op == OP_FREEZE)
            agent->at_barrier = true;
        if (frame->type == REPLY_OK) {
            call->reply.storage = g_memdup2(frame->data, frame->size);
            call->reply.fields =
                (struct reader){ .data = call->reply.storage, .size = frame->size };
            call->reply.arrived_us = clock_monotonic_us();
        } else if (frame->type == REPLY_SKIPPED && call->chained) {
            call->result = CHAIN_SKIPPED;
        } else {
            read_guest_error(frame, &call->err);
            call->result = -1;
        }
        finish(agent, call, NULL);
        return true;
    }
    return false;
}

/* Looks for the hello's nonce in the input. Returns how many bytes of input can be dropped. */
static size_t seek_nonce(struct agent_conn *agent)
{
    const uint8_t *found =
        memmem(agent->in.data, agent->in.size, agent->nonce, sizeof(agent->nonce));

    agent->in_step = found;
    if (found)
        return (size_t)(found - agent->in.data) + sizeof(agent->nonce);
    return agent->in.size - MIN(agent->in.size, sizeof(agent->nonce));
}

static int count_unasked(struct agent_conn *agent, size_t bytes, struct error *err)
{
    agent->unasked_bytes += bytes;
    if (agent->unasked_bytes > UNASKED_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "it keeps sending what was not asked for");
    return 0;
}

static int take_input(struct agent_conn *agent, struct error *err)
{
    size_t used = agent->in_step ? 0 : seek_nonce(agent);
    struct frame frame;
    ssize_t size;

    if (count_unasked(agent, used, err) < 0)
        return -1;
    while (agent->in_step &&
           (size = frame_parse(agent->in.data + used, agent->in.size - used, &frame, err)) != 0) {
        if (size < 0)
            return -1;
        if ((frame.type == 0 || !deliver(agent, &frame)) &&
            count_unasked(agent, (size_t)MAX(size, UNASKED_FRAME_MIN_BYTES), err) < 0)
            return -1;
        used += (size_t)size;
    }
    writer_consume(&agent->in, used);
    return 0;
}

static void receive(struct agent_conn *agent)
{
    ssize_t count =
        recv(agent->socket, writer_extend(&agent->in, RECEIVE_BYTES), RECEIVE_BYTES, MSG_DONTWAIT);
    struct error err;

    agent->in.size -= RECEIVE_BYTES - (size_t)MAX(count, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
        go_down(agent, "the connection to the guest was lost");
    } else if (take_input(agent, &err) < 0) {
        error_wrap(&err, "the guest's agent broke the protocol");
        go_down(agent, err.message);
    }
}

static void *pump(void *data)
{
    struct agent_conn *agent = data;
    struct pollfd fds[] = { { .fd = agent->socket, .events = POLLIN },
                            { .fd = agent->wake, .events = POLLIN } };
    eventfd_t ignored;

    for (;;) {
        poll(fds, COUNT_OF(fds), -1);
        if (fds[1].revents)
            eventfd_read(agent->wake, &ignored);

        LOCKED(&agent->lock);
        if (!agent->suspended && (fds[0].revents & ~POLLOUT))
            receive(agent);
        send_more(agent);
        if (agent->down)
            return NULL;
        fds[0].fd = agent->suspended ? -1 : agent->socket;
        fds[0].events = POLLIN | (agent->out.size > 0 ? POLLOUT : 0);
    }
}

struct agent_conn *agent_conn_new(int socket, int alarm, struct error *err)
{
    AUTO(agent_conn_unrefp) struct agent_conn *agent = g_atomic_rc_box_new0(struct agent_conn);

    g_mutex_init(&agent->lock);
    io_random(agent->nonce, sizeof(agent->nonce));
    agent->socket = socket;
    agent->alarm = alarm;
    agent->workload_ms = clock_monotonic_ms();
    agent->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (agent->wake < 0) {
        error_sys(err, errno, "create an eventfd");
        return NULL;
    }
    agent->thread = g_thread_try_new("agent", pump, agent, NULL);
    if (!agent->thread) {
        error_sys(err, EAGAIN, "start a thread");
        return NULL;
    }
    return TAKE(agent);
}

struct agent_conn *agent_conn_ref(struct agent_conn *agent)
{
    return g_atomic_rc_box_acquire(agent);
}

void agent_conn_close(struct agent_conn *agent)
{
    LOCKED(&agent->lock);
    agent->alarm = -1;
    go_down(agent, "the connection to the guest was closed");
}

static void clear(void *data)
{
    struct agent_conn *agent = data;

    agent_conn_close(agent);
    if (agent->thread)
        g_thread_join(agent->thread);
    closep(&agent->socket);
    closep(&agent->wake);
    writer_clear(&agent->in);
    writer_clear(&agent->out);
    g_mutex_clear(&agent->lock);
}

void agent_conn_unref(struct agent_conn *agent)
{
    g_atomic_rc_box_release_full(agent, clear);
}

bool agent_conn_is_down(struct agent_conn *agent, struct error *err)
{
    LOCKED(&agent->lock);
    if (agent->down)
        *err = agent->why_down;
    return agent->down;
}

void agent_conn_suspend(struct agent_conn *agent)
{
    LOCKED(&agent->lock);
    agent->suspended = true;
}

void agent_conn_resume(struct agent_conn *agent, int socket)
{
    LOCKED(&agent->lock);
    /* The new socket takes the old descriptor's number, which the pump thread may be polling. */
    if (socket >= 0 && !agent->down && dup3(socket, agent->socket, O_CLOEXEC) >= 0) {
        agent->in.size = agent->out.size = 0;
        agent->in_step = false;
        io_random(agent->nonce, sizeof(agent->nonce));
    }
    closep(&socket);
    agent->suspended = false;
    eventfd_write(agent->wake, 1);
}

void agent_conn_interrupt(struct agent_conn *agent, const struct error *why)
{
    LOCKED(&agent->lock);
    agent->interrupted = why;
    if (!why)
        return;
    agent->why_interrupted = *why;
    for (GList *item = agent->calls.head, *next; item; item = next) {
        struct call *call = item->data;

        next = item->next;
        if (is_control(call) && call->done_fd >= 0) {
            agent->interrupted_calls++;
            finish(agent, call, why);
        }
    }
}

uint64_t agent_conn_interrupted_calls(struct agent_conn *agent)
{
    LOCKED(&agent->lock);
    return agent->interrupted_calls;
}

int64_t agent_conn_idle_ms(struct agent_conn *agent)
{
    LOCKED(&agent->lock);
    return agent->workload_waiters ? 0 : clock_monotonic_ms() - agent->workload_ms;
}

void agent_conn_open_gate(struct agent_conn *agent)
{
    LOCKED(&agent->lock);
    agent->gate_open = true;
    send_from_caller(agent);
}

static struct call *call_new(enum op op, const struct writer *args)
{
    struct call *call = g_new0(struct call, 1);

    call->op = op;
    call->done_fd = -1;
    if (args)
        put_raw(&call->args, args->data, args->size);
    return call;
}

/* The caller holds the lock. On success the call is in the queue, and not yet sent. */
static int submit(struct agent_conn *agent, struct call *call, struct error *err)
{
    if (agent->down) {
        *err = agent->why_down;
        return -1;
    }
    if (agent->interrupted && is_control(call) && call->done_fd >= 0) {
        agent->interrupted_calls++;
        *err = agent->why_interrupted;
        return -1;
    }
    if (call->args.size > FRAME_MAX_PAYLOAD)
        return error_set(
            err, ERROR_INVALID,
            "the request needs %zu bytes, and the limit for one request to a guest is %d",
            call->args.size, FRAME_MAX_PAYLOAD);
    if (call->op >= OP_START && agent->calls.length >= MAX_CALLS)
        return error_set(err, ERROR_LIMIT, "%d requests are already waiting for this sandbox",
                         MAX_CALLS);
    if (call->op == OP_FREEZE)
        agent->gate_open = agent->at_barrier = false;
    if (call->op != OP_CANCEL)
        call->id = ++agent->last_id;
    g_queue_push_tail(&agent->calls, call);
    return 0;
}

/* Submits a call that nobody waits for, and takes ownership of it. The caller holds the lock. */
static void submit_owned(struct agent_conn *agent, struct call *call)
{
    struct error ignored;

    if (submit(agent, call, &ignored) < 0)
        call_free(call);
    send_from_caller(agent);
}

void agent_conn_notify(struct agent_conn *agent, enum op op, const struct writer *args)
{
    LOCKED(&agent->lock);
    submit_owned(agent, call_new(op, args));
}

/* Stops waiting for a call, unless it is done. The caller holds the lock. */
static void give_up(struct agent_conn *agent, struct call *call)
{
    if (!g_queue_remove(&agent->calls, call) || !call->sent)
        return;
    agent->unasked_bytes -= MIN(agent->unasked_bytes, FRAME_MAX_BYTES);
    if (call->op >= OP_START) {
        struct call *cancel = call_new(OP_CANCEL, NULL);

        cancel->id = call->id;
        submit_owned(agent, cancel);
    }
}

struct agent_chain *agent_chain_new(struct agent_conn *agent)
{
    const struct agent_chain chain = { agent, g_ptr_array_new(), .done_fd = -1 };

    return g_memdup2(&chain, sizeof(chain));
}

/* The caller holds the lock. */
static void give_up_chain(struct agent_chain *chain)
{
    for (guint i = 0; i < chain->calls->len; i++)
        give_up(chain->agent, chain->calls->pdata[i]);
    chain->next = chain->calls->len;
}

void agent_chain_free(struct agent_chain *chain)
{
    if (!agent_chain_is_over(chain)) {
        LOCKED(&chain->agent->lock);
        give_up_chain(chain);
    }
    for (guint i = 0; i < chain->calls->len; i++)
        call_free(chain->calls->pdata[i]);
    g_ptr_array_unref(chain->calls);
    closep(&chain->done_fd);
    g_free(chain);
}

void agent_chain_add(struct agent_chain *chain, enum op op, const struct writer *args)
{
    struct call *call = call_new(op, args);

    call->chained = chain->calls->len > 0;
    g_ptr_array_add(chain->calls, call);
}

bool agent_chain_is_over(const struct agent_chain *chain)
{
    return chain->next == chain->calls->len;
}

/* The caller holds the lock. */
static int send_chain(struct agent_chain *chain, struct error *err)
{
    for (guint i = 0; i < chain->calls->len; i++) {
        struct call *call = chain->calls->pdata[i];

        call->done_fd = chain->done_fd;
        call->quiet = i + 1 < chain->calls->len;
        if (submit(chain->agent, call, err) < 0)
            return -1;
    }
    send_from_caller(chain->agent);
    return 0;
}

/* The caller holds the lock, which is released while this blocks. */
static int await_call(struct agent_conn *agent, struct call *call, struct wait wait,
                      struct error *err)
{
    bool for_workload = call->op >= OP_START && call->op != OP_USAGE && !call->in_background;
    struct error gave_up = { 0 };
    eventfd_t ignored;

    agent->workload_waiters += for_workload;
    for (bool woken = true; woken && !call->done;) {
        g_mutex_unlock(&agent->lock);
        woken = wait_fd(wait, call->done_fd, POLLIN, &gave_up) == 0;
        g_mutex_lock(&agent->lock);
        if (woken && !call->done)
            eventfd_read(call->done_fd, &ignored); /* it was for another call of the chain */
    }
    agent->workload_waiters -= for_workload;
    if (for_workload)
        agent->workload_ms = clock_monotonic_ms();
    if (!call->done) {
        give_up(agent, call);
        return error_set(err, gave_up.kind, "%s",
                         gave_up.kind == ERROR_TIMEOUT ? "the guest did not answer in time"
                                                       : gave_up.message);
    }
    if (call->result < 0)
        *err = call->err;
    return call->result;
}

int agent_chain_next(struct agent_chain *chain, struct wait wait, struct reply *reply,
                     struct error *err)
{
    bool first = chain->next == 0;
    struct call *call = chain->calls->pdata[chain->next++];

    if (first && (chain->done_fd = eventfd(0, EFD_CLOEXEC)) < 0) {
        chain->next = chain->calls->len;
        return error_sys(err, errno, "create an eventfd");
    }

    LOCKED(&chain->agent->lock);
    int result =
        first && send_chain(chain, err) < 0 ? -1 : await_call(chain->agent, call, wait, err);
    /* The rest must not travel without this call, or the agent would chain it to an older one. */
    if (!call->sent)
        give_up_chain(chain);
    if (reply) {
        *reply = call->reply;
        call->reply = (struct reply){ 0 };
    }
    return result;
}

int agent_conn_call(struct agent_conn *agent, enum op op, const struct writer *args,
                    struct wait wait, struct reply *reply, struct error *err)
{
    AUTO(agent_chain_freep) struct agent_chain *chain = agent_chain_new(agent);

    agent_chain_add(chain, op, args);
    return agent_chain_next(chain, wait, reply, err);
}

int agent_conn_call_in_background(struct agent_conn *agent, enum op op, const struct writer *args,
                                  struct wait wait, struct reply *reply, struct error *err)
{
    AUTO(agent_chain_freep) struct agent_chain *chain = agent_chain_new(agent);

    agent_chain_add(chain, op, args);
    ((struct call *)chain->calls->pdata[0])->in_background = true;
    return agent_chain_next(chain, wait, reply, err);
}

static void begin_connection(struct agent_conn *agent, enum guest_kind guest, struct writer *hello)
{
    struct error lost;

    LOCKED(&agent->lock);
    error_set(&lost, ERROR_UNAVAILABLE,
              "the guest stalled, and the request may or may not have run");
    /* Past the barrier, a call without an answer has had no effect, so it is safe to repeat. */
    for (GList *item = agent->calls.head, *next; item; item = next) {
        struct call *call = item->data;

        next = item->next;
        if (call->sent && !agent->at_barrier && call->op != OP_READ)
            finish(agent, call, &lost);
        else
            call->sent = false;
    }
    agent->gate_open = agent->in_step = agent->at_barrier = false;
    agent->unasked_bytes = 0;
    io_random(agent->nonce, sizeof(agent->nonce));
    if (guest == GUEST_ADOPTED || guest == GUEST_HALTED)
        memset(writer_extend(&agent->out, FRAME_MAX_BYTES), 0, FRAME_MAX_BYTES);
    put_bytes(hello, agent->nonce, sizeof(agent->nonce));
    put_u8(hello, guest == GUEST_SAME || guest == GUEST_HALTED ? 0 : HELLO_NEW_HOST);
}

void agent_chain_add_hello(struct agent_chain *chain, enum guest_kind guest)
{
    AUTO(writer_clear) struct writer args = { 0 };

    begin_connection(chain->agent, guest, &args);
    agent_chain_add(chain, OP_HELLO, &args);
}

int agent_conn_read_greeting(struct agent_conn *agent, struct reply *reply, struct greeting *out,
                             struct error *err)
{
    uint32_t version = get_u32(&reply->fields);

    agent->protocol = version;
    out->frozen = get_u8(&reply->fields);
    out->has = get_u32(&reply->fields);
    return agent_check_protocol(version, err) < 0 ? -1 : reader_check(&reply->fields, err);
}

int agent_conn_hello(struct agent_conn *agent, enum guest_kind guest, struct wait wait,
                     struct greeting *out, struct error *err)
{
    AUTO(agent_chain_freep) struct agent_chain *chain = agent_chain_new(agent);
    AUTO(reply_clear) struct reply reply = { 0 };

    agent_chain_add_hello(chain, guest);
    if (agent_chain_next(chain, wait, &reply, err) < 0)
        return -1;
    return agent_conn_read_greeting(agent, &reply, out, err);
}

uint32_t agent_conn_protocol(const struct agent_conn *agent)
{
    return agent->protocol;
}

int agent_check_protocol(int64_t version, struct error *err)
{
    if (version >= PROTOCOL_OLDEST && version <= PROTOCOL_VERSION)
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "the guest's agent speaks protocol %ld and this ramet knows %d to %d", version,
                     PROTOCOL_OLDEST, PROTOCOL_VERSION);
}
