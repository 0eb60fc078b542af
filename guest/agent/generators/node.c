/*
 * Node 18 and later. Its OpenSSL is renewed like any other, but crypto.randomUUID, randomUUIDv7 and
 * randomInt draw in batches. Their caches are variables of the module internal/crypto/random, of
 * which each thread that runs JavaScript has a copy. The path to those variables has these steps:
 *
 *   native context -> Realm -> the loader's `require` -> the class BuiltinModule -> its Map of
 *   modules -> the module -> its exports -> one of those functions -> the variables that it sees
 *
 * The slot that leads to the next step differs between builds, so each step searches an object's
 * slots, and notes which slot served.
 */
#include "base/wait.h"
#include "guest/agent/generators/scan.h"
#include "guest/agent/generators/threads.h"
#include "guest/agent/generators/v8_math.h"

#define NAME "Node's randomUUID and randomInt"

static const struct finding renewed = { NAME, true, OUTCOME_RENEWED, NULL };
static const struct finding unknown_cache = { NAME, true, OUTCOME_SHARED,
                                              "they have a cache that ramet does not know" };
static const struct finding refilling = { NAME, true, OUTCOME_SHARED,
                                          "a thread stayed in the middle of a refill" };
static const struct finding too_large = { NAME, true, OUTCOME_SHARED,
                                          "the search for their caches reached its limit" };
static const struct finding unseen = {
    NAME, true, OUTCOME_SUSPECTED,
    "their caches could not be looked for: Node is still starting, or its layout is not known"
};

enum {
    INTEGER_CACHE_BYTES = 6 * 1024,
    UUID_BYTES = 16,
    UUID_CACHE_BYTES = 128 * UUID_BYTES,
    REALM_BYTES = 4096,
    MAX_ISOLATES = 1024,
    MAX_CONTEXTS = 1 << 16,
    REFILL_STACK_BYTES = 4096,
};

enum step { TO_REALM, TO_REQUIRE, TO_CLASS, TO_MAP, TO_MODULE, TO_EXPORTS, TO_FUNCTION };

/* Follows the rest of the path from this slot. Returns the object at its end, or 0. */
typedef uint64_t slot_follower(struct v8 *v8, uint64_t slot);

static uint64_t follow_any(struct v8 *v8, struct range slots, enum step step, slot_follower *follow)
{
    uint64_t count = (slots.end - slots.start) / V8_WORD;

    for (uint64_t i = 0, first = v8->notes->path[step]; i < count; i++) {
        uint64_t index = (first + i) % count;
        uint64_t found = follow(v8, slots.start + index * V8_WORD);

        if (found) {
            v8->notes->path[step] = (uint16_t)index;
            return found;
        }
    }
    return 0;
}

static uint64_t follow_property(struct v8 *v8, uint64_t object, enum step step,
                                slot_follower *follow)
{
    if (!v8_is_js_object(v8, object))
        return 0;

    uint64_t found = follow_any(v8, v8_outer_properties(v8, object), step, follow);
    return found ? found : follow_any(v8, v8_inner_properties(v8, object), step, follow);
}

/* From V8 14 on, a variable's value may be in a cell. */
static uint64_t variable(struct v8 *v8, uint64_t slot)
{
    uint64_t object = v8_object_at(v8, slot);

    return v8_is(v8, object, V8_CONTEXT_CELL) ? object + V8_WORD : slot;
}

/* Returns the context of a function that was written in JavaScript, or 0. */
static uint64_t scope_of(struct v8 *v8, uint64_t function)
{
    enum { PREVIOUS_AT = V8_ARRAY_HEADER + V8_WORD };

    if (!v8_is_js_object(v8, function))
        return 0;

    uint64_t context = v8_object_at(v8, function + v8->notes->constants[V8_FUNCTION_CONTEXT_AT]);
    return v8_is_context(v8, context) && v8_is_context(v8, v8_object_at(v8, context + PREVIOUS_AT))
               ? context
               : 0;
}

static uint64_t follow_key(struct v8 *v8, uint64_t slot)
{
    if (!v8_is_string(v8, v8_object_at(v8, slot), "internal/crypto/random"))
        return 0;

    uint64_t module = v8_object_at(v8, slot + V8_WORD);
    return v8_is_js_object(v8, module) ? module : 0;
}

static uint64_t follow_map(struct v8 *v8, uint64_t slot)
{
    enum { TABLE_AT = 3 * V8_WORD };
    uint64_t map = v8_object_at(v8, slot);

    if (!v8_is(v8, map, V8_JS_MAP))
        return 0;
    return follow_any(v8, v8_elements(v8, v8_object_at(v8, map + TABLE_AT)), TO_MODULE, follow_key);
}

static uint64_t follow_class(struct v8 *v8, uint64_t slot)
{
    uint64_t class = v8_object_at(v8, variable(v8, slot));

    return scope_of(v8, class) ? follow_property(v8, class, TO_MAP, follow_map) : 0;
}

/* A handle points to a slot that the collector keeps up to date. */
static uint64_t follow_handle(struct v8 *v8, uint64_t slot)
{
    uint64_t handle = heap_word(&v8->reader, slot);

    if (handle % V8_WORD != 0 || !scan_is_data(v8->scan, handle))
        return 0;

    uint64_t scope = scope_of(v8, v8_object_at(v8, handle));
    if (!scope || !scan_first_visit(v8->scan, scope))
        return 0;
    return follow_any(v8, v8_elements(v8, scope), TO_CLASS, follow_class);
}

static uint64_t follow_realm(struct v8 *v8, uint64_t slot)
{
    uint64_t realm = heap_word(&v8->reader, slot);

    if (realm % V8_WORD != 0 || !scan_is_data(v8->scan, realm) ||
        !scan_first_visit(v8->scan, realm))
        return 0;
    return follow_any(v8, (struct range){ realm, realm + REALM_BYTES }, TO_REQUIRE, follow_handle);
}

/* Contexts of the `vm` module have no realm, so only the noted slot is tried once it is known. */
static uint64_t find_module(struct v8 *v8, uint64_t context)
{
    uint64_t data = v8_object_at(v8, context + v8->notes->constants[V8_EMBEDDER_DATA_AT]);
    const struct range slots = v8_elements(v8, data);
    uint64_t noted = slots.start + (uint64_t)v8->notes->path[TO_REALM] * V8_WORD;

    if (noted == slots.start)
        return follow_any(v8, slots, TO_REALM, follow_realm);
    return noted < slots.end ? follow_realm(v8, noted) : 0;
}

/* Returns the bytes of a typed array if they lie outside V8's heap, where they never move. */
static struct range bytes_of(struct v8 *v8, uint64_t slot)
{
    uint64_t array = v8_object_at(v8, variable(v8, slot));

    if (!v8_is(v8, array, V8_TYPED_ARRAY))
        return (struct range){ 0 };

    uint64_t start = heap_word(&v8->reader, array + v8->notes->constants[V8_VIEW_DATA_AT]);
    uint64_t size = heap_word(&v8->reader, array + v8->notes->constants[V8_VIEW_LENGTH_AT]);
    return size <= UINT32_MAX && scan_is_data(v8->scan, start) &&
                   scan_is_data(v8->scan, start + size - 1)
               ? (struct range){ start, start + size }
               : (struct range){ 0 };
}

static uint64_t follow_function(struct v8 *v8, uint64_t slot)
{
    uint64_t scope = scope_of(v8, v8_object_at(v8, slot));
    const struct range variables = v8_elements(v8, scope);

    for (uint64_t at = variables.start; at < variables.end; at += V8_WORD) {
        const struct range bytes = bytes_of(v8, at);

        if (bytes.end - bytes.start == INTEGER_CACHE_BYTES)
            return scope;
    }
    return 0;
}

static uint64_t follow_exports(struct v8 *v8, uint64_t slot)
{
    return follow_property(v8, v8_object_at(v8, slot), TO_FUNCTION, follow_function);
}

/* Until a module has run to its end, its exports are an empty object. */
static bool is_loaded(struct v8 *v8, uint64_t module)
{
    const struct range fields = v8_inner_properties(v8, module);

    for (uint64_t field = fields.start; field < fields.end; field += V8_WORD) {
        uint64_t exports = v8_object_at(v8, field);

        if (!v8_is(v8, exports, V8_JS_OBJECT))
            continue;

        const struct range outer = v8_outer_properties(v8, exports);
        if (outer.end > outer.start ||
            scope_of(v8, v8_object_at(v8, v8_inner_properties(v8, exports).start)))
            return true;
    }
    return false;
}

/*
 * Returns how far a cache is used, from the variable that is declared soon after the cache. Returns
 * -1 if a flag there says that no refill is under way, and 0 if there is neither variable.
 */
static int64_t position_of(struct v8 *v8, uint64_t cache_slot)
{
    enum { BOOLEAN_NUMBER_AT = 8, NEAR_SLOTS = 2 };

    for (uint64_t i = 1; i <= NEAR_SLOTS; i++) {
        uint64_t slot = variable(v8, cache_slot + i * V8_WORD);
        uint64_t value = heap_word(&v8->reader, slot);
        uint64_t object = v8_object_at(v8, slot);

        if ((uint32_t)value == 0)
            return (int64_t)(value >> 32);
        if (object && !scan_is_data(v8->scan, object) &&
            heap_word(&v8->reader, object + BOOLEAN_NUMBER_AT) == 0)
            return -1;
    }
    return 0;
}

/*
 * Whether a thread may be filling the cache, in which case OpenSSL may be past the point at which
 * it notices a renewal. OpenSSL's callers have the cache's address on the stack.
 */
static bool is_being_filled(struct v8 *v8, uint64_t cache)
{
    size_t count;
    const struct thread *threads = scan_threads(v8->scan, &count);

    for (const struct thread *thread = threads; thread < threads + count; thread++) {
        if (!v8_runs_native_code(v8, thread))
            continue;
        for (uint64_t at = 0; at < REFILL_STACK_BYTES; at += V8_WORD)
            if (heap_word(&v8->reader, thread->stack_pointer / V8_WORD * V8_WORD + at) == cache)
                return true;
    }
    return false;
}

/* randomUUIDv7 writes the time into the current entry and reads it back, so the time is kept. */
static void renew_uuids(struct v8 *v8, struct range cache, int64_t position)
{
    enum { TIME_BYTES = 6, TOP_BYTE_SHIFT = 40 };
    uint64_t entry = cache.start + (uint64_t)position * UUID_BYTES;

    if (range_contains(cache, entry) &&
        heap_number(&v8->reader, entry, 1) == (uint64_t)clock_wall_ms() >> TOP_BYTE_SHIFT) {
        scan_write_random(v8->scan, cache.start, entry - cache.start);
        cache.start = entry + TIME_BYTES;
    }
    scan_write_random(v8->scan, cache.start, cache.end - cache.start);
}

/* Tells a cache of random bytes from a table of digits, or from a buffer that is not in use. */
static bool looks_random(struct v8 *v8, struct range bytes)
{
    enum { SAMPLE_BYTES = 128 };
    uint8_t sample[SAMPLE_BYTES];
    size_t high = 0;

    if (bytes.end - bytes.start < SAMPLE_BYTES ||
        !heap_read(&v8->reader, bytes.end - SAMPLE_BYTES, sample, SAMPLE_BYTES))
        return false;
    for (size_t i = 0; i < SAMPLE_BYTES; i++)
        high += sample[i] >> 7;
    return high > SAMPLE_BYTES / 8 && high < SAMPLE_BYTES - SAMPLE_BYTES / 8;
}

static void renew_variable(struct v8 *v8, uint64_t slot)
{
    const struct range bytes = bytes_of(v8, slot);
    uint64_t size = bytes.end - bytes.start;

    if (size != INTEGER_CACHE_BYTES && size != UUID_CACHE_BYTES) {
        if (looks_random(v8, bytes))
            scan_report(v8->scan, &unknown_cache);
        return;
    }

    int64_t position = position_of(v8, slot);
    if ((position == 0 || position == INTEGER_CACHE_BYTES) && is_being_filled(v8, bytes.start))
        scan_retry(v8->scan, &refilling);
    if (size == UUID_CACHE_BYTES)
        renew_uuids(v8, bytes, position);
    else
        scan_write_random(v8->scan, bytes.start, size);
    scan_report(v8->scan, &renewed);
}

static void renew_module(struct v8 *v8, uint64_t module)
{
    if (!is_loaded(v8, module))
        return;

    uint64_t scope = follow_any(v8, v8_inner_properties(v8, module), TO_EXPORTS, follow_exports);
    const struct range variables = v8_elements(v8, scope);
    if (!scope)
        scan_report(v8->scan, &unknown_cache);
    for (uint64_t slot = variables.start; slot < variables.end; slot += V8_WORD)
        renew_variable(v8, slot);
}

/* Returns whether Node's table of modules was found. */
static bool renew_caches(struct v8 *v8, uint64_t isolate)
{
    uint64_t context = v8_first_context(v8, isolate);
    bool found = false;

    for (size_t i = 0; context && i < MAX_CONTEXTS; i++, context = v8_next_context(v8, context)) {
        uint64_t module = find_module(v8, context);

        if (module)
            renew_module(v8, module);
        found |= module != 0;
    }
    return found;
}

static void examine(struct scan *scan, const struct module *module)
{
    uint64_t isolates[MAX_ISOLATES];
    struct v8 v8;
    size_t count = v8_open(&v8, scan, module) ? v8_isolates(&v8, isolates, MAX_ISOLATES) : 0;
    bool complete = count > 0 && count < MAX_ISOLATES;

    for (size_t i = 0; i < count; i++)
        complete &= renew_caches(&v8, isolates[i]);
    if (v8.reader.reads_left == 0)
        scan_report(scan, &too_large);
    else if (!complete && count > 0 && scan_busy_thread(scan))
        scan_retry(scan, &unseen); /* the collector may be moving what leads to the caches */
    else if (!complete)
        scan_report(scan, &unseen);
    for (size_t i = 0; i < count; i++)
        v8_math_examine(&v8, isolates[i]);
}

/* Chromium, Deno and other programs with V8 lack this symbol, and the caches. */
const struct recognizer node_recognizer = {
    .symbol = "nodedbg_const_ContextEmbedderIndex__kEnvironment__int",
    .examine = examine,
};
