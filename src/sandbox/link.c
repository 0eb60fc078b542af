#include "sandbox/link.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

enum { RECEIVE_BYTES = 256 * 1024, MAX_CALLS = 2 * PROTOCOL_MAX_WAITING };

/*
 * An agent only ever answers, so the host sets the pace. What it sends unasked has a limit, or a
 * flood would keep the thread busy and the lock held for ever. The limit leaves room for all that
 * an honest agent still had to send when a hello came. A small frame costs as much as a page.
 */
enum { UNASKED_MAX_BYTES = 32 * 1024 * 1024, UNASKED_FRAME_MIN_BYTES = 4096 };

struct call {
    uint32_t id;
    enum op op;
    struct writer args;
    int done_fd; /* the caller's eventfd; -1 if the link owns the call */
    bool sent;
    bool done;
    bool failed;
    struct reply reply;
    struct error *err;
};

struct link {
    int socket;
    int wake; /* tells the thread that there is something left to send */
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
    bool at_barrier; /* the agent has answered OP_FREEZE, and so all that took effect before it */
    bool in_step;    /* the nonce has come back; until then input is the last connection's */
    uint8_t nonce[HELLO_NONCE_BYTES];
    size_t unasked_bytes; /* since the last hello, less the answers to calls that were given up */
    bool down;
    struct error why_down;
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
    closep(&call->done_fd);
    g_free(call);
}
DEFINE_CLEANUP(struct call *, call_free)

static void finish(struct link *link, struct call *call, const struct error *failure)
{
    g_queue_remove(&link->calls, call);
    if (call->done_fd < 0) {
        call_free(call);
        return;
    }
    if (failure)
        *call->err = *failure;
    call->failed = failure;
    call->done = true;
    eventfd_write(call->done_fd, 1);
}

static void go_down(struct link *link, const char *why)
{
    if (link->down)
        return;
    link->down = true;
    error_set(&link->why_down, ERROR_NOT_RUNNING, "%s", why);
    shutdown(link->socket, SHUT_RDWR);
    eventfd_write(link->wake, 1);
    while (link->calls.head)
        finish(link, link->calls.head->data, &link->why_down);
    if (link->alarm >= 0)
        eventfd_write(link->alarm, 1);
}

static bool passes_gate(const struct link *link, const struct call *call)
{
    return link->gate_open || (call->op < OP_START && call->op != OP_CANCEL);
}

static bool queue_next_frame(struct link *link)
{
    for (GList *item = link->calls.head; item; item = item->next) {
        struct call *call = item->data;

        if (call->sent || !passes_gate(link, call))
            continue;
        put_frame(&link->out, call->op, call->id, call->args.data, call->args.size);
        call->sent = true;
        if (call->op == OP_CANCEL)
            finish(link, call, NULL);
        return true;
    }
    return false;
}

/* Sends what the socket takes now. One frame at a time, so that a stalled guest costs no memory. */
static void send_more(struct link *link)
{
    while (!link->down && !link->suspended && (link->out.size > 0 || queue_next_frame(link))) {
        ssize_t count =
            send(link->socket, link->out.data, link->out.size, MSG_NOSIGNAL | MSG_DONTWAIT);

        if (count < 0) {
            if (errno != EAGAIN && errno != EINTR)
                go_down(link, "the connection to the guest was lost");
            return;
        }
        writer_consume(&link->out, (size_t)count);
    }
}

static void send_from_caller(struct link *link)
{
    send_more(link);
    if (link->out.size > 0)
        eventfd_write(link->wake, 1);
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
        error_set(err, link_guest_error_kind(kind), "%s",
                  *message ? message : "the guest's agent failed, and gave no reason");
}

enum error_kind link_guest_error_kind(uint32_t number)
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

/* False if no call waits for it. */
static bool deliver(struct link *link, const struct frame *frame)
{
    struct error failure;

    for (GList *item = link->calls.head; item; item = item->next) {
        struct call *call = item->data;

        if (!call->sent || call->id != frame->id)
            continue;
        if (call->op == OP_FREEZE)
            link->at_barrier = true;
        if (frame->type == REPLY_OK) {
            call->reply.storage = g_memdup2(frame->data, frame->size);
            call->reply.fields =
                (struct reader){ .data = call->reply.storage, .size = frame->size };
        } else {
            read_guest_error(frame, &failure);
        }
        finish(link, call, frame->type == REPLY_OK ? NULL : &failure);
        return true;
    }
    return false;
}

/* Returns how much of the input can be dropped. */
static size_t seek_nonce(struct link *link)
{
    const uint8_t *found = memmem(link->in.data, link->in.size, link->nonce, sizeof(link->nonce));

    link->in_step = found;
    if (found)
        return (size_t)(found - link->in.data) + sizeof(link->nonce);
    return link->in.size - MIN(link->in.size, sizeof(link->nonce));
}

static int count_unasked(struct link *link, size_t bytes, struct error *err)
{
    link->unasked_bytes += bytes;
    if (link->unasked_bytes > UNASKED_MAX_BYTES)
        return error_set(err, ERROR_LIMIT, "it keeps sending what was not asked for");
    return 0;
}

static int take_input(struct link *link, struct error *err)
{
    size_t used = link->in_step ? 0 : seek_nonce(link);
    struct frame frame;
    ssize_t size;

    if (count_unasked(link, used, err) < 0)
        return -1;
    while (link->in_step &&
           (size = frame_parse(link->in.data + used, link->in.size - used, &frame, err)) != 0) {
        if (size < 0)
            return -1;
        if ((frame.type == 0 || !deliver(link, &frame)) &&
            count_unasked(link, (size_t)MAX(size, UNASKED_FRAME_MIN_BYTES), err) < 0)
            return -1;
        used += (size_t)size;
    }
    writer_consume(&link->in, used);
    return 0;
}

static void receive(struct link *link)
{
    ssize_t count =
        recv(link->socket, writer_extend(&link->in, RECEIVE_BYTES), RECEIVE_BYTES, MSG_DONTWAIT);
    struct error err;

    link->in.size -= RECEIVE_BYTES - (size_t)MAX(count, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
        go_down(link, "the connection to the guest was lost");
    } else if (take_input(link, &err) < 0) {
        error_wrap(&err, "the guest's agent broke the protocol");
        go_down(link, err.message);
    }
}

static void *pump(void *data)
{
    struct link *link = data;
    struct pollfd fds[] = { { .fd = link->socket, .events = POLLIN },
                            { .fd = link->wake, .events = POLLIN } };
    eventfd_t ignored;

    for (;;) {
        poll(fds, COUNT_OF(fds), -1);
        if (fds[1].revents)
            eventfd_read(link->wake, &ignored);

        LOCKED(&link->lock);
        if (!link->suspended && (fds[0].revents & ~POLLOUT))
            receive(link);
        send_more(link);
        if (link->down)
            return NULL;
        fds[0].fd = link->suspended ? -1 : link->socket;
        fds[0].events = POLLIN | (link->out.size > 0 ? POLLOUT : 0);
    }
}

struct link *link_new(int socket, int alarm, struct error *err)
{
    AUTO(link_unrefp) struct link *link = g_atomic_rc_box_new0(struct link);

    g_mutex_init(&link->lock);
    io_random(link->nonce, sizeof(link->nonce));
    link->socket = socket;
    link->alarm = alarm;
    link->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (link->wake < 0) {
        error_sys(err, errno, "create an eventfd");
        return NULL;
    }
    link->thread = g_thread_try_new("link", pump, link, NULL);
    if (!link->thread) {
        error_sys(err, EAGAIN, "start a thread");
        return NULL;
    }
    return TAKE(link);
}

struct link *link_ref(struct link *link)
{
    return g_atomic_rc_box_acquire(link);
}

void link_close(struct link *link)
{
    LOCKED(&link->lock);
    link->alarm = -1;
    go_down(link, "the connection to the guest was closed");
}

static void clear(void *data)
{
    struct link *link = data;

    link_close(link);
    if (link->thread)
        g_thread_join(link->thread);
    closep(&link->socket);
    closep(&link->wake);
    writer_clear(&link->in);
    writer_clear(&link->out);
    g_mutex_clear(&link->lock);
}

void link_unref(struct link *link)
{
    g_atomic_rc_box_release_full(link, clear);
}

bool link_is_down(struct link *link, struct error *err)
{
    LOCKED(&link->lock);
    if (link->down)
        *err = link->why_down;
    return link->down;
}

void link_suspend(struct link *link)
{
    LOCKED(&link->lock);
    link->suspended = true;
}

void link_carry_on(struct link *link, int socket)
{
    LOCKED(&link->lock);
    /* Under the old number, which the thread may be polling. */
    if (socket >= 0 && !link->down && dup3(socket, link->socket, O_CLOEXEC) >= 0) {
        link->in.size = link->out.size = 0;
        link->in_step = false;
        io_random(link->nonce, sizeof(link->nonce));
    }
    closep(&socket);
    link->suspended = false;
    eventfd_write(link->wake, 1);
}

void link_open_gate(struct link *link)
{
    LOCKED(&link->lock);
    link->gate_open = true;
    send_from_caller(link);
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

/* The caller holds the lock. On success the call is in the queue. */
static int submit(struct link *link, struct call *call, struct error *err)
{
    if (link->down) {
        *err = link->why_down;
        return -1;
    }
    if (call->args.size > FRAME_MAX_PAYLOAD)
        return error_set(
            err, ERROR_INVALID,
            "the request needs %zu bytes, and the limit for one request to a guest is %d",
            call->args.size, FRAME_MAX_PAYLOAD);
    if (call->op >= OP_START && link->calls.length >= MAX_CALLS)
        return error_set(err, ERROR_LIMIT, "%d requests are already waiting for this sandbox",
                         MAX_CALLS);
    if (call->op == OP_FREEZE)
        link->gate_open = link->at_barrier = false;
    if (call->op != OP_CANCEL)
        call->id = ++link->last_id;
    g_queue_push_tail(&link->calls, call);
    send_from_caller(link);
    return 0;
}

/* The caller holds the lock. */
static void submit_owned(struct link *link, struct call *call)
{
    struct error ignored;

    if (submit(link, call, &ignored) < 0)
        call_free(call);
}

void link_notify(struct link *link, enum op op, const struct writer *args)
{
    LOCKED(&link->lock);
    submit_owned(link, call_new(op, args));
}

int link_call(struct link *link, enum op op, const struct writer *args, struct wait wait,
              struct reply *reply, struct error *err)
{
    AUTO(call_freep) struct call *call = call_new(op, args);
    struct error gave_up = { 0 };

    call->err = err;
    call->done_fd = eventfd(0, EFD_CLOEXEC);
    if (call->done_fd < 0)
        return error_sys(err, errno, "create an eventfd");

    g_mutex_lock(&link->lock);
    int result = submit(link, call, err);
    g_mutex_unlock(&link->lock);
    if (result < 0)
        return -1;
    wait_fd(wait, call->done_fd, POLLIN, &gave_up);

    LOCKED(&link->lock);
    if (!call->done) {
        g_queue_remove(&link->calls, call);
        if (call->sent)
            link->unasked_bytes -= MIN(link->unasked_bytes, FRAME_MAX_BYTES);
        if (call->sent && op >= OP_START) {
            struct call *cancel = call_new(OP_CANCEL, NULL);
            cancel->id = call->id;
            submit_owned(link, cancel);
        }
        return error_set(err, gave_up.kind, "%s",
                         gave_up.kind == ERROR_TIMEOUT ? "the guest did not answer in time"
                                                       : gave_up.message);
    }
    if (reply) {
        *reply = call->reply;
        call->reply = (struct reply){ 0 };
    }
    return call->failed ? -1 : 0;
}

static void begin_connection(struct link *link, enum link_peer peer, struct writer *hello)
{
    struct error lost;

    LOCKED(&link->lock);
    error_set(&lost, ERROR_UNAVAILABLE,
              "the guest stalled, and the request may or may not have run");
    /* Past the barrier, a call without an answer has had no effect, so it is safe to repeat. */
    for (GList *item = link->calls.head, *next; item; item = next) {
        struct call *call = item->data;

        next = item->next;
        if (call->sent && !link->at_barrier && call->op != OP_READ)
            finish(link, call, &lost);
        else
            call->sent = false;
    }
    link->gate_open = link->in_step = link->at_barrier = false;
    link->unasked_bytes = 0;
    io_random(link->nonce, sizeof(link->nonce));
    if (peer == LINK_ADOPTED)
        memset(writer_extend(&link->out, FRAME_MAX_BYTES), 0, FRAME_MAX_BYTES);
    put_bytes(hello, link->nonce, sizeof(link->nonce));
    put_u8(hello, peer == LINK_SAME ? 0 : HELLO_NEW_HOST);
}

int link_hello(struct link *link, enum link_peer peer, struct wait wait, struct greeting *out,
               struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO(reply_clear) struct reply reply = { 0 };

    begin_connection(link, peer, &args);
    if (link_call(link, OP_HELLO, &args, wait, &reply, err) < 0)
        return -1;

    uint32_t version = get_u32(&reply.fields);
    link->protocol = version;
    out->frozen = get_u8(&reply.fields);
    out->has = version >= PROTOCOL_RUNTIMES ? get_u32(&reply.fields) : 0;
    if (version == 0 || version > PROTOCOL_VERSION)
        return error_set(err, ERROR_UNSUPPORTED,
                         "the guest's agent speaks protocol %u and this ramet knows up to %d",
                         version, PROTOCOL_VERSION);
    return reader_check(&reply.fields, err);
}

uint32_t link_protocol(const struct link *link)
{
    return link->protocol;
}

int link_require(const struct link *link, uint32_t version, const char *what, struct error *err)
{
    if (link->protocol >= version)
        return 0;
    return error_set(err, ERROR_UNSUPPORTED,
                     "this sandbox's memory comes from an earlier ramet, whose agent has no %s; "
                     "boot from its disk (--boot-disk) to get the present one",
                     what);
}
