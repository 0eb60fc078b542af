/*
 * Changing the bytes of JSON mostly tests jansson. So where a line of the input is JSON, half of
 * all mutations change one of its values instead, and keep it well formed.
 */
#include "fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

enum { TEXT_MAX_BYTES = 300 };

static size_t choose(GRand *rand, size_t count)
{
    return (size_t)g_rand_int_range(rand, 0, (int)count);
}

static json_t *mutate_text(const char *old)
{
    char text[TEXT_MAX_BYTES + 1];
    size_t size = MIN(g_strlcpy(text, old, sizeof(text)), TEXT_MAX_BYTES);

    text[LLVMFuzzerMutate((uint8_t *)text, size, TEXT_MAX_BYTES)] = '\0';
    return json_text(text);
}

static json_t *replace(GRand *rand, json_t *old)
{
    static const char *const others[] = {
        "null", "true", "0", "-1",   "1.5",    "4294967296",   "9223372036854775807",  "\"\"",
        "[]",   "{}",   "1", "[{}]", "[\"\"]", "\"a\\u0000\"", "-9223372036854775808",
    };

    if (json_is_string(old) && g_rand_boolean(rand))
        return mutate_text(json_string_value(old));
    return json_loads(others[choose(rand, COUNT_OF(others))], JSON_DECODE_ANY | JSON_ALLOW_NUL,
                      NULL);
}

static json_t *mutate(GRand *rand, json_t *value);

static void mutate_array(GRand *rand, json_t *array)
{
    size_t index = choose(rand, json_array_size(array));
    size_t how = choose(rand, 8);

    if (how == 0)
        json_array_remove(array, index);
    else if (how == 1)
        json_array_append(array, json_array_get(array, index));
    else
        json_array_set_new(array, index, mutate(rand, json_array_get(array, index)));
}

static void mutate_object(GRand *rand, json_t *object)
{
    void *member = json_object_iter(object);
    size_t how = choose(rand, 8);

    for (size_t skip = choose(rand, json_object_size(object)); skip > 0; skip--)
        member = json_object_iter_next(object, member);

    const char *key = json_object_iter_key(member);
    json_t *value = json_object_iter_value(member);
    AUTO_JSON *new_key = how == 1 ? mutate_text(key) : NULL;
    if (how == 0)
        json_object_del(object, key);
    else if (new_key)
        json_object_set(object, json_string_value(new_key), value);
    else
        json_object_iter_set_new(object, member, mutate(rand, value));
}

/* Returns a new reference. */
static json_t *mutate(GRand *rand, json_t *value)
{
    if (json_array_size(value) + json_object_size(value) == 0 || choose(rand, 8) == 0)
        return replace(rand, value);
    (json_is_array(value) ? mutate_array : mutate_object)(rand, value);
    return json_incref(value);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    g_autoptr(GRand) rand = g_rand_new_with_seed(seed);
    size_t start = choose(rand, size + 1);

    while (start > 0 && data[start - 1] != '\n')
        start--;

    const uint8_t *newline = memchr(data + start, '\n', size - start);
    size_t end = newline ? (size_t)(newline - data) : size;
    AUTO_JSON *old = json_loadb((const char *)data + start, end - start, JSON_ALLOW_NUL, NULL);
    AUTO_JSON *changed = old && g_rand_boolean(rand) ? mutate(rand, old) : NULL;
    g_autofree char *text = changed ? json_encode(changed, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    size_t length = text ? strlen(text) : 0;

    if (!text || start + length + (size - end) > max_size)
        return LLVMFuzzerMutate(data, size, max_size);
    memmove(data + start + length, data + end, size - end);
    memcpy(data + start, text, length); /* NOLINT(bugprone-not-null-terminated-result) */
    return start + length + (size - end);
}
