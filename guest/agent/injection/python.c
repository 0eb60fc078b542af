#include "guest/agent/injection/python.h"

#include "base/scope.h"
#include "guest/agent/elf_file.h"
#include "guest/agent/injection/execs.h"
#include "guest/agent/injection/payload.h"
#include "guest/runtimes/python/table.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/user.h>

#define LIBRARY_PREFIX "libpython3"

enum {
    FIRST_UNKNOWN_VERSION = 3 << 24 | 16 << 16,
    KNOWN_FILES = 16,
    /* A loader that searches many folders for many libraries makes thousands of calls. */
    MAX_STEPS = 50000,
    MAX_LOOKS = 500,
    MAX_MAPS_LINES = 20000,
};

/* A program or a libpython. Addresses are those in the file, and 0 for a symbol that it lacks. */
struct python_file {
    uint64_t identity;
    bool needs_library;
    bool unknown_layout;
    uint64_t entry;
    uint64_t start;
    uint64_t end;
    uint64_t module_type;
    uint64_t imports[PAYLOAD_MAX_SYMBOLS];
};

struct python_hook {
    struct payload payload;
    pthread_mutex_t lock; /* guards the fields below */
    struct python_file known[KNOWN_FILES];
    size_t next_known;
};

struct loaded {
    struct python_file file;
    uint64_t base;
};

struct python_hook *python_hook_new(const char *path, struct error *err)
{
    AUTO(freep) struct python_hook *hook = calloc(1, sizeof(*hook));

    if (!hook)
        abort();
    pthread_mutex_init(&hook->lock, NULL);
    return payload_load(&hook->payload, path, err) < 0 ? NULL : TAKE(hook);
}

static uint64_t symbol_address(const struct elf_file *elf, const char *name)
{
    Elf64_Sym symbol;

    return name && elf_file_symbol(elf, name, &symbol) ? symbol.st_value : 0;
}

static bool needs_library(const struct elf_file *elf)
{
    uint64_t names = elf_file_dynamic(elf, DT_STRTAB);

    for (const Elf64_Dyn *one = elf->dynamic; one < elf->dynamic + elf->dynamic_count; one++) {
        char name[256] = ""; /* DT_NEEDED may give a whole path */

        if (one->d_tag == DT_NEEDED)
            elf_file_read(elf, names + one->d_un.d_val, name, sizeof(name) - 1);
        if (strstr(name, LIBRARY_PREFIX))
            return true;
    }
    return false;
}

/*
 * Objects have a longer header in a build that is free-threaded or that traces references. In such
 * a build, a field that is zero lies at TYPE_SIZE_OFFSET.
 */
static bool has_unknown_layout(const struct elf_file *elf, uint64_t module_type)
{
    uint64_t address = symbol_address(elf, "Py_Version"); /* from 3.11 on */
    uint64_t version = 0;
    uint64_t size = 0;

    if (address)
        elf_file_read(elf, address, &version, sizeof(version));
    elf_file_read(elf, module_type + TYPE_SIZE_OFFSET, &size, sizeof(size));
    return version >= FIRST_UNKNOWN_VERSION || size == 0;
}

static bool read_file(const struct payload *payload, int fd, struct python_file *file)
{
    struct elf_file elf;

    if (!elf_file_load(&elf, fd))
        return false;
    file->module_type = symbol_address(&elf, "PyModule_Type");
    file->needs_library = needs_library(&elf);
    if (!file->module_type && !file->needs_library)
        return false;
    file->unknown_layout = has_unknown_layout(&elf, file->module_type);
    file->entry = elf.header.e_entry;
    file->start = UINT64_MAX;
    for (const Elf64_Phdr *one = elf.segments; one < elf.segments + elf.segment_count; one++) {
        if (one->p_type == PT_LOAD) {
            file->start = MIN(file->start, one->p_vaddr & PAGE_MASK);
            file->end = MAX(file->end, one->p_vaddr + one->p_memsz);
        }
    }
    for (size_t i = 0; i < PAYLOAD_MAX_SYMBOLS; i++)
        file->imports[i] = symbol_address(&elf, payload->imports[i]);
    return true;
}

/* Fills `file`, from the cache if possible. Returns false for a file unrelated to CPython. */
static bool describe(struct python_hook *hook, int fd, struct python_file *file)
{
    *file = (struct python_file){ .identity = execs_file_identity(fd, "") };

    pthread_mutex_lock(&hook->lock);
    for (size_t i = 0; i < KNOWN_FILES; i++)
        if (hook->known[i].identity == file->identity)
            *file = hook->known[i];
    pthread_mutex_unlock(&hook->lock);
    if (file->end)
        return true;
    if (!read_file(&hook->payload, fd, file))
        return false;

    pthread_mutex_lock(&hook->lock);
    hook->known[hook->next_known++ % KNOWN_FILES] = *file;
    pthread_mutex_unlock(&hook->lock);
    return true;
}

/* The hook imports functions that CPython 3.9 added, so this also refuses older versions. */
static bool can_serve(const struct python_hook *hook, const struct python_file *file)
{
    for (size_t i = 0; i < PAYLOAD_MAX_SYMBOLS; i++)
        if (hook->payload.imports[i] && !file->imports[i])
            return false;
    return file->module_type && !file->unknown_layout;
}

static bool locate_program(pid_t pid, struct loaded *program)
{
    Elf64_auxv_t entries[64];
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/auxv", pid);

    AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = read(fd, entries, sizeof(entries));
    for (ssize_t i = 0; i < size / (ssize_t)sizeof(entries[0]); i++) {
        if (entries[i].a_type == AT_ENTRY) {
            program->base = entries[i].a_un.a_val - program->file.entry;
            return true;
        }
    }
    return false;
}

static bool locate_library(struct python_hook *hook, pid_t pid, struct loaded *library)
{
    AUTO(freep) char *line = NULL;
    size_t capacity = 0;
    char path[80];

    snprintf(path, sizeof(path), "/proc/%d/maps", pid);

    AUTO(fclosep) FILE *maps = fopen(path, "re");
    for (int i = 0; maps && i < MAX_MAPS_LINES && getline(&line, &capacity, maps) > 0; i++) {
        const char *name = strrchr(line, '/');
        char *rest;

        if (!name || strncmp(name + 1, LIBRARY_PREFIX, strlen(LIBRARY_PREFIX)) != 0)
            continue;

        /* A file's first mapping is its start. libpython3.so is only a stub, and is skipped. */
        uint64_t start = strtoull(line, &rest, 16);
        snprintf(path, sizeof(path), "/proc/%d/map_files/%lx-%llx", pid, start,
                 strtoull(rest + 1, NULL, 16));

        AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (fd >= 0 && describe(hook, fd, &library->file) && library->file.module_type) {
            library->base = start - library->file.start;
            return true;
        }
    }
    return false;
}

/* A program may have its own copy of a library's variable, and then that copy is the one in use. */
static uint64_t resolve(const struct loaded *program, uint64_t in_program,
                        const struct loaded *interpreter, uint64_t in_interpreter)
{
    return in_program ? program->base + in_program : interpreter->base + in_interpreter;
}

static uint64_t module_type(const struct loaded *program, const struct loaded *interpreter)
{
    return resolve(program, program->file.module_type, interpreter, interpreter->file.module_type);
}

static bool contains(const struct loaded *loaded, uint64_t address)
{
    return address > loaded->base + loaded->file.start && address < loaded->base + loaded->file.end;
}

/*
 * Whether a loader makes this call while it is still loading libraries. The loaders of glibc and
 * musl both end relocation with mprotect, so a check at any of these calls would be wasted.
 */
static bool loads_libraries(uint64_t number)
{
    static const uint64_t calls[] = { SYS_open,       SYS_openat, SYS_read,  SYS_pread64,
                                      SYS_fstat,      SYS_stat,   SYS_fcntl, SYS_access,
                                      SYS_newfstatat, SYS_mmap,   SYS_close, SYS_brk };

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (number == calls[i])
            return true;
    return false;
}

/* Runs the process until its loader has relocated the interpreter. */
static bool await_interpreter(struct python_hook *hook, struct tracee *tracee,
                              const struct loaded *program, struct loaded *interpreter)
{
    bool found = can_serve(hook, &program->file);

    *interpreter = *program;
    for (int steps = 0, looks = 0; steps < MAX_STEPS && looks < MAX_LOOKS; steps++) {
        if (steps > 0 && !tracee_step(tracee))
            return false;
        if (steps > 0 && loads_libraries(tracee->number))
            continue;
        looks++;
        found = found || locate_library(hook, tracee->pid, interpreter);
        /* By this call glibc has mapped every library, so this libpython has an unexpected name. */
        if (!found && tracee->number == SYS_set_robust_list)
            return false;
        if (!found)
            continue;

        /*
         * The hook is there already if the process executed the same program twice, and both
         * notices came late.
         */
        uint64_t init = tracee_word(tracee, module_type(program, interpreter) + TYPE_INIT_OFFSET);
        if (!can_serve(hook, &interpreter->file) ||
            tracee_word(tracee, init - sizeof(struct table_locator)) == TABLE_MAGIC)
            return false;
        if (contains(interpreter, init))
            return true;
    }
    return false;
}

static void install(const struct payload *payload, struct tracee *tracee,
                    const struct loaded *program, const struct loaded *interpreter)
{
    uint64_t addresses[PAYLOAD_MAX_SYMBOLS];
    uint64_t type = module_type(program, interpreter);
    struct table_locator locator;

    for (size_t i = 0; i < PAYLOAD_MAX_SYMBOLS; i++)
        addresses[i] =
            resolve(program, program->file.imports[i], interpreter, interpreter->file.imports[i]);

    uint64_t base = payload_inject(payload, tracee, addresses);
    uint64_t entry = base + payload->entry;
    const struct table table = {
        .original_init = tracee_word(tracee, type + TYPE_INIT_OFFSET),
        .late = tracee_word(tracee, type + TYPE_FLAGS_OFFSET) & TYPE_READY,
    };
    memcpy(&locator, payload->image + payload->entry - sizeof(locator), sizeof(locator));
    if (base && table.original_init &&
        tracee_write(tracee, entry + (uint64_t)locator.table_offset, &table, sizeof(table)))
        tracee_write(tracee, type + TYPE_INIT_OFFSET, &entry, sizeof(entry));
}

bool python_hook_inject(void *context, pid_t pid, int fd)
{
    AUTO(tracee_detach) struct tracee tracee = TRACEE_NONE;
    struct python_hook *hook = context;
    struct loaded program;
    struct loaded interpreter;

    if (!describe(hook, fd, &program.file) ||
        !(program.file.needs_library || can_serve(hook, &program.file)))
        return false;

    /* Before it was stopped, the process could have executed another program. */
    if (tracee_attach(&tracee, pid) && execs_program_identity(pid) == program.file.identity &&
        locate_program(pid, &program) && await_interpreter(hook, &tracee, &program, &interpreter))
        install(&hook->payload, &tracee, &program, &interpreter);
    return true;
}
