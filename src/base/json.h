/* What ramet adds to jansson: scope cleanup, text that always encodes, and checked fields. */
#pragma once

#include "base/error.h"
#include "base/scope.h"

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define AUTO_JSON json_auto_t

/* Returns a new JSON string, with bad UTF-8 replaced. A NULL `text` gives JSON's null. */
json_t *json_text(const char *text);
json_t *json_base64(const void *data, size_t size);

/* Encodes with jansson's `flags`, or compactly if they are 0. Free the result with g_free. */
char *json_encode(const json_t *value, size_t flags);
void json_append_line(GByteArray *out, const json_t *value);

/*
 * Formats an object as "KEY=VALUE KEY=VALUE" in ASCII, quoting each string that is not a plain
 * word. Free the result with g_free.
 */
char *json_pairs(const json_t *object);

enum { JSON_MAX_DEPTH = 32 };

/* Parses untrusted bytes as an object of limited depth. Returns a new reference, or NULL. */
json_t *json_decode_object(const void *data, size_t size, struct error *err);

/* Getters for JSON that is known to be well formed. A missing member gives NULL, 0 or false. */
const char *json_get_text(const json_t *object, const char *key);
int64_t json_get_int(const json_t *object, const char *key);
bool json_get_flag(const json_t *object, const char *key);

/* Whether `array`, which may be NULL, has an item that equals `value`. */
bool json_array_has(const json_t *array, const json_t *value);

/*
 * Getters for JSON from outside. A missing or null member leaves `*out` alone, and a member of the
 * wrong type is an error that names it. `*out` borrows from `object`.
 */
int json_field_text(const json_t *object, const char *key, const char **out, struct error *err);
int json_field_flag(const json_t *object, const char *key, bool *out, struct error *err);
int json_field_int(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *out,
                   struct error *err);
int json_field_object(const json_t *object, const char *key, json_t **out, struct error *err);
/* The member must be an object whose values are all strings. */
int json_field_map(const json_t *object, const char *key, json_t **out, struct error *err);
/* The member must be an array of strings. */
int json_field_texts(const json_t *object, const char *key, json_t **out, struct error *err);

/* An error as {message, error_code}, which is how it travels between ramet's processes. */
json_t *json_from_error(const struct error *err);
/* Sets `err` from such an object, or from an API's answer with a `reason`. Returns -1. */
int json_to_error(const json_t *failure, struct error *err);
