/* A command line, parsed against tables of options. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A table ends with a NULL name. */
struct option_spec {
    const char *name;
    char letter;       /* or 0 */
    const char *value; /* what help calls its value; NULL for a flag */
    const char *help;  /* NULL hides it */
};

enum { ARGS_MAX_TABLES = 8 };

struct args {
    GHashTable *values; /* an option's name to a NULL-terminated array of what it was given */
    char **words;       /* what is neither an option nor after "--" */
    int word_count;
    char **rest; /* what follows "--", NULL-terminated; NULL without it */
};

/* argv[0] is skipped. Unused tables are NULL. The result borrows from `argv`, and reorders it. */
int args_parse(int argc, char **argv, const struct option_spec *const tables[ARGS_MAX_TABLES],
               struct args *out, struct error *err);
void args_clear(struct args *args);
void args_print_help(const struct option_spec *const tables[ARGS_MAX_TABLES]);

bool args_flag(const struct args *args, const char *name);
const char *args_text(const struct args *args, const char *name); /* the last given, or NULL */
const char *const *args_all(const struct args *args, const char *name);

/* An option that was not given leaves `*out` alone. An error names the option. */
int args_count(const struct args *args, const char *name, int64_t min, int64_t max, int64_t *out,
               struct error *err);
int args_size(const struct args *args, const char *name, uint64_t *out, struct error *err);
int args_duration(const struct args *args, const char *name, int64_t *out, struct error *err);
