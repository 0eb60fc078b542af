#include "agent/program.h"

#include "base/io.h"
#include "base/scope.h"
#include "proto/protocol.h"

#include <elf.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

enum {
    MAX_SECTIONS = 128,
    NAMES_MAX_BYTES = 4096,
    BLOCK_BYTES = 64 * 1024,
    SEARCH_MAX_BYTES = 16 * 1024 * 1024,
};

struct elf {
    int fd;
    size_t count;
    Elf64_Shdr sections[MAX_SECTIONS];
    char names[NAMES_MAX_BYTES];
};

static bool elf_read(struct elf *elf)
{
    Elf64_Ehdr header;

    if (pread(elf->fd, &header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return false;

    ssize_t size =
        pread(elf->fd, elf->sections, MIN(header.e_shnum, MAX_SECTIONS) * sizeof(Elf64_Shdr),
              (off_t)header.e_shoff);
    elf->count = size < 0 ? 0 : (size_t)size / sizeof(Elf64_Shdr);
    if (header.e_shstrndx >= elf->count)
        return false;

    const Elf64_Shdr *names = &elf->sections[header.e_shstrndx];
    return pread(elf->fd, elf->names, MIN(names->sh_size, NAMES_MAX_BYTES - 1),
                 (off_t)names->sh_offset) > 0;
}

static const Elf64_Shdr *section(const struct elf *elf, const char *name)
{
    for (const Elf64_Shdr *one = elf->sections; one < elf->sections + elf->count; one++)
        if (one->sh_name < NAMES_MAX_BYTES && strcmp(elf->names + one->sh_name, name) == 0)
            return one;
    return NULL;
}

static bool holds(const struct elf *elf, const char *name, const char *bytes, size_t size)
{
    const Elf64_Shdr *found = section(elf, name);
    uint64_t total = found ? MIN(found->sh_size, SEARCH_MAX_BYTES) : 0;
    char block[BLOCK_BYTES];

    for (uint64_t done = 0; done < total; done += BLOCK_BYTES - size) {
        ssize_t count =
            pread(elf->fd, block, MIN(BLOCK_BYTES, total - done), (off_t)(found->sh_offset + done));
        if (count <= 0)
            break;
        if (memmem(block, (size_t)count, bytes, size))
            return true;
    }
    return false;
}

#define HOLDS(elf, name, literal) holds(elf, name, literal, sizeof(literal) - 1)

uint32_t program_facts(int fd)
{
    struct elf elf = { .fd = fd };

    if (!elf_read(&elf))
        return 0;
    if (section(&elf, ".go.buildinfo") || section(&elf, ".note.go.buildid"))
        return FACT_GO;
    /* Distributions strip the comment. The other two sections spare C programs the long search. */
    if (HOLDS(&elf, ".comment", "rustc version") ||
        (section(&elf, ".gcc_except_table") && section(&elf, ".tbss") &&
         HOLDS(&elf, ".rodata", "RUST_BACKTRACE")))
        return FACT_RUST;
    if (HOLDS(&elf, ".dynstr", "\0srand\0") || HOLDS(&elf, ".dynstr", "\0rand\0") ||
        HOLDS(&elf, ".dynstr", "\0srandom\0") || HOLDS(&elf, ".dynstr", "rand48\0"))
        return FACT_LIBC_RAND;
    return 0;
}
