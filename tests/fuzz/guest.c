/* What the agent reads of the workload's processes and of the files that they have loaded. */
#include "fuzz.h"

#include "guest/agent/elf_file.h"
#include "guest/agent/generators/markers.h"
#include "guest/agent/generators/recognizers.h"
#include "guest/agent/maps.h"

static bool maps(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    const char *smaps = text;
    bool found = maps_is_wiped(&smaps, 0x7000);
    char *rest = text;

    for (struct mapping mapping; maps_next(&rest, &mapping); found = true)
        REQUIRE(mapping.start < mapping.end && mapping.path >= text && mapping.path <= rest);
    return found;
}

static bool program(const uint8_t *data, size_t size)
{
    static struct markers markers;
    AUTO(closep) int fd = fuzz_file(data, size);
    uint8_t found[RECOGNIZERS_MAX] = { 0 };
    struct elf_file elf;
    Elf64_Shdr section;
    Elf64_Sym symbol;

    if (!markers.recognizers)
        markers_init(&markers, recognizers);
    markers_search(&markers, data, size, found);
    for (size_t r = 0; recognizers[r]; r++)
        for (size_t m = 0; m < RECOGNIZER_MARKERS && recognizers[r]->markers[m]; m++)
            REQUIRE(!(found[r] & 1 << m) == !memmem(data, size, recognizers[r]->markers[m],
                                                    strlen(recognizers[r]->markers[m])));
    return elf_file_load(&elf, fd) &&
           (elf_file_symbol(&elf, "main", &symbol) || elf_file_section(&elf, ".rodata", &section));
}

const struct fuzz_target fuzz_guest[] = {
    { "guest_maps", maps },
    { "guest_program", program },
    { 0 },
};
