/*
 * The mapper is a library that QEMU preloads, because QEMU can map only one file as its guest's
 * memory. While the vCPUs are stopped, the mapper's thread maps the segments of a memory image over
 * that range.
 */
#include "vmm/qemu/mapper/mapper.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static struct mapper_reply current = { .plan = -1 };

/* Ends QEMU, because a guest must not continue with a hole in its memory. */
static void die(const char *what)
{
    perror(what);
    _exit(EXIT_FAILURE);
}

static void map_runs(const struct mapper_plan *plan, const int *segments)
{
    char *memory = (char *)plan->address;

    for (const struct memory_run *run = plan->runs; run < plan->runs + plan->run_count; run++) {
        bool zeros = run->segment == MEMORY_ZEROS;

        if (mmap(memory + run->offset, run->size, PROT_READ | PROT_WRITE,
                 MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE | (zeros ? MAP_ANONYMOUS : 0),
                 zeros ? -1 : segments[run->segment], zeros ? 0 : (off_t)run->offset) == MAP_FAILED)
            die("map the guest's memory");
    }
    /* With huge pages, one written byte would count as 2 MiB of change. */
    madvise(memory, plan->size, MADV_NOHUGEPAGE);
    madvise(memory, plan->size, MADV_DONTDUMP);
}

static void close_all(const int *fds, int count)
{
    for (int i = 0; i < count; i++)
        close(fds[i]);
}

static bool apply_plan(const int *fds, int count)
{
    struct stat status;

    if (count <= MAPPER_SENT_SEGMENTS || fstat(fds[MAPPER_SENT_PLAN], &status) < 0)
        return false;

    void *plan =
        mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fds[MAPPER_SENT_PLAN], 0);
    if (plan == MAP_FAILED)
        return false;
    map_runs(plan, fds + MAPPER_SENT_SEGMENTS);
    munmap(plan, (size_t)status.st_size);
    return true;
}

/* Returns the number of descriptors, or -1 if the request did not arrive whole. */
static int receive(int connection, int *fds)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int) * MAPPER_SENT_MAX)];
    } control = { .bytes = { 0 } };
    char byte;
    struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
                              .msg_iovlen = 1,
                              .msg_control = control.bytes,
                              .msg_controllen = CMSG_LEN(sizeof(int) * MAPPER_SENT_MAX) };

    if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) != 1 ||
        control.header.cmsg_type != SCM_RIGHTS)
        return -1;

    int count = (int)((control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
    memcpy(fds, CMSG_DATA(&control.header), (size_t)count * sizeof(int));
    if (!(message.msg_flags & MSG_CTRUNC))
        return count;
    close_all(fds, count);
    return -1;
}

static void serve(int connection)
{
    const struct mapper_reply before = current;
    int fds[MAPPER_SENT_MAX];
    int count = receive(connection, fds);

    current.replaced = apply_plan(fds, count);
    if (current.replaced) {
        current.plan = fds[MAPPER_SENT_PLAN];
        current.segment_count = count - MAPPER_SENT_SEGMENTS;
        memcpy(current.segments, fds + MAPPER_SENT_SEGMENTS,
               (size_t)current.segment_count * sizeof(int));
    }
    close_all(fds, current.replaced ? MAPPER_SENT_PLAN : count);
    send(connection, &current, sizeof(current), MSG_NOSIGNAL);
    if (current.replaced && before.segment_count > 0) {
        close(before.plan);
        close_all(before.segments, before.segment_count);
    }
}

static void *listen_for_ever(void *unused)
{
    struct pollfd listener = { .fd = MAPPER_FD_LISTENER, .events = POLLIN };

    pthread_setname_np(pthread_self(), MAPPER_NAME);
    while (poll(&listener, 1, -1) < 0 || listener.revents == POLLIN) {
        int connection = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC);

        if (connection >= 0) {
            serve(connection);
            close(connection);
        }
    }
    return unused;
}

/* Starts the mapper's thread with all signals blocked, as QEMU expects them on its own threads. */
__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, listen_for_ever, NULL) != 0)
        die("start the thread that maps the guest's memory");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
