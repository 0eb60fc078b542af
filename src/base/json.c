#include "base/json.h"

json_t *json_text(const char *text)
{
    if (!text)
        return json_null();

    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string(valid);
}

json_t *json_base64(const void *data, size_t size)
{
    g_autofree char *text = g_base64_encode(data, size);

    return json_string_nocheck(text);
}

char *json_encode(const json_t *value, size_t flags)
{
    /* The caller may use g_free, because jansson and GLib both allocate with malloc. */
    return json_dumps(value, (flags ? flags : JSON_COMPACT) | JSON_REAL_PRECISION(10));
}

void json_append_line(GByteArray *out, const json_t *value)
{
    g_autofree char *text = json_encode(value, 0);

    g_byte_array_append(out, (const uint8_t *)text, (guint)strlen(text));
    g_byte_array_append(out, (const uint8_t *)"\n", 1);
}

char *json_pairs(const json_t *object)
{
    static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-/:*";
    GString *pairs = g_string_new(NULL);
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)object, key, value) {
        const char *text = json_string_value(value);
        g_autofree char *quoted =
            json_encode(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_COMPACT);

        g_string_append_printf(pairs, "%s%s=%s", pairs->len ? " " : "", key,
                               text && *text && !text[strspn(text, plain)] ? text : quoted);
    }
    return g_string_free(pairs, FALSE);
}

static bool is_deeper(json_t *value, int levels)
{
    const char *key;
    json_t *inner;
    size_t i;

    if (levels == 0)
        return json_is_object(value) || json_is_array(value);
    json_object_foreach (value, key, inner)
        if (is_deeper(inner, levels - 1))
            return true;
    json_array_foreach (value, i, inner)
        if (is_deeper(inner, levels - 1))
            return true;
    return false;
}

json_t *json_decode_object(const void *data, size_t size, struct error *err)
{
    json_error_t problem;
    AUTO_JSON *value = json_loadb(size ? data : "", size, JSON_DECODE_ANY, &problem);

    if (value ? is_deeper(value, JSON_MAX_DEPTH)
              : json_error_code(&problem) == json_error_stack_overflow)
        error_set(err, ERROR_INVALID, "bad JSON: it is nested deeper than the limit of %d",
                  JSON_MAX_DEPTH);
    else if (json_is_object(value))
        return TAKE(value);
    else if (!value && json_error_code(&problem) == json_error_null_character)
        error_set(err, ERROR_INVALID, "bad JSON at byte %d: a string may not hold \\u0000",
                  problem.position);
    else if (value)
        error_set(err, ERROR_INVALID, "expected a JSON object");
    else
        error_set(err, ERROR_INVALID, "bad JSON at byte %d: %s", problem.position, problem.text);
    return NULL;
}

const char *json_get_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

int64_t json_get_int(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

bool json_get_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);

    return json_is_null(value) ? NULL : value;
}

int json_field_text(const json_t *object, const char *key, const char **out, struct error *err)
{
    const json_t *value = member(object, key);

    if (value && !json_is_string(value))
        return error_set(err, ERROR_INVALID, "%s must be a string", key);
    if (value)
        *out = json_string_value(value);
    return 0;
}

int json_field_flag(const json_t *object, const char *key, bool *out, struct error *err)
{
    const json_t *value = member(object, key);

    if (value && !json_is_boolean(value))
        return error_set(err, ERROR_INVALID, "%s must be true or false", key);
    if (value)
        *out = json_is_true(value);
    return 0;
}

int json_field_int(const json_t *object, const char *key, int64_t min, int64_t max, int64_t *out,
                   struct error *err)
{
    const json_t *value = member(object, key);

    if (!value)
        return 0;
    if (!json_is_integer(value) || json_integer_value(value) < min ||
        json_integer_value(value) > max)
        return error_set(err, ERROR_INVALID, "%s must be a whole number from %ld to %ld", key, min,
                         max);
    *out = json_integer_value(value);
    return 0;
}

int json_field_object(const json_t *object, const char *key, json_t **out, struct error *err)
{
    json_t *value = member(object, key);

    if (value && !json_is_object(value))
        return error_set(err, ERROR_INVALID, "%s must be an object", key);
    if (value)
        *out = value;
    return 0;
}

int json_field_map(const json_t *object, const char *key, json_t **out, struct error *err)
{
    json_t *map = NULL;
    const char *name;
    json_t *value;

    if (json_field_object(object, key, &map, err) < 0)
        return -1;
    json_object_foreach (map, name, value)
        if (!json_is_string(value))
            return error_set(err, ERROR_INVALID, "%s: the value of '%.100s' must be a string", key,
                             name);
    if (map)
        *out = map;
    return 0;
}

int json_field_texts(const json_t *object, const char *key, json_t **out, struct error *err)
{
    json_t *value = json_object_get(object, key);
    bool valid = json_is_array(value);

    if (!value || json_is_null(value))
        return 0;
    for (size_t i = 0; i < json_array_size(value); i++)
        valid = valid && json_is_string(json_array_get(value, i));
    if (!valid)
        return error_set(err, ERROR_INVALID, "%s must be an array of strings", key);
    *out = value;
    return 0;
}

json_t *json_from_error(const struct error *err)
{
    return json_pack("{s:o, s:s}", "message", json_text(err->message), "error_code",
                     error_kind_name(err->kind));
}

int json_to_error(const json_t *failure, struct error *err)
{
    const char *message =
        json_get_text(failure, json_get_text(failure, "reason") ? "reason" : "message");

    return error_set(err, error_kind_parse(json_get_text(failure, "error_code")), "%s",
                     message ? message : "the daemon sent an error without a message");
}

bool json_array_has(const json_t *array, const json_t *value)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_equal(json_array_get(array, i), value))
            return true;
    return false;
}
