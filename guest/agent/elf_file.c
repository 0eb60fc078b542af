#include "guest/agent/elf_file.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_SECTIONS = 128, SECTION_NAMES_BYTES = 4096, NAME_MAX_BYTES = 256, MAX_CHAIN = 1024 };

static size_t read_at(int fd, uint64_t offset, void *data, size_t size)
{
    ssize_t count = pread(fd, data, size, (off_t)offset);

    return count < 0 ? 0 : (size_t)count;
}

bool elf_file_load(struct elf_file *elf, int fd)
{
    const Elf64_Ehdr *header = &elf->header;

    elf->fd = fd;
    elf->header = (Elf64_Ehdr){ 0 };
    elf->segment_count = elf->dynamic_count = 0;
    if (read_at(fd, 0, &elf->header, sizeof(*header)) != sizeof(*header) ||
        memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 || header->e_ident[EI_CLASS] != ELFCLASS64)
        return false;

    size_t size = MIN(header->e_phnum, ELF_MAX_SEGMENTS) * sizeof(Elf64_Phdr);
    elf->segment_count = read_at(fd, header->e_phoff, elf->segments, size) / sizeof(Elf64_Phdr);

    const Elf64_Phdr *dynamic = elf_file_segment(elf, PT_DYNAMIC);
    if (dynamic) {
        size = read_at(fd, dynamic->p_offset, elf->dynamic,
                       MIN(dynamic->p_filesz, sizeof(elf->dynamic)));
        while (elf->dynamic_count < size / sizeof(Elf64_Dyn) &&
               elf->dynamic[elf->dynamic_count].d_tag != DT_NULL)
            elf->dynamic_count++;
    }
    return true;
}

const Elf64_Phdr *elf_file_segment(const struct elf_file *elf, uint32_t type)
{
    for (size_t i = 0; i < elf->segment_count; i++)
        if (elf->segments[i].p_type == type)
            return &elf->segments[i];
    return NULL;
}

uint64_t elf_file_dynamic(const struct elf_file *elf, int64_t tag)
{
    for (size_t i = 0; i < elf->dynamic_count; i++)
        if (elf->dynamic[i].d_tag == tag)
            return elf->dynamic[i].d_un.d_val;
    return 0;
}

size_t elf_file_read(const struct elf_file *elf, uint64_t address, void *data, size_t size)
{
    for (size_t i = 0; i < elf->segment_count; i++) {
        const Elf64_Phdr *segment = &elf->segments[i];
        uint64_t inside = address - segment->p_vaddr;

        if (segment->p_type == PT_LOAD && address >= segment->p_vaddr && inside < segment->p_filesz)
            return read_at(elf->fd, segment->p_offset + inside, data,
                           MIN(size, segment->p_filesz - inside));
    }
    return 0;
}

static uint32_t word_at(const struct elf_file *elf, uint64_t table, uint64_t index)
{
    uint32_t word = 0;

    elf_file_read(elf, table + index * sizeof(word), &word, sizeof(word));
    return word;
}

static bool symbol_matches(const struct elf_file *elf, uint32_t index, const char *name,
                           Elf64_Sym *out)
{
    uint64_t address = elf_file_dynamic(elf, DT_SYMTAB) + index * sizeof(*out);
    char text[NAME_MAX_BYTES];
    size_t size = strlen(name) + 1;

    return size <= sizeof(text) && elf_file_read(elf, address, out, sizeof(*out)) == sizeof(*out) &&
           out->st_shndx != SHN_UNDEF &&
           elf_file_read(elf, elf_file_dynamic(elf, DT_STRTAB) + out->st_name, text, size) ==
               size &&
           memcmp(text, name, size) == 0;
}

static bool find_by_gnu_hash(const struct elf_file *elf, uint64_t table, const char *name,
                             Elf64_Sym *out)
{
    struct {
        uint32_t buckets, first_symbol, bloom_words, bloom_shift;
    } head = { 0 };
    uint32_t hash = 5381;

    for (const char *at = name; *at; at++)
        hash = hash * 33 + (unsigned char)*at;
    elf_file_read(elf, table, &head, sizeof(head));
    if (head.buckets == 0)
        return false;

    uint64_t buckets = table + sizeof(head) + head.bloom_words * sizeof(uint64_t);
    uint32_t index = word_at(elf, buckets, hash % head.buckets);
    for (int i = 0; index > 0 && index >= head.first_symbol && i < MAX_CHAIN; i++, index++) {
        uint32_t other = word_at(elf, buckets, (uint64_t)head.buckets + index - head.first_symbol);

        if ((other | 1) == (hash | 1) && symbol_matches(elf, index, name, out))
            return true;
        if (other & 1)
            break;
    }
    return false;
}

static bool find_by_sysv_hash(const struct elf_file *elf, uint64_t table, const char *name,
                              Elf64_Sym *out)
{
    enum { HEAD_WORDS = 2 };
    uint64_t buckets = word_at(elf, table, 0);
    uint32_t hash = 0;

    for (const char *at = name; *at; at++) {
        hash = (hash << 4) + (unsigned char)*at;
        hash = (hash ^ (hash & 0xf0000000) >> 24) & 0x0fffffff;
    }

    uint32_t index = buckets ? word_at(elf, table, HEAD_WORDS + hash % buckets) : 0;
    for (int i = 0; index > 0 && i < MAX_CHAIN; i++) {
        if (symbol_matches(elf, index, name, out))
            return true;
        index = word_at(elf, table, HEAD_WORDS + buckets + index);
    }
    return false;
}

bool elf_file_symbol(const struct elf_file *elf, const char *name, Elf64_Sym *out)
{
    uint64_t gnu = elf_file_dynamic(elf, DT_GNU_HASH);
    uint64_t sysv = elf_file_dynamic(elf, DT_HASH);

    return gnu ? find_by_gnu_hash(elf, gnu, name, out)
               : sysv && find_by_sysv_hash(elf, sysv, name, out);
}

bool elf_file_section(const struct elf_file *elf, const char *name, Elf64_Shdr *out)
{
    Elf64_Shdr sections[MAX_SECTIONS];
    char names[SECTION_NAMES_BYTES];
    size_t count = read_at(elf->fd, elf->header.e_shoff, sections,
                           MIN(elf->header.e_shnum, MAX_SECTIONS) * sizeof(Elf64_Shdr)) /
                   sizeof(Elf64_Shdr);

    if (elf->header.e_shstrndx >= count)
        return false;

    const Elf64_Shdr *table = &sections[elf->header.e_shstrndx];
    size_t size = read_at(elf->fd, table->sh_offset, names, MIN(table->sh_size, sizeof(names) - 1));
    names[size] = '\0';
    for (size_t i = 0; i < count; i++) {
        if (sections[i].sh_name < size && strcmp(names + sections[i].sh_name, name) == 0) {
            *out = sections[i];
            return true;
        }
    }
    return false;
}
