#include "image/unpacker/kernel_file.h"

#include "base/text.h"
#include "image/unpacker/decompress.h"
#include "image/unpacker/wire.h"

#include <elf.h>

#define GZIP_MAGIC "\x1f\x8b\x08"

enum {
    /* The x86 boot protocol, Documentation/arch/x86/boot.rst. */
    BZIMAGE_SETUP_SECTORS = 0x1f1,
    BZIMAGE_MAGIC = 0x202,
    BZIMAGE_PAYLOAD_OFFSET = 0x248,
    BZIMAGE_PAYLOAD_LENGTH = 0x24c,
    SECTOR_BYTES = 512,

    XEN_ELFNOTE_PHYS32_ENTRY = 18,
};

/* The checked accessor for a file's bytes. Returns NULL unless the whole range is in the file. */
static const uint8_t *range(GBytes *file, uint64_t offset, uint64_t size)
{
    gsize total;
    const uint8_t *data = g_bytes_get_data(file, &total);

    return data && offset <= total && size <= total - offset ? data + offset : NULL;
}

static bool load(GBytes *file, uint64_t offset, void *out, size_t size)
{
    const uint8_t *data = range(file, offset, size);

    if (data)
        memcpy(out, data, size);
    return data;
}

static bool has_magic(GBytes *file, uint64_t offset, const char *magic)
{
    const uint8_t *data = range(file, offset, strlen(magic));

    return data && memcmp(data, magic, strlen(magic)) == 0;
}

static int load_elf_header(GBytes *elf, Elf64_Ehdr *header, struct error *err)
{
    if (!has_magic(elf, 0, ELFMAG) || !load(elf, 0, header, sizeof(*header)))
        return error_set(err, ERROR_INVALID, "it is not a .deb, a bzImage or an ELF vmlinux");
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64)
        return error_set(err, ERROR_INVALID, "it is not built for x86-64");
    if (!range(elf, header->e_phoff, (uint64_t)header->e_phnum * sizeof(Elf64_Phdr)) ||
        !range(elf, header->e_shoff, (uint64_t)header->e_shnum * sizeof(Elf64_Shdr)))
        return error_set(err, ERROR_INVALID, "it is truncated: its headers lie past its %zu bytes",
                         g_bytes_get_size(elf));
    return 0;
}

static Elf64_Phdr segment_at(GBytes *elf, const Elf64_Ehdr *header, unsigned index)
{
    Elf64_Phdr segment = { 0 };

    load(elf, header->e_phoff + index * sizeof(segment), &segment, sizeof(segment));
    return segment;
}

static Elf64_Shdr section_at(GBytes *elf, const Elf64_Ehdr *header, unsigned index)
{
    Elf64_Shdr section = { 0 };

    load(elf, header->e_shoff + index * sizeof(section), &section, sizeof(section));
    return section;
}

static GBytes *bzimage_payload(GBytes *file, struct error *err)
{
    uint8_t sectors = 0;
    uint32_t offset = 0;
    uint32_t length = 0;

    load(file, BZIMAGE_SETUP_SECTORS, &sectors, sizeof(sectors));
    load(file, BZIMAGE_PAYLOAD_OFFSET, &offset, sizeof(offset));
    load(file, BZIMAGE_PAYLOAD_LENGTH, &length, sizeof(length));

    uint64_t start = (uint64_t)((sectors ? sectors : 4) + 1) * SECTOR_BYTES + offset;
    const uint8_t *payload = range(file, start, length);
    if (!payload || length < 8) {
        error_set(err, ERROR_INVALID, "it is truncated: it has %zu bytes and its header needs %lu",
                  g_bytes_get_size(file), start + length);
        return NULL;
    }
    /* Four bytes with the unpacked size follow the stream. Only gzip counts them as its own. */
    return decompress_bytes(payload, length - (has_magic(file, start, GZIP_MAGIC) ? 0 : 4),
                            KERNEL_MAX_BYTES, err);
}

GBytes *kernel_file_to_elf(GBytes *file, struct error *err)
{
    g_autoptr(GBytes) elf = NULL;
    Elf64_Ehdr header;

    if (has_magic(file, 0, ELFMAG) || g_bytes_get_size(file) == 0)
        elf = g_bytes_ref(file);
    else if (has_magic(file, BZIMAGE_MAGIC, "HdrS"))
        elf = bzimage_payload(file, err);
    else
        elf = decompress_bytes(g_bytes_get_data(file, NULL), g_bytes_get_size(file),
                               KERNEL_MAX_BYTES, err);
    if (!elf || load_elf_header(elf, &header, err) < 0)
        return NULL;

    for (unsigned i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment = segment_at(elf, &header, i);
        if (!range(elf, segment.p_offset, segment.p_filesz)) {
            error_set(err, ERROR_INVALID, "it is truncated: segment %u lies past its %zu bytes", i,
                      g_bytes_get_size(elf));
            return NULL;
        }
    }
    return TAKE(elf);
}

static uint64_t note_aligned(uint32_t size)
{
    return ((uint64_t)size + 3) & ~UINT64_C(3);
}

bool kernel_file_has_pvh_entry(GBytes *elf)
{
    Elf64_Ehdr header;
    struct error ignored;

    if (load_elf_header(elf, &header, &ignored) < 0)
        return false;
    for (unsigned i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment = segment_at(elf, &header, i);
        Elf64_Nhdr note;

        if (segment.p_type != PT_NOTE || !range(elf, segment.p_offset, segment.p_filesz))
            continue;
        for (uint64_t at = segment.p_offset;
             at < segment.p_offset + segment.p_filesz && load(elf, at, &note, sizeof(note));
             at += sizeof(note) + note_aligned(note.n_namesz) + note_aligned(note.n_descsz))
            if (note.n_type == XEN_ELFNOTE_PHYS32_ENTRY && has_magic(elf, at + sizeof(note), "Xen"))
                return true;
    }
    return false;
}

/* Returns the offset just after the first `marker` at or after `from`, or 0 if there is none. */
static size_t find_after(GBytes *file, size_t from, const char *marker)
{
    gsize size;
    const char *data = g_bytes_get_data(file, &size);
    const char *found =
        from < size ? memmem(data + from, size - from, marker, strlen(marker)) : NULL;

    return found ? (size_t)(found - data) + strlen(marker) : 0;
}

char *kernel_file_release(GBytes *elf)
{
    char text[TEXT_NAME_MAX + 2];

    for (size_t at = 0; (at = find_after(elf, at, "Linux version ")) > 0;) {
        if (!load(elf, at, text, sizeof(text)) || !g_ascii_isdigit(text[0]))
            continue;
        text[TEXT_NAME_MAX] = '\0';
        text[strcspn(text, " ")] = '\0';
        return g_strdup(text);
    }
    return NULL;
}

GBytes *kernel_file_config(GBytes *elf)
{
    size_t start = find_after(elf, 0, "IKCFG_ST" GZIP_MAGIC);
    size_t end = start ? find_after(elf, start, "IKCFG_ED") : 0;
    struct error ignored;

    if (!end)
        return NULL;
    start -= strlen(GZIP_MAGIC);
    end -= strlen("IKCFG_ED");
    g_autoptr(GBytes) config = decompress_bytes(range(elf, start, end - start), end - start,
                                                KERNEL_CONFIG_MAX_BYTES, &ignored);
    /* decompress_bytes returns data that is not really gzip unchanged. */
    return config && !has_magic(config, 0, GZIP_MAGIC) ? TAKE(config) : NULL;
}

char *kernel_module_depends(GBytes *module, struct error *err)
{
    static const char key[] = "depends=";
    Elf64_Ehdr header;

    if (load_elf_header(module, &header, err) < 0)
        return NULL;

    Elf64_Shdr names = section_at(module, &header, header.e_shstrndx);
    for (unsigned i = 0; i < header.e_shnum; i++) {
        Elf64_Shdr section = section_at(module, &header, i);
        const char *info = (const char *)range(module, section.sh_offset, section.sh_size);

        if (!info || !has_magic(module, names.sh_offset + section.sh_name, ".modinfo"))
            continue;
        /* The section consists of KEY=VALUE strings, each ended by a NUL. */
        for (size_t at = 0, length; at < section.sh_size; at += length + 1) {
            length = strnlen(info + at, section.sh_size - at);
            g_autofree char *entry = g_strndup(info + at, length);
            if (g_str_has_prefix(entry, key))
                return g_strdup(g_strdelimit(entry + strlen(key), "-", '_'));
        }
    }
    return g_strdup("");
}
