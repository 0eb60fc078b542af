#include "guest/agent/injection/payload.h"

#include "base/scope.h"
#include "guest/agent/elf_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/user.h>

static bool load_segments(struct payload *payload, const struct elf_file *elf)
{
    for (const Elf64_Phdr *one = elf->segments; one < elf->segments + elf->segment_count; one++) {
        if (one->p_type != PT_LOAD)
            continue;
        payload->size = one->p_vaddr + one->p_memsz;
        if (payload->size > PAYLOAD_MAX_BYTES ||
            elf_file_read(elf, one->p_vaddr, payload->image + one->p_vaddr, one->p_filesz) !=
                one->p_filesz)
            return false;
        if (one->p_flags & PF_W)
            payload->code_size = one->p_vaddr & PAGE_MASK;
    }
    /* The data gets two pages, since a single page would make each process scan read smaps. */
    payload->size = MAX(payload->size, payload->code_size + 2 * PAGE_SIZE);
    return payload->code_size > 0 && payload->size <= PAYLOAD_MAX_BYTES;
}

static bool load_relocations(struct payload *payload, const struct elf_file *elf)
{
    const uint8_t *symbols = payload->image + elf_file_dynamic(elf, DT_SYMTAB);
    const uint8_t *names = payload->image + elf_file_dynamic(elf, DT_STRTAB);
    size_t size = elf_file_dynamic(elf, DT_RELASZ);

    /* The payload is built without a PLT, so it has one table of relocations. */
    if (size > sizeof(payload->relocations) || elf_file_dynamic(elf, DT_JMPREL))
        return false;
    memcpy(payload->relocations, payload->image + elf_file_dynamic(elf, DT_RELA), size);
    payload->relocation_count = size / sizeof(Elf64_Rela);
    for (size_t i = 0; i < payload->relocation_count; i++) {
        uint64_t type = ELF64_R_TYPE(payload->relocations[i].r_info);
        uint64_t number = ELF64_R_SYM(payload->relocations[i].r_info);
        Elf64_Sym symbol;

        if (type == R_X86_64_RELATIVE)
            continue;
        if ((type != R_X86_64_GLOB_DAT && type != R_X86_64_64) || number >= PAYLOAD_MAX_SYMBOLS)
            return false;
        memcpy(&symbol, symbols + number * sizeof(symbol), sizeof(symbol));
        payload->imports[number] = (const char *)names + symbol.st_name;
    }
    return payload->relocation_count > 0;
}

int payload_load(struct payload *payload, const char *path, struct error *err)
{
    AUTO(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct elf_file elf;

    if (fd < 0)
        return error_sys(err, errno, "open %s", path);
    memset(payload, 0, sizeof(*payload));
    if (!elf_file_load(&elf, fd) || !load_segments(payload, &elf) ||
        !load_relocations(payload, &elf))
        return error_set(err, ERROR_UNSUPPORTED, "%s was linked in another way", path);
    payload->entry = elf.header.e_entry;
    return 0;
}

uint64_t payload_inject(const struct payload *payload, struct tracee *tracee,
                        const uint64_t addresses[PAYLOAD_MAX_SYMBOLS])
{
    /* All pages start executable, since PR_SET_MDWE would refuse to make them so later. */
    const uint64_t map[TRACEE_ARGUMENTS] = { 0, payload->size, PROT_READ | PROT_EXEC,
                                             MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX };
    int64_t result = tracee_call(tracee, SYS_mmap, map);
    uint64_t base = (uint64_t)result;
    const uint64_t protect[TRACEE_ARGUMENTS] = { base + payload->code_size,
                                                 payload->size - payload->code_size,
                                                 PROT_READ | PROT_WRITE };
    uint8_t image[PAYLOAD_MAX_BYTES];

    if (result < 0 || tracee_call(tracee, SYS_mprotect, protect) < 0)
        return 0;
    memcpy(image, payload->image, payload->size);
    for (size_t i = 0; i < payload->relocation_count; i++) {
        const Elf64_Rela *one = &payload->relocations[i];
        uint64_t number = ELF64_R_SYM(one->r_info);
        uint64_t value = (number ? addresses[number] : base) + (uint64_t)one->r_addend;

        memcpy(image + one->r_offset, &value, sizeof(value));
    }
    return tracee_write(tracee, base, image, payload->size) ? base : 0;
}
