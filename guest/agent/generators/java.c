/* Java's default SecureRandom keeps what it has read from the kernel for 100 ms of the wall clock.
 */
#include "agent/generators/recognizers.h"

const struct finding java_buffer = { "Java's default SecureRandom", true, OUTCOME_RENEWED, NULL };

static void examine(struct scan *scan, const struct module *module)
{
    (void)module;
    scan_report(scan, &java_buffer);
}

const struct recognizer java_recognizer = { .symbol = "gHotSpotVMStructs", .examine = examine };
