#include "guest/agent/generators/threads.h"

#include "base/io.h"
#include "base/scope.h"
#include "base/wait.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/scan_state.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    WORD = sizeof(uint64_t),
    SEED_MAX_BYTES = 4096,
    BLOCK_MAX_BYTES = 1024 * 1024,
    MAX_MODULE_ID = 1 << 16,
    MAX_WATCHED = 1024,
    STOP_WAIT_MS = 1000,
    STOP_POLL_US = 50,
    LEFT_ALONE_TICKS = 2, /* a tick is 10 ms, so this is at least 10 ms of CPU time */

    /*
     * Offsets in glibc's struct pthread, whose first part is stable because debuggers rely on it.
     */
    GLIBC_ROBUST_LIST = 0x2e0,
    GLIBC_KEY_BLOCKS = 0x510,
    GLIBC_BLOCK_COUNT = 32,
    GLIBC_BLOCK_BYTES = 32 * 2 * WORD,

    /* In musl's struct pthread, the pointer to the keys' values lies in one of these words. */
    MUSL_KEYS_FIRST_WORD = 14,
    MUSL_KEYS_WORDS = 6,
    MUSL_KEYS_BYTES = 128 * WORD,
};

static const struct finding traced = {
    "a thread's own generators", true, OUTCOME_SUSPECTED,
    "a debugger is attached, so the thread's local storage could not be found"
};
static const struct finding in_vfork = {
    "a thread's own generators", true, OUTCOME_SUSPECTED,
    "the thread stayed in vfork, so its local storage could not be found"
};

/*
 * Whether a thread in this system call may be in the middle of a draw. Generators make these calls,
 * and so do signal handlers that interrupt a draw. A negative number means no system call.
 */
static bool is_brief(long call)
{
    return call < 0 || call == SYS_getrandom || call == SYS_getpid || call == SYS_gettid ||
           call == SYS_tgkill || call == SYS_rt_sigreturn || call == SYS_rt_sigprocmask ||
           call == SYS_sigaltstack || call == SYS_clock_gettime || call == SYS_getrusage;
}

/* /proc/TID/syscall has "CALL [6 ARGUMENTS] SP PC", in which a CALL of -1 has no arguments. */
static void add_thread(struct scan *scan, pid_t id)
{
    const struct thread_state state = { 0 };
    uint64_t numbers[8] = { 0 };
    size_t count = 0;
    char path[64];
    char text[256];
    char *at;

    snprintf(path, sizeof(path), "/proc/%d/syscall", id);
    io_read_text(AT_FDCWD, path, text, sizeof(text));

    long call = strtol(text, &at, 10);
    while (count < COUNT_OF(numbers) && *at == ' ')
        numbers[count++] = strtoull(at + 1, &at, 16);
    if (count >= 2 && numbers[count - 2] == 0)
        return; /* the thread has ended, or is a worker of the kernel's */

    const struct thread thread = {
        .id = id,
        .busy = count < 2 || is_brief(call),
        .spawning = call == SYS_vfork || call == SYS_clone || call == SYS_clone3,
        .stack_pointer = count < 2 ? 0 : numbers[count - 2],
        .program_counter = count < 2 ? 0 : numbers[count - 1],
    };
    put_raw(&scan->threads, &thread, sizeof(thread));
    put_raw(&scan->thread_states, &state, sizeof(state));

    /* A seed that the kernel has given, and that the thread has not yet seen, is renewed too. */
    if (call == SYS_getrandom && count == COUNT_OF(numbers) && scan_is_data(scan, numbers[0]) &&
        numbers[1] > 0 && numbers[1] <= SEED_MAX_BYTES &&
        scan_is_data(scan, numbers[0] + numbers[1] - 1))
        scan_write_random(scan, numbers[0], numbers[1]);
}

static void list_threads(struct scan *scan)
{
    char path[32];

    if (scan->process->thread_count == 1) {
        add_thread(scan, scan->process->thread);
        return;
    }
    snprintf(path, sizeof(path), "/proc/%d/task", scan->process->pid);

    AUTO(closedirp) DIR *tasks = opendir(path);
    for (const struct dirent *entry; tasks && (entry = readdir(tasks));)
        if (entry->d_name[0] != '.')
            add_thread(scan, (pid_t)strtol(entry->d_name, NULL, 10));
}

struct thread *scan_threads(struct scan *scan, size_t *count)
{
    if (scan->threads.size == 0)
        list_threads(scan);
    *count = ITEM_COUNT(struct thread, scan->threads);
    return ITEMS(struct thread, scan->threads);
}

const struct thread *scan_busy_thread(struct scan *scan)
{
    size_t count;
    const struct thread *threads = scan_threads(scan, &count);

    for (const struct thread *thread = threads; thread < threads + count; thread++)
        if (thread->busy)
            return thread;
    return NULL;
}

static struct thread_state *state_of(const struct scan *scan, const struct thread *thread)
{
    return ITEMS(struct thread_state, scan->thread_states) +
           (thread - ITEMS(struct thread, scan->threads));
}

void scan_keep_stopped(struct scan *scan, const struct thread *thread)
{
    state_of(scan, thread)->may_stop = true;
}

void threads_list_stoppable(struct scan *scan, bool all_busy, struct writer *out)
{
    size_t count = ITEM_COUNT(struct thread, scan->threads);
    const struct thread *threads =
        all_busy ? scan_threads(scan, &count) : ITEMS(struct thread, scan->threads);

    for (size_t i = 0; i < count; i++) {
        const struct thread_state *state = state_of(scan, threads + i);

        if (all_busy ? threads[i].busy : state->may_stop && !state->must_run)
            put_raw(out, &threads[i].id, sizeof(pid_t));
    }
}

/* Returns the thread's time in user mode, which is the twelfth field of stat after the name. */
static uint64_t user_ticks(const struct scan *scan, const struct thread *thread)
{
    enum { USER_TIME = 12 };
    char path[64];
    char text[1024];

    snprintf(path, sizeof(path), "/proc/%d/task/%d/stat", scan->process->pid, thread->id);
    io_read_text(AT_FDCWD, path, text, sizeof(text));

    const char *field = strrchr(text, ')');
    for (int i = 0; i < USER_TIME && field; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

bool scan_left_alone(struct scan *scan, const struct thread *thread, uint64_t address,
                     const void *state, size_t size)
{
    struct writer *watched = &scan->process->watched;
    struct watched_state *known = ITEMS(struct watched_state, *watched);
    const struct watched_state *end = known + ITEM_COUNT(struct watched_state, *watched);
    struct watched_state now = { address, thread->id, 0, user_ticks(scan, thread) };

    for (size_t i = 0; i < size; i++)
        now.hash = (now.hash ^ ((const uint8_t *)state)[i]) * UINT64_C(0x100000001b3);
    while (known < end && (known->address != address || known->thread != thread->id))
        known++;
    if (known < end && known->hash != now.hash)
        *known = now;
    else if (known < end && now.ticks >= known->ticks + LEFT_ALONE_TICKS)
        return true;
    else if (known == end && ITEM_COUNT(struct watched_state, *watched) < MAX_WATCHED)
        put_raw(watched, &now, sizeof(now));
    state_of(scan, thread)->must_run = true;
    return false;
}

/*
 * Finds the thread pointer. glibc registers a robust list inside each thread's control block, and
 * the kernel tells that list's address in one call, even while a debugger is attached. For a thread
 * without such a list, the pointer is read from its registers with ptrace.
 */
static const struct thread_state *locate(struct scan *scan, const struct thread *thread)
{
    struct thread_state *state = state_of(scan, thread);
    struct user_regs_struct registers;
    uint64_t list = 0;
    size_t size;

    if (state->asked)
        return state;
    state->asked = true;
    syscall(SYS_get_robust_list, thread->id, &list, &size);
    state->is_glibc = list && scan_word(scan, list - GLIBC_ROBUST_LIST) == list - GLIBC_ROBUST_LIST;
    if (state->is_glibc) {
        state->pointer = list - GLIBC_ROBUST_LIST;
    } else if (thread->spawning) {
        /* A thread that waits in vfork counts as frozen, but ptrace cannot stop it. */
        scan_retry(scan, &in_vfork);
    } else if (thread_read_registers(thread->id, &registers)) {
        state->pointer = registers.fs_base;
        /* If seccomp refused the robust list, glibc is known by its first block of keys. */
        state->is_glibc = scan_word(scan, state->pointer + GLIBC_KEY_BLOCKS) ==
                          state->pointer + GLIBC_KEY_BLOCKS - GLIBC_BLOCK_BYTES;
    } else {
        scan_report(scan, &traced);
    }
    return state;
}

/* The control block's second word points to the DTV, whose entries in glibc have two words. */
static uint64_t block_by_id(struct scan *scan, const struct thread_state *state, uint64_t id)
{
    uint64_t entry_bytes = state->is_glibc ? 2 * WORD : WORD;
    uint64_t vector = scan_word(scan, state->pointer + WORD);
    uint64_t length = scan_word(scan, state->is_glibc ? vector - entry_bytes : vector);

    return id > 0 && id <= MIN(length, MAX_MODULE_ID) ? scan_word(scan, vector + id * entry_bytes)
                                                      : 0;
}

static uint64_t block_start(struct scan *scan, struct thread *thread, const struct module *module)
{
    const struct thread_block *block = &module->loaded->file->thread_block;

    if (block->kind == BLOCK_NONE)
        return 0;

    const struct thread_state *state = locate(scan, thread);
    uint64_t slot = module->base + block->slot;
    if (!state->pointer)
        return 0;
    if (block->kind == BLOCK_OF_PROGRAM)
        return state->pointer - block->addend;
    if (block->kind == BLOCK_BY_ID)
        return block_by_id(scan, state, scan_word(scan, slot));

    /* A TLS descriptor's second word is a negative distance, or points to the module's index. */
    uint64_t value = scan_word(scan, block->kind == BLOCK_BY_DESCRIPTOR ? slot + WORD : slot);
    return (int64_t)value < 0 ? state->pointer + value - block->addend
                              : block_by_id(scan, state, scan_word(scan, value));
}

struct range scan_thread_block(struct scan *scan, struct thread *thread,
                               const struct module *module)
{
    uint64_t start = block_start(scan, thread, module);
    uint64_t size = MIN(module->loaded->file->thread_block.size, BLOCK_MAX_BYTES);

    return scan_is_data(scan, start) ? (struct range){ start, start + size } : (struct range){ 0 };
}

void scan_thread_locals(struct scan *scan, struct thread *thread, const struct module *module,
                        pointer_visitor *visit, void *context)
{
    scan_pointers(scan, scan_thread_block(scan, thread, module), visit, context);
}

void scan_thread_keys(struct scan *scan, struct thread *thread, pointer_visitor *visit,
                      void *context)
{
    const struct thread_state *state = locate(scan, thread);
    uint64_t blocks[GLIBC_BLOCK_COUNT];
    size_t count = state->is_glibc ? GLIBC_BLOCK_COUNT : MUSL_KEYS_WORDS;
    uint64_t offset = state->is_glibc ? GLIBC_KEY_BLOCKS : MUSL_KEYS_FIRST_WORD * WORD;
    uint64_t size = state->is_glibc ? GLIBC_BLOCK_BYTES : MUSL_KEYS_BYTES;

    if (!state->pointer || !scan_read(scan, state->pointer + offset, blocks, count * WORD))
        return;
    for (size_t i = 0; i < count; i++)
        if (scan_is_data(scan, blocks[i]))
            scan_pointers(scan, (struct range){ blocks[i], blocks[i] + size }, visit, context);
}

static bool get_registers(pid_t thread, struct user_regs_struct *out)
{
    return ptrace(PTRACE_GETREGS, thread, NULL, out) == 0;
}

/* This polls, because waitpid could take the exit status of a command that has just been killed. */
bool thread_stop(pid_t thread)
{
    int64_t deadline_ms = clock_monotonic_ms() + STOP_WAIT_MS;
    struct user_regs_struct registers;

    if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) < 0)
        return false;
    ptrace(PTRACE_INTERRUPT, thread, NULL, NULL);
    while (!get_registers(thread, &registers)) {
        if (clock_monotonic_ms() > deadline_ms)
            return false;
        usleep(STOP_POLL_US);
    }
    return true;
}

void thread_resume(pid_t thread)
{
    ptrace(PTRACE_DETACH, thread, NULL, NULL);
}

bool thread_read_registers(pid_t thread, struct user_regs_struct *out)
{
    if (get_registers(thread, out))
        return true;
    if (!thread_stop(thread))
        return false;

    bool read = get_registers(thread, out);
    thread_resume(thread);
    return read;
}
