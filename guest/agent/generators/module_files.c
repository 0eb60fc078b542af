#include "guest/agent/generators/module_files.h"

#include "base/scope.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

enum { MAX_UNUSED_FILES = 1024, RELOCATION_BATCH = 256, MAX_RELOCATIONS = 1 << 20 };

#define SEARCH_MAX_BYTES (UINT64_C(1) << 30)

struct path {
    char text[80];
};

static struct path mapping_path(pid_t pid, struct range mapping)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid,
             mapping.start, mapping.end);
    return path;
}

int module_file_open(pid_t pid, struct range mapping)
{
    return open(mapping_path(pid, mapping).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static void extend(struct range *range, uint64_t start, uint64_t end)
{
    *range = range->end ? (struct range){ MIN(range->start, start), MAX(range->end, end) }
                        : (struct range){ start, end };
}

static void note_segments(struct module_file *file, const struct elf_file *elf)
{
    const Elf64_Phdr *relro = elf_file_segment(elf, PT_GNU_RELRO);
    size_t code_count = 0;

    for (const Elf64_Phdr *one = elf->segments; one < elf->segments + elf->segment_count; one++) {
        uint64_t start = one->p_vaddr;
        uint64_t end = start + one->p_memsz;

        if (one->p_type != PT_LOAD)
            continue;
        extend(&file->span, start, end);
        if ((one->p_flags & PF_X) && code_count < MODULE_FILE_MAX_CODE)
            file->code[code_count++] = *one;
        if (relro && relro->p_vaddr <= start)
            start = MAX(start, relro->p_vaddr + relro->p_memsz);
        if ((one->p_flags & PF_W) && start < end)
            extend(&file->data, start, end);
        if ((one->p_flags & PF_W) && MAX(start, one->p_vaddr + one->p_filesz) < end)
            extend(&file->bss, MAX(start, one->p_vaddr + one->p_filesz), end);
    }
}

/* A TLS relocation without a symbol refers to one of the file's own variables. */
static bool find_block_relocation(struct thread_block *block, const struct elf_file *elf,
                                  uint64_t table, uint64_t first, uint64_t count)
{
    Elf64_Rela batch[RELOCATION_BATCH];

    for (uint64_t at = first; at < MIN(count, first + MAX_RELOCATIONS); at += RELOCATION_BATCH) {
        size_t size = elf_file_read(elf, table + at * sizeof(batch[0]), batch,
                                    MIN(RELOCATION_BATCH, count - at) * sizeof(batch[0]));

        for (const Elf64_Rela *one = batch; one < batch + size / sizeof(batch[0]); one++) {
            if (one->r_info == R_X86_64_DTPMOD64)
                block->kind = BLOCK_BY_ID;
            else if (one->r_info == R_X86_64_TPOFF64)
                block->kind = BLOCK_BY_OFFSET;
            else if (one->r_info == R_X86_64_TLSDESC)
                block->kind = BLOCK_BY_DESCRIPTOR;
            else
                continue;
            block->slot = one->r_offset;
            block->addend = (uint64_t)one->r_addend;
            return true;
        }
    }
    return false;
}

static void note_thread_block(struct thread_block *block, const struct elf_file *elf)
{
    const Elf64_Phdr *segment = elf_file_segment(elf, PT_TLS);

    if (!segment)
        return;
    block->size = segment->p_memsz;
    if (find_block_relocation(block, elf, elf_file_dynamic(elf, DT_RELA),
                              elf_file_dynamic(elf, DT_RELACOUNT),
                              elf_file_dynamic(elf, DT_RELASZ) / sizeof(Elf64_Rela)) ||
        find_block_relocation(block, elf, elf_file_dynamic(elf, DT_JMPREL), 0,
                              elf_file_dynamic(elf, DT_PLTRELSZ) / sizeof(Elf64_Rela)))
        return;

    /* The linker has resolved every access, which it can do only in a program. */
    uint64_t alignment = MAX(segment->p_align, 1);
    block->kind = BLOCK_OF_PROGRAM;
    block->addend = block->size + (-(segment->p_vaddr + block->size) & (alignment - 1));
}

static bool search_constants(const struct markers *markers, struct module_file *file,
                             const struct elf_file *elf)
{
    Elf64_Shdr section;

    if (elf_file_section(elf, ".rodata", &section))
        return section.sh_size <= SEARCH_MAX_BYTES &&
               markers_search_file(markers, elf->fd, section.sh_offset, section.sh_size,
                                   file->matches);

    /* The file has no .rodata section, so all of its read-only segments are searched. */
    for (const Elf64_Phdr *one = elf->segments; one < elf->segments + elf->segment_count; one++)
        if (one->p_type == PT_LOAD && !(one->p_flags & PF_W) &&
            (one->p_filesz > SEARCH_MAX_BYTES ||
             !markers_search_file(markers, elf->fd, one->p_offset, one->p_filesz, file->matches)))
            return false;
    return true;
}

static void classify(const struct markers *markers, struct module_file *file, int fd)
{
    const struct recognizer *const *recognizers = markers->recognizers;
    struct elf_file elf;
    Elf64_Shdr section;
    Elf64_Sym symbol;

    if (!elf_file_load(&elf, fd)) {
        file->kind = memcmp(elf.header.e_ident, ELFMAG, SELFMAG) == 0 ? FILE_ELF_32 : FILE_OTHER;
        return;
    }
    if (!search_constants(markers, file, &elf))
        return;
    file->kind = FILE_ELF;
    for (size_t i = 0; recognizers[i]; i++) {
        if (recognizers[i]->symbol && elf_file_symbol(&elf, recognizers[i]->symbol, &symbol))
            file->matches[i] |= MATCHED_SYMBOL;
        if (!file->matches[i])
            continue;
        file->matched = true;
        file->notes[i] = calloc(MODULE_NOTE_WORDS, sizeof(uint64_t));
        if (!file->notes[i])
            abort();
    }
    note_segments(file, &elf);
    if (file->matched) {
        /* After patchelf has added a segment, only the table of sections shows the .bss. */
        if (elf_file_section(&elf, ".bss", &section))
            extend(&file->bss, section.sh_addr, section.sh_addr + section.sh_size);
        note_thread_block(&file->thread_block, &elf);
    }
}

static void forget(struct module_file *file)
{
    for (size_t i = 0; i < RECOGNIZERS_MAX; i++)
        free(file->notes[i]);
    *file = (struct module_file){ .kind = FILE_UNREADABLE, .next = file->next, .key = file->key };
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

/* Reading from FUSE would wait for ever on a server that is frozen. */
static bool is_on_fuse(pid_t pid, const struct statx *status)
{
    char text[64];
    AUTO(freep) char *line = NULL;
    size_t capacity = 0;

    if (access("/sys/fs/fuse", F_OK) < 0)
        return false;
    snprintf(text, sizeof(text), "/proc/%d/mountinfo", pid);

    AUTO(fclosep) FILE *mounts = fopen(text, "re");
    while (mounts && getline(&line, &capacity, mounts) > 0)
        if (strtoull(line, NULL, 10) == status->stx_mnt_id)
            return strstr(line, " - fuse");
    return false;
}

/* The agent's program contains every marker, and its helpers run inside the workload. */
static bool is_agent(const struct statx *status)
{
    struct statx own;

    return statx(AT_FDCWD, "/proc/self/exe", 0, STATX_INO, &own) == 0 &&
           own.stx_ino == status->stx_ino && own.stx_dev_major == status->stx_dev_major &&
           own.stx_dev_minor == status->stx_dev_minor;
}

static void refresh(const struct markers *markers, struct module_file *file, pid_t pid,
                    struct range mapping)
{
    struct statx status;

    if (statx(AT_FDCWD, mapping_path(pid, mapping).text, AT_STATX_DONT_SYNC,
              STATX_BASIC_STATS | STATX_MNT_ID, &status) < 0) {
        forget(file);
        return;
    }

    uint64_t version =
        mix(mix(status.stx_size, (uint64_t)status.stx_ctime.tv_sec), status.stx_ctime.tv_nsec);
    if (file->kind != FILE_UNREADABLE && file->version == version)
        return;
    forget(file);
    file->version = version;
    if (!S_ISREG(status.stx_mode) || is_agent(&status)) {
        file->kind = FILE_OTHER;
    } else if (!is_on_fuse(pid, &status)) {
        AUTO(closep) int fd = module_file_open(pid, mapping);
        if (fd >= 0)
            classify(markers, file, fd);
    }
}

void module_files_init(struct module_files *files, const struct recognizer *const *recognizers)
{
    memset(files, 0, sizeof(*files));
    markers_init(&files->markers, recognizers);
}

struct module_file *module_files_get(struct module_files *files, pid_t pid,
                                     const struct mapping *mapping)
{
    /* The key includes the path, because two layers of an overlay may use the same inode number. */
    uint64_t key = mix(mix(0, mapping->device), mapping->inode);

    for (const char *at = mapping->path; *at; at++)
        key = mix(key, (uint8_t)*at);

    struct module_file **place = &files->buckets[key % MODULE_FILE_BUCKETS];
    while (*place && (*place)->key != key)
        place = &(*place)->next;
    if (!*place) {
        *place = malloc(sizeof(**place));
        if (!*place)
            abort();
        **place = (struct module_file){ .kind = FILE_UNREADABLE, .key = key };
        files->count++;
    }
    if ((*place)->checked_in != files->round || (*place)->kind == FILE_UNREADABLE)
        refresh(&files->markers, *place, pid, (struct range){ mapping->start, mapping->end });
    module_files_keep(files, *place);
    return *place;
}

void module_files_keep(const struct module_files *files, struct module_file *file)
{
    file->checked_in = files->round;
}

void module_files_begin_round(struct module_files *files)
{
    files->round++;
}

void module_files_end_round(struct module_files *files)
{
    for (size_t i = 0; i < MODULE_FILE_BUCKETS; i++) {
        for (struct module_file **place = &files->buckets[i];
             *place && files->count > MAX_UNUSED_FILES;) {
            struct module_file *file = *place;

            if (file->checked_in == files->round) {
                place = &file->next;
                continue;
            }
            *place = file->next;
            forget(file);
            free(file);
            files->count--;
        }
    }
}

bool module_file_base(const struct module_file *file, const struct mapping *mapping, uint64_t *base)
{
    for (const Elf64_Phdr *one = file->code; one < file->code + MODULE_FILE_MAX_CODE; one++) {
        if (one->p_filesz > 0 && mapping->offset >= one->p_offset / PAGE_BYTES * PAGE_BYTES &&
            mapping->offset < one->p_offset + one->p_filesz) {
            *base = mapping->start - mapping->offset - (one->p_vaddr - one->p_offset);
            return true;
        }
    }
    return false;
}
