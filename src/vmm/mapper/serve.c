/*
 * The mapper is a thread inside a VMM, because a VMM can map only one file as its guest's memory.
 * While the vCPUs are stopped, it maps the segments of a memory image over that range.
 *
 * This file uses no libc and no variable outside the stack. injected.c lists its system calls.
 */
#include "vmm/mapper/serve.h"

#include "vmm/mapper/mapper.h"
#include "vmm/mapper/system_call.h"

#include <poll.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

void mapper_die(const char *line, long size)
{
    SYSTEM_CALL(write, STDERR_FILENO, (long)line, size);
    for (;;)
        SYSTEM_CALL(exit_group, 1);
}

/* A guest must not continue with a hole in its memory, so a failure ends the VMM. */
static void map_runs(const struct mapper_plan *plan, const int *segments)
{
    for (const struct memory_run *run = plan->runs; run < plan->runs + plan->run_count; run++) {
        bool zeros = run->segment == MEMORY_ZEROS;

        if (SYSTEM_CALL(mmap, (long)(plan->address + run->offset), (long)run->size,
                        PROT_READ | PROT_WRITE,
                        MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE | (zeros ? MAP_ANONYMOUS : 0),
                        zeros ? -1 : segments[run->segment], zeros ? 0 : (long)run->offset) < 0)
            MAPPER_DIE("the host refused to map the guest's memory");
    }
    /* With huge pages, one written byte would count as 2 MiB of change. */
    SYSTEM_CALL(madvise, (long)plan->address, (long)plan->size, MADV_NOHUGEPAGE);
    SYSTEM_CALL(madvise, (long)plan->address, (long)plan->size, MADV_DONTDUMP);
}

static void map_files(const struct mapper_file_range *ranges, long size, const int *files)
{
    for (const struct mapper_file_range *range = ranges;
         (const char *)range < (const char *)ranges + size; range++)
        if (SYSTEM_CALL(mmap, (long)range->address, (long)range->size, PROT_READ,
                        MAP_FIXED | MAP_SHARED, files[range->file], (long)range->offset) < 0)
            MAPPER_DIE("the host refused to map a file of the guest's image");
}

static void close_all(const int *fds, int count)
{
    for (int i = 0; i < count; i++)
        SYSTEM_CALL(close, fds[i]);
}

static bool apply_plan(char kind, const int *fds, int count)
{
    if (count <= MAPPER_SENT_SEGMENTS)
        return false;

    long size = SYSTEM_CALL(lseek, fds[MAPPER_SENT_PLAN], 0, SEEK_END);
    long plan = SYSTEM_CALL(mmap, 0, size, PROT_READ, MAP_PRIVATE, fds[MAPPER_SENT_PLAN], 0);
    if (plan < 0)
        return false;
    if (kind == MAPPER_FILES)
        map_files((const struct mapper_file_range *)plan, size, fds + MAPPER_SENT_SEGMENTS);
    else
        map_runs((const struct mapper_plan *)plan, fds + MAPPER_SENT_SEGMENTS);
    SYSTEM_CALL(munmap, plan, size);
    return true;
}

union descriptors {
    struct {
        char room_for_header[sizeof(struct cmsghdr)];
        int fds[MAPPER_SENT_MAX];
    };
    struct cmsghdr header;
};

/* Returns the number of descriptors, or -1 if the request did not arrive whole. */
static int receive(int connection, char *kind, union descriptors *control)
{
    struct msghdr message = { .msg_iov = &(struct iovec){ kind, 1 },
                              .msg_iovlen = 1,
                              .msg_control = control,
                              .msg_controllen = CMSG_LEN(sizeof(control->fds)) };

    if (SYSTEM_CALL(recvmsg, connection, (long)&message, MSG_CMSG_CLOEXEC) != 1 ||
        control->header.cmsg_type != SCM_RIGHTS)
        return -1;

    int count = (int)((control->header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
    if (!(message.msg_flags & MSG_CTRUNC))
        return count;
    close_all(control->fds, count);
    return -1;
}

static void serve(int connection, struct mapper_reply *current)
{
    const struct mapper_reply before = *current;
    union descriptors sent = { 0 };
    char kind = 0;
    int count = receive(connection, &kind, &sent);

    current->replaced = apply_plan(kind, sent.fds, count);

    bool keeps = current->replaced && kind == MAPPER_MAP_AND_KEEP;
    if (keeps) {
        current->plan = sent.fds[MAPPER_SENT_PLAN];
        current->segment_count = count - MAPPER_SENT_SEGMENTS;
        for (int i = 0; i < MEMORY_MAX_SEGMENTS; i++)
            current->segments[i] = sent.fds[MAPPER_SENT_SEGMENTS + i];
    }
    close_all(sent.fds, keeps ? MAPPER_SENT_PLAN : count);
    SYSTEM_CALL(sendto, connection, (long)current, sizeof(*current), MSG_NOSIGNAL);
    if (keeps && before.segment_count > 0) {
        close_all(&before.plan, 1);
        close_all(before.segments, before.segment_count);
    }
}

void mapper_serve(int listener)
{
    struct pollfd waiting = { .fd = listener, .events = POLLIN };
    struct mapper_reply current = { .plan = -1 };

    while (SYSTEM_CALL(poll, (long)&waiting, 1, -1) < 0 || waiting.revents == POLLIN) {
        long connection = SYSTEM_CALL(accept4, listener, 0, 0, SOCK_CLOEXEC);

        if (connection >= 0) {
            serve((int)connection, &current);
            SYSTEM_CALL(close, connection);
        }
    }
}
