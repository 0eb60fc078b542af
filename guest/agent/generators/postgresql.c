/*
 * PostgreSQL's random(), which is only reported. Its state is 128 bits with no record of setseed(),
 * and a deliberate seed may lie any number of draws back. A backend that has not drawn yet takes
 * its seed from OpenSSL, as gen_random_uuid() does at each call.
 */
#include "guest/agent/generators/scan.h"

static const struct finding shared = {
    "PostgreSQL's random()", false, OUTCOME_SHARED,
    "this session has a seed, which cannot be told from that of setseed()"
};

enum { NOTE_SEARCHED, NOTE_IS_SEEDED };

static void examine(struct scan *scan, const struct module *module)
{
    uint64_t *notes = module->notes;
    uint8_t is_seeded;

    if (!notes[NOTE_SEARCHED]) {
        /* setseed sets the flag with `movb $1, IS_SEEDED(%rip)`. */
        uint64_t address = scan_operand(scan, module, "setseed", "\xc6\x05", 1);

        notes[NOTE_SEARCHED] = true;
        notes[NOTE_IS_SEEDED] = address ? address - module->base : 0;
    }
    if (notes[NOTE_IS_SEEDED] &&
        scan_read(scan, module->base + notes[NOTE_IS_SEEDED], &is_seeded, sizeof(is_seeded)) &&
        is_seeded == 1)
        scan_report(scan, &shared);
}

const struct recognizer postgresql_recognizer = { .symbol = "PostmasterMain", .examine = examine };
