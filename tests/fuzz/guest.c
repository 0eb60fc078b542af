/* What the agent reads of an image and of the workload's processes. */
#include "fuzz.h"

#include "agent/maps.h"
#include "agent/openssl_config.h"
#include "agent/program.h"
#include "proto/protocol.h"

#define HERE "/proc/self/cwd/"

static bool maps(const uint8_t *data, size_t size)
{
    g_autofree char *text = fuzz_text(data, size);
    struct maps found;

    REQUIRE((size_t)maps_count_wiped(text) <= size / strlen("VmFlags:"));
    maps_name_facts(text);
    maps_parse(text, &found);
    return found.facts != 0;
}

static bool program(const uint8_t *data, size_t size)
{
    AUTO(closep) int fd = fuzz_file(data, size);
    uint32_t facts = program_facts(fd);

    REQUIRE(!facts || facts == FACT_GO || facts == FACT_RUST || facts == FACT_LIBC_RAND);
    return facts != 0;
}

/* Each slash becomes the target's folder, so that an include can name no file outside it. */
static bool openssl_cnf(const uint8_t *data, size_t size)
{
    g_autofree char *raw = fuzz_text(data, size);
    g_autoptr(GString) text = g_string_new(raw);
    g_autofree char *written = NULL;
    char path[PATH_MAX];

    g_string_replace(text, "..", "__", 0);
    g_string_replace(text, "/", HERE, 0);
    fuzz_write("original.cnf", text->str, text->len);
    if (!openssl_config_provide(HERE "original.cnf", ".", path))
        return false;
    REQUIRE(g_file_get_contents(path, &written, NULL, NULL) && unlink(path) == 0);
    REQUIRE(strstr(written, "\nramet = ramet_provider\n"));
    return true;
}

const struct fuzz_target fuzz_guest[] = {
    { "guest_maps", maps },
    { "guest_program", program },
    { "guest_openssl_cnf", openssl_cnf },
    { 0 },
};
