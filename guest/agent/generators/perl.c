/*
 * Perl's rand, which is only reported. An automatic seed is any 32-bit number, as one from srand
 * is, and the interpreter keeps no record of which it had.
 */
#include "agent/generators/recognizers.h"

static const struct finding suspected = {
    "Perl's rand", false, OUTCOME_SUSPECTED,
    "it repeats if it has been called, since its seed cannot be told from that of srand"
};

static void examine(struct scan *scan, const struct module *module)
{
    (void)module;
    scan_report(scan, &suspected);
}

const struct recognizer perl_recognizer = { .symbol = "perl_construct", .examine = examine };
