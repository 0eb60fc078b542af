/* Parses a command line against tables of options. */
#pragma once

#include "base/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* One option. A table of options ends with a NULL name. */
struct option_spec {
    const char *name;
    char letter;       /* The short option, or 0. */
    const char *value; /* The value's name in the help, or NULL for a flag. */
    const char *help;  /* NULL hides the option from the help. */
};

enum { ARGS_MAX_TABLES = 9 };

struct args {
    GHashTable *values; /* Maps an option's name to a NULL-terminated array of its values. */
    char **words;       /* The arguments before "--" that are not options. */
    int word_count;
    char **rest; /* The NULL-terminated arguments after "--", or NULL if there is no "--". */
};

/* argv[0] is skipped. Unused tables are NULL. The result borrows from `argv`, and reorders it. */
int args_parse(int argc, char **argv, const struct option_spec *const tables[ARGS_MAX_TABLES],
               struct args *out, struct error *err);
void args_clear(struct args *args);
void args_print_help(const struct option_spec *const tables[ARGS_MAX_TABLES]);

bool args_flag(const struct args *args, const char *name);
const char *args_text(const struct args *args, const char *name); /* The last value, or NULL. */
const char *const *args_all(const struct args *args, const char *name);

/* These parse an option's value, and leave `*out` unchanged if the option was not given. */
int args_count(const struct args *args, const char *name, int64_t min, int64_t max, int64_t *out,
               struct error *err);
int args_size(const struct args *args, const char *name, uint64_t *out, struct error *err);
int args_duration(const struct args *args, const char *name, int64_t *out, struct error *err);
