/* The types that the recognizers share with the code that runs them. scan.h has the overview. */
#pragma once

#include "proto/protocol.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct scan;

enum { PAGE_BYTES = 4096, MODULE_NOTE_WORDS = 16 };
enum { RECOGNIZERS_MAX = 32, RECOGNIZER_MARKERS = 4, MARKER_MIN_BYTES = 15 };

struct range {
    uint64_t start;
    uint64_t end;
};

static inline bool range_contains(struct range range, uint64_t address)
{
    return address >= range.start && address < range.end;
}

/* An ELF file that the process has loaded: its program, or a library. */
struct module {
    uint64_t base;     /* added to an address in the file; 0 for a fixed-address program */
    struct range span; /* all of the file's segments */
    struct range data; /* the writable variables: .data and .bss */
    struct range bss;  /* the variables that begin as zeros */
    unsigned markers;  /* bit N is set if the file contains the recognizer's marker N */

    /*
     * The recognizer's own notes on the file, zero at first, such as the offset at which it found a
     * root. The notes serve every process that loads the same file, in this scan and in later ones.
     */
    uint64_t *notes;

    const struct loaded_module *loaded; /* private to the scan */
};

/* What the report says about one kind of generator. Define each finding once, as a constant. */
struct finding {
    const char *generator; /* such as "OpenSSL" or "Go's math/rand" */
    bool makes_keys;
    enum fork_outcome outcome;
    const char *reason; /* why the generator is shared or suspected, as a clause; otherwise NULL */
};

struct recognizer {
    /*
     * The markers are texts of at least MARKER_MIN_BYTES. `examine` is called for each module whose
     * read-only data contains a marker, or which exports `symbol`. Markers and symbol are both
     * optional.
     */
    const char *markers[RECOGNIZER_MARKERS];
    const char *symbol;
    void (*examine)(struct scan *scan, const struct module *module);
    const struct finding *finding; /* without `examine`, what is reported for such a module */
};
