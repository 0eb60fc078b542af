/* Reads an x86-64 ELF file of the workload. The file's contents are not trusted. */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>

enum { ELF_MAX_SEGMENTS = 32, ELF_MAX_DYNAMIC = 256 };

struct elf_file {
    int fd; /* borrowed */
    Elf64_Ehdr header;
    Elf64_Phdr segments[ELF_MAX_SEGMENTS];
    size_t segment_count;
    Elf64_Dyn dynamic[ELF_MAX_DYNAMIC];
    size_t dynamic_count;
};

/* Reads the headers. Returns false for any other kind of file, with its first bytes in `header`. */
bool elf_file_load(struct elf_file *elf, int fd);

/* Returns the first segment of this type, or NULL. */
const Elf64_Phdr *elf_file_segment(const struct elf_file *elf, uint32_t type);

/* Returns the value of the first dynamic entry with this tag, or 0. */
uint64_t elf_file_dynamic(const struct elf_file *elf, int64_t tag);

/* Reads from a virtual address, up to the end of its segment. Returns how many bytes it read. */
size_t elf_file_read(const struct elf_file *elf, uint64_t address, void *data, size_t size);

/* Finds a symbol that the file exports. */
bool elf_file_symbol(const struct elf_file *elf, const char *name, Elf64_Sym *out);

bool elf_file_section(const struct elf_file *elf, const char *name, Elf64_Shdr *out);
