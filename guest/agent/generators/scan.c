#include "guest/agent/generators/scan.h"

#include "base/io.h"
#include "base/scope.h"
#include "guest/agent/generators/scan_state.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

enum {
    READ_BYTES = 16 * 1024,
    FILE_MAX_BYTES = 64 * 1024 * 1024,
    WORD = sizeof(uint64_t),
    CHUNK_BYTES = 4 * PAGE_BYTES,
    PAGEMAP_BATCH = 256,
    FIRST_VISITED_SLOTS = 64,
    MAX_READS = 1 << 20,
    MAX_PATCH_BYTES = 16 * 1024 * 1024,
};

#define RANGE_MAX_BYTES (UINT64_C(16) << 30)
#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)

static int open_proc_file(const struct scan *scan, const char *file)
{
    char path[96];

    snprintf(path, sizeof(path), "/proc/%d/%s", scan->process->thread, file);
    return open(path, O_RDONLY | O_CLOEXEC);
}

const char *scan_proc_file(struct scan *scan, const char *file, size_t *size)
{
    AUTO(closep) int fd = open_proc_file(scan, file);
    struct writer *text = &scan->text;
    ssize_t count = 1;

    for (text->size = 0; count > 0 && text->size < FILE_MAX_BYTES;) {
        count = read(fd, writer_extend(text, READ_BYTES), READ_BYTES);
        text->size -= READ_BYTES - (size_t)MAX(count, 0);
    }
    *size = text->size;
    put_u8(text, 0);
    return (const char *)text->data;
}

pid_t scan_own_pid(struct scan *scan)
{
    size_t size;

    if (scan->own_pid)
        return scan->own_pid;

    /* The NStgid line has one number for each pid namespace, and the innermost comes last. */
    const char *line = strstr(scan_proc_file(scan, "status", &size), "\nNStgid:");
    const char *last = line ? memrchr(line, '\t', strcspn(line + 1, "\n") + 1) : NULL;
    return scan->own_pid = last ? (pid_t)strtol(last, NULL, 10) : scan->process->pid;
}

uint64_t scan_symbol(struct scan *scan, const struct module *module, const char *name)
{
    AUTO(closep) int fd = module_file_open(scan->process->thread, module->loaded->mapping);
    struct elf_file elf;
    Elf64_Sym symbol;

    return elf_file_load(&elf, fd) && elf_file_symbol(&elf, name, &symbol)
               ? module->base + symbol.st_value
               : 0;
}

uint64_t scan_operand(struct scan *scan, const struct module *module, const char *function,
                      const char opcode[2], size_t immediate_bytes)
{
    enum { CODE_BYTES = 256, OPCODE_BYTES = 2 };
    uint64_t start = scan_symbol(scan, module, function);
    uint8_t code[CODE_BYTES];
    int32_t offset;

    if (!start || !scan_read(scan, start, code, sizeof(code)))
        return 0;

    const uint8_t *at = memmem(code, sizeof(code) - sizeof(offset), opcode, OPCODE_BYTES);
    if (!at)
        return 0;
    memcpy(&offset, at + OPCODE_BYTES, sizeof(offset));

    uint64_t next = start + (size_t)(at - code) + OPCODE_BYTES + sizeof(offset) + immediate_bytes;
    uint64_t address = next + (uint64_t)(int64_t)offset;
    return range_contains(module->data, address) ? address : 0;
}

struct range scan_section(struct scan *scan, const struct module *module, const char *name)
{
    AUTO(closep) int fd = module_file_open(scan->process->thread, module->loaded->mapping);
    struct elf_file elf;
    Elf64_Shdr section;

    if (!elf_file_load(&elf, fd) || !elf_file_section(&elf, name, &section))
        return (struct range){ 0 };
    return (struct range){ module->base + section.sh_addr,
                           module->base + section.sh_addr + section.sh_size };
}

bool scan_is_exhausted(const struct scan *scan)
{
    return scan->read_count >= MAX_READS || scan->process->patches.records.size >= MAX_PATCH_BYTES;
}

/* Returns how many bytes could be read, or -1. */
static ssize_t read_some(struct scan *scan, uint64_t address, void *data, size_t size)
{
    const struct iovec ours = { .iov_base = data, .iov_len = size };
    const struct iovec theirs = { .iov_base = (void *)address, .iov_len = size };

    if (scan_is_exhausted(scan))
        return -1;
    scan->read_count++;
    return process_vm_readv(scan->process->thread, &ours, 1, &theirs, 1, 0);
}

bool scan_read(struct scan *scan, uint64_t address, void *data, size_t size)
{
    return read_some(scan, address, data, size) == (ssize_t)size;
}

uint64_t scan_word(struct scan *scan, uint64_t address)
{
    uint64_t word;

    return scan_read(scan, address, &word, sizeof(word)) ? word : 0;
}

static const struct region *find_region(const struct scan *scan, uint64_t address)
{
    const struct region *regions = ITEMS(struct region, scan->process->layout.regions);
    size_t high = ITEM_COUNT(struct region, scan->process->layout.regions);

    for (size_t low = 0; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (address < regions[middle].range.start)
            high = middle;
        else if (address >= regions[middle].range.end)
            low = middle + 1;
        else
            return &regions[middle];
    }
    return NULL;
}

bool scan_is_data(const struct scan *scan, uint64_t address)
{
    enum { LOWEST_BITS = 16, ADDRESS_BITS = 47 };

    /* Most words are small numbers or text, and need no search. */
    if (address >> LOWEST_BITS == 0 || address >> ADDRESS_BITS != 0)
        return false;

    const struct region *region = find_region(scan, address);
    return region && region->is_data;
}

struct range scan_mapping(const struct scan *scan, uint64_t address)
{
    const struct region *region = find_region(scan, address);

    return region ? region->range : (struct range){ 0 };
}

/* Skips the pages that were never touched, since reading such a page would bring it into memory. */
static void visit_touched(struct scan *scan, struct range range, range_visitor *visit,
                          void *context)
{
    uint64_t first = range.start / PAGE_BYTES;
    size_t count = howmany(range.end, PAGE_BYTES) - first;
    uint64_t pages[PAGEMAP_BATCH];

    if (scan->pagemap < 0)
        scan->pagemap = open_proc_file(scan, "pagemap");
    if (pread(scan->pagemap, pages, count * WORD, (off_t)(first * WORD)) != (ssize_t)count * WORD)
        memset(pages, UINT8_MAX, sizeof(pages));
    for (size_t start = 0, end; start < count; start = end + 1) {
        for (end = start; end < count && (pages[end] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED));)
            end++;
        visit(scan,
              (struct range){ MAX(range.start, (first + start) * PAGE_BYTES),
                              MIN(range.end, (first + end) * PAGE_BYTES) },
              context);
    }
}

void scan_touched(struct scan *scan, struct range range, range_visitor *visit, void *context)
{
    if (range.end <= range.start || range.end - range.start > RANGE_MAX_BYTES)
        return;
    if (range.end - range.start <= CHUNK_BYTES) {
        visit(scan, range, context);
        return;
    }
    for (uint64_t at = range.start, end; at < range.end; at = end) {
        end = MIN(range.end, (at / PAGE_BYTES + PAGEMAP_BATCH) * PAGE_BYTES);
        if (end <= at)
            break;
        visit_touched(scan, (struct range){ at, end }, visit, context);
    }
}

struct pointer_search {
    pointer_visitor *visit;
    void *context;
};

static void visit_pointers(struct scan *scan, struct range range, void *context)
{
    const struct pointer_search *search = context;
    uint64_t words[CHUNK_BYTES / WORD];

    for (uint64_t at = range.start; at < range.end; at += CHUNK_BYTES) {
        ssize_t size = read_some(scan, at, words, MIN(CHUNK_BYTES, range.end - at));

        for (ssize_t i = 0; i < size / WORD; i++)
            if (words[i] && words[i] % WORD == 0 && scan_is_data(scan, words[i]))
                search->visit(scan, at + (uint64_t)i * WORD, words[i], search->context);
    }
}

void scan_pointers(struct scan *scan, struct range range, pointer_visitor *visit, void *context)
{
    struct pointer_search search = { visit, context };

    range.start = roundup(range.start, WORD);
    scan_touched(scan, range, visit_pointers, &search);
}

void scan_report(struct scan *scan, const struct finding *finding)
{
    process_report(scan->process, finding);
}

/* Returns whether the address was new. The set needs a free slot, and 2^N slots in all. */
static bool insert(struct writer *set, uint64_t address)
{
    uint64_t *slots = ITEMS(uint64_t, *set);

    for (uint64_t i = (address * UINT64_C(0x9e3779b97f4a7c15)) >> 32;; i++) {
        uint64_t *slot = &slots[i & (ITEM_COUNT(uint64_t, *set) - 1)];

        if (*slot == address)
            return false;
        if (*slot == 0) {
            *slot = address;
            return true;
        }
    }
}

bool scan_first_visit(struct scan *scan, uint64_t address)
{
    size_t slots = ITEM_COUNT(uint64_t, scan->visited);

    if (2 * scan->visited_count >= slots) {
        AUTO(writer_clear) struct writer old = scan->visited;
        size_t size = MAX(2 * slots, FIRST_VISITED_SLOTS) * WORD;

        scan->visited = (struct writer){ 0 };
        memset(writer_extend(&scan->visited, size), 0, size);
        for (size_t i = 0; i < slots; i++)
            insert(&scan->visited, ITEMS(uint64_t, old)[i]);
    }

    bool is_new = insert(&scan->visited, address);
    scan->visited_count += is_new;
    return is_new;
}

void scan_write(struct scan *scan, uint64_t address, const void *data, size_t size)
{
    patches_add(&scan->process->patches, address, data, size, NULL);
}

void scan_write_random(struct scan *scan, uint64_t address, size_t size)
{
    patches_add(&scan->process->patches, address, NULL, size, io_random);
}

void scan_write_with(struct scan *scan, uint64_t address, const void *data, size_t size,
                     void (*renew)(void *data, size_t size))
{
    patches_add(&scan->process->patches, address, data, size, renew);
}

void scan_write_pair(struct scan *scan, uint64_t first, uint64_t second, size_t size,
                     void (*renew)(void *data, size_t size))
{
    patches_add_pair(&scan->process->patches, first, second, size, renew);
}

void scan_retry(struct scan *scan, const struct finding *otherwise)
{
    scan->process->needs_retry = true;
    scan_report(scan, otherwise);
}
