/* A row of the tables that describe config.ini, and the parsers that several tables use. */
#pragma once

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

#define CONFIG_FILE "config.ini"

enum { SETTING_REQUIRED = -1, SETTING_OPTIONAL = -2 };

/* `out` is an int64_t for a number, a time or a switch, and a char * for a text. */
typedef int setting_parser(const char *text, void *out, struct error *err);

/* A table ends with a zeroed row. */
struct setting {
    const char *section;
    const char *key;
    size_t offset; /* in the section's struct */
    int64_t
        fallback; /* a number's default, SETTING_REQUIRED, or SETTING_OPTIONAL if it may be empty */
    setting_parser *parse;
};

setting_parser setting_parse_count, setting_parse_timeout, setting_parse_size, setting_parse_switch,
    setting_parse_network_mode, setting_parse_text, setting_parse_file;

/* Stores false for the word `no`, and true for the word `yes`. */
int setting_parse_either(const char *text, const char *no, const char *yes, void *out,
                         struct error *err);
