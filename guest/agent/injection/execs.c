/*
 * The kernel's process connector does not wait for its listeners. So each CPU has a listener of its
 * own, at real-time priority, for the execs on that CPU. The listener preempts the process as the
 * process leaves the kernel, and so does not depend on the host's running another vCPU.
 */
#include "guest/agent/injection/execs.h"

#include "base/scope.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum {
    IGNORED_FILES = 2048,
    STACK_BYTES = 256 * 1024,
    EVENT_OFFSET = NLMSG_HDRLEN + sizeof(struct cn_msg),
};

struct execs {
    exec_handler *handle;
    void *context;
    pthread_attr_t detached;
    pthread_rwlock_t running; /* each running handler holds this lock for reading */
    _Atomic uint64_t ignored[IGNORED_FILES];
};

struct listener {
    struct execs *execs;
    int socket;
};

struct job {
    struct execs *execs;
    pid_t pid;
};

struct path {
    char text[32];
};

static struct path program_path(pid_t pid)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "/proc/%d/exe", pid);
    return path;
}

uint64_t execs_file_identity(int dir, const char *path)
{
    struct statx file;
    uint64_t hash = 0;

    /* Without AT_STATX_DONT_SYNC, a file on FUSE would wait for its server. */
    if (statx(dir, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &file) < 0)
        return 0;

    const uint64_t parts[] = {
        file.stx_ino,  file.stx_dev_major,     file.stx_dev_minor,
        file.stx_size, file.stx_ctime.tv_nsec, (uint64_t)file.stx_ctime.tv_sec,
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        hash = (hash ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    }
    return hash;
}

uint64_t execs_program_identity(pid_t pid)
{
    return execs_file_identity(AT_FDCWD, program_path(pid).text);
}

static void *run_job(void *argument)
{
    AUTO(freep) struct job *job = argument;
    struct execs *execs = job->execs;

    if (pthread_rwlock_tryrdlock(&execs->running) != 0)
        return NULL;

    AUTO(closep) int program = open(program_path(job->pid).text, O_RDONLY | O_CLOEXEC);
    if (program >= 0 && !execs->handle(execs->context, job->pid, program)) {
        uint64_t identity = execs_file_identity(program, "");
        execs->ignored[identity % IGNORED_FILES] = identity;
    }
    pthread_rwlock_unlock(&execs->running);
    return NULL;
}

static void on_exec(struct execs *execs, pid_t pid)
{
    uint64_t identity = execs_program_identity(pid);
    pthread_t thread;

    if (!identity || execs->ignored[identity % IGNORED_FILES] == identity)
        return;

    struct job *job = malloc(sizeof(*job));
    if (!job)
        return;
    *job = (struct job){ .execs = execs, .pid = pid };
    if (pthread_create(&thread, &execs->detached, run_job, job) != 0)
        free(job);
}

static void *run_listener(void *argument)
{
    const struct listener *listener = argument;
    uint8_t message[EVENT_OFFSET + sizeof(struct proc_event)];
    struct proc_event event;

    for (;;) {
        ssize_t size = recv(listener->socket, message, sizeof(message), 0);

        if (size < 0 && errno != EINTR && errno != ENOBUFS)
            _exit(1);
        if (size != sizeof(message))
            continue;
        memcpy(&event, message + EVENT_OFFSET, sizeof(event));
        on_exec(listener->execs, event.event_data.exec.process_pid);
    }
}

/*
 * Since Linux 6.6, a second word selects the events to send. Older kernels ignore a request that
 * has it, so the caller subscribes in both forms.
 */
static int subscribe(int fd, size_t word_count)
{
    const uint32_t words[] = { PROC_CN_MCAST_LISTEN, PROC_EVENT_EXEC };
    const struct cn_msg request = { .id = { CN_IDX_PROC, CN_VAL_PROC },
                                    .len = (uint16_t)(word_count * sizeof(words[0])) };
    const struct nlmsghdr header = { .nlmsg_len = EVENT_OFFSET + request.len,
                                     .nlmsg_type = NLMSG_DONE };
    uint8_t message[EVENT_OFFSET + sizeof(words)];

    memcpy(message, &header, sizeof(header));
    memcpy(message + NLMSG_HDRLEN, &request, sizeof(request));
    memcpy(message + EVENT_OFFSET, words, sizeof(words));
    return send(fd, message, header.nlmsg_len, 0) < 0 ? -1 : 0;
}

static int open_socket(uint32_t cpu, struct error *err)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_OFFSET + offsetof(struct proc_event, what)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(PROC_EVENT_EXEC), 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_OFFSET + offsetof(struct proc_event, cpu)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(cpu), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog filter = { .len = COUNT_OF(steps), .filter = steps };
    const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = CN_IDX_PROC };
    AUTO(closep) int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_CONNECTOR);

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) < 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 || subscribe(fd, 1) < 0 ||
        subscribe(fd, 2) < 0)
        return error_sys(err, errno, "listen to the kernel's process connector");
    return take_fd(&fd);
}

static int start_listener(struct execs *execs, uint32_t cpu, struct error *err)
{
    AUTO(closep) int fd = open_socket(cpu, err);
    AUTO(freep) struct listener *listener = malloc(sizeof(*listener));
    pthread_t thread;
    cpu_set_t one;

    if (fd < 0)
        return -1;
    if (!listener)
        abort();
    *listener = (struct listener){ .execs = execs, .socket = fd };

    int failure = pthread_create(&thread, &execs->detached, run_listener, listener);
    if (failure)
        return error_sys(err, failure, "start a listener");
    listener = NULL;
    take_fd(&fd);
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    pthread_setaffinity_np(thread, sizeof(one), &one);
    return 0;
}

struct execs *execs_watch(exec_handler *handle, void *context, struct error *err)
{
    const struct sched_param priority = { .sched_priority = sched_get_priority_max(SCHED_FIFO) };
    struct execs *execs = calloc(1, sizeof(*execs));
    cpu_set_t cpus;

    if (!execs)
        abort();
    execs->handle = handle;
    execs->context = context;
    execs->running = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    pthread_attr_init(&execs->detached);
    pthread_attr_setdetachstate(&execs->detached, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&execs->detached, STACK_BYTES);

    /* Each new thread inherits this priority, and a handler also inherits its listener's CPU. */
    sched_setscheduler(0, SCHED_FIFO, &priority);
    CPU_ZERO(&cpus);
    sched_getaffinity(0, sizeof(cpus), &cpus);
    for (uint32_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &cpus) && start_listener(execs, cpu, err) < 0)
            return NULL; /* NOLINT(clang-analyzer-unix.Malloc): other listeners use `execs` */
    return execs;
}

void execs_finish(struct execs *execs)
{
    pthread_rwlock_wrlock(&execs->running);
}
