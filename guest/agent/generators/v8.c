#include "guest/agent/generators/v8.h"

#include "base/scope.h"
#include "guest/agent/generators/threads.h"

#include <string.h>
#include <sys/param.h>

enum {
    MAX_READS = 1 << 22,
    MAX_ELEMENTS = 1 << 13,
    ISOLATE_MAX_BYTES = 96 * 1024,
    NO_TYPE = UINT16_MAX,

    TAG_MASK = 7,
    OBJECT_TAG = 1,
    MAP_WORDS_AT = 8,
    MAP_TYPE_AT = 12,
    OBJECT_STORE_AT = 8,
    OBJECT_HEADER = 3 * V8_WORD,
    NATIVE_CONTEXT_MIN_SLOTS = 200,
};

_Static_assert(sizeof(struct v8_notes) <= MODULE_NOTE_WORDS * sizeof(uint64_t), "the notes fit");

static const char *const symbols[V8_CONSTANT_COUNT] = {
    [V8_FIRST_CONTEXT] = "v8dbg_FirstContextType",
    [V8_LAST_CONTEXT] = "v8dbg_LastContextType",
    [V8_BYTE_ARRAY] = "v8dbg_type_ByteArray__BYTE_ARRAY_TYPE",
    [V8_DOUBLE_ARRAY] = "v8dbg_type_FixedDoubleArray__FIXED_DOUBLE_ARRAY_TYPE",
    [V8_PROPERTY_ARRAY] = "v8dbg_type_PropertyArray__PROPERTY_ARRAY_TYPE",
    [V8_JS_OBJECT] = "v8dbg_type_JSObject__JS_OBJECT_TYPE",
    [V8_JS_MAP] = "v8dbg_type_JSMap__JS_MAP_TYPE",
    [V8_TYPED_ARRAY] = "v8dbg_type_JSTypedArray__JS_TYPED_ARRAY_TYPE",
    [V8_EMBEDDER_DATA_AT] = "v8dbg_native_context_embedder_data_offset",
    [V8_FUNCTION_CONTEXT_AT] = "v8dbg_class_JSFunction__context__Context",
    [V8_VIEW_LENGTH_AT] = "v8dbg_class_JSArrayBufferView__byte_length__size_t",
    [V8_VIEW_DATA_AT] = "v8dbg_class_JSTypedArray__external_pointer__uintptr_t",
    [V8_CONTEXT_CELL] = "v8dbg_type_ContextCell__CONTEXT_CELL_TYPE",
};

static uint16_t read_constant(struct v8 *v8, const char *name)
{
    return (uint16_t)heap_number(&v8->reader, scan_symbol(v8->scan, v8->module, name), 2);
}

static bool read_constants(struct v8 *v8)
{
    for (size_t i = 0; i < V8_CONSTANT_COUNT; i++) {
        v8->notes->constants[i] = read_constant(v8, symbols[i]);
        if (v8->notes->constants[i] == 0 && i != V8_CONTEXT_CELL)
            return false;
    }
    return read_constant(v8, "v8dbg_TaggedSize") == V8_WORD &&
           read_constant(v8, "v8dbg_class_Map__instance_type__uint16_t") == MAP_TYPE_AT;
}

bool v8_open(struct v8 *v8, struct scan *scan, const struct module *module)
{
    v8->scan = scan;
    v8->module = module;
    v8->notes = (struct v8_notes *)module->notes;
    heap_reader_init(&v8->reader, scan, MAX_READS);
    if (v8->notes->state == V8_NOT_READ)
        v8->notes->state = read_constants(v8) ? V8_READABLE : V8_UNREADABLE;
    return v8->notes->state == V8_READABLE;
}

/* An object begins with its map, which a collection replaces with the untagged new address. */
uint64_t v8_object_at(struct v8 *v8, uint64_t slot)
{
    uint64_t value = heap_word(&v8->reader, slot);

    if ((value & TAG_MASK) != OBJECT_TAG)
        return 0;

    uint64_t map = heap_word(&v8->reader, value - OBJECT_TAG);
    if ((map & TAG_MASK) == OBJECT_TAG)
        return value - OBJECT_TAG;
    return (map & TAG_MASK) == 0 && scan_is_data(v8->scan, map) ? map : 0;
}

uint16_t v8_type(struct v8 *v8, uint64_t object)
{
    uint64_t map = v8_object_at(v8, object);

    return map ? (uint16_t)heap_number(&v8->reader, map + MAP_TYPE_AT, 2) : NO_TYPE;
}

bool v8_is(struct v8 *v8, uint64_t object, enum v8_constant type)
{
    return v8->notes->constants[type] && v8_type(v8, object) == v8->notes->constants[type];
}

bool v8_is_context(struct v8 *v8, uint64_t object)
{
    uint16_t type = v8_type(v8, object);

    return type >= v8->notes->constants[V8_FIRST_CONTEXT] &&
           type <= v8->notes->constants[V8_LAST_CONTEXT];
}

bool v8_is_js_object(struct v8 *v8, uint64_t object)
{
    uint16_t type = v8_type(v8, object);

    return type >= v8->notes->constants[V8_JS_OBJECT] && type != NO_TYPE;
}

bool v8_is_string(struct v8 *v8, uint64_t object, const char *text)
{
    enum { FIRST_NONSTRING = 0x80, FORM_MASK = 7, THIN = 5, LENGTH_AT = 12, TEXT_AT = 16 };
    uint16_t type = v8_type(v8, object);

    if (type >= FIRST_NONSTRING)
        return false;
    if ((type & FORM_MASK) == THIN)
        object = v8_object_at(v8, object + TEXT_AT);
    return heap_number(&v8->reader, object + LENGTH_AT, 4) == strlen(text) &&
           heap_equals(&v8->reader, object + TEXT_AT, text, strlen(text));
}

uint32_t v8_length(struct v8 *v8, uint64_t array)
{
    /* A property array keeps its owner's hash above its length. */
    enum { PROPERTY_LENGTH_MASK = 1023 };
    uint32_t length = heap_word(&v8->reader, array + V8_WORD) >> 32;

    return v8_is(v8, array, V8_PROPERTY_ARRAY) ? length & PROPERTY_LENGTH_MASK : length;
}

struct range v8_elements(struct v8 *v8, uint64_t array)
{
    uint64_t count = array ? MIN(v8_length(v8, array), MAX_ELEMENTS) : 0;

    return (struct range){ array + V8_ARRAY_HEADER, array + V8_ARRAY_HEADER + count * V8_WORD };
}

struct range v8_inner_properties(struct v8 *v8, uint64_t object)
{
    uint64_t words = heap_number(&v8->reader, v8_object_at(v8, object) + MAP_WORDS_AT, 1);

    return (struct range){ object + OBJECT_HEADER, object + MAX(words * V8_WORD, OBJECT_HEADER) };
}

struct range v8_outer_properties(struct v8 *v8, uint64_t object)
{
    return v8_elements(v8, v8_object_at(v8, object + OBJECT_STORE_AT));
}

bool v8_runs_native_code(const struct v8 *v8, const struct thread *thread)
{
    return thread->busy && !scan_is_data(v8->scan, thread->program_counter);
}

/* An isolate's stack guard is its first or second field, and points back to the isolate. */
static bool is_isolate(struct v8 *v8, uint64_t address)
{
    return scan_is_data(v8->scan, address) && heap_word(&v8->reader, address) == 0 &&
           heap_word(&v8->reader, address + V8_WORD) == address;
}

struct isolate_search {
    struct v8 *v8;
    uint64_t isolate;
    uint64_t slot;
};

static void try_isolate(struct scan *scan, uint64_t slot, uint64_t pointer, void *context)
{
    struct isolate_search *search = context;

    (void)scan;
    if (!search->isolate && is_isolate(search->v8, pointer) &&
        v8_first_context(search->v8, pointer)) {
        search->isolate = pointer;
        search->slot = slot;
    }
}

/* Before V8 11 the current isolate is under a pthread key. Later it is a thread-local variable. */
static uint64_t isolate_of(struct v8 *v8, struct thread *thread)
{
    struct isolate_search search = { .v8 = v8 };
    struct v8_notes *notes = v8->notes;

    if (!notes->isolate_in_locals)
        scan_thread_keys(v8->scan, thread, try_isolate, &search);
    notes->isolate_in_keys |= search.isolate != 0;
    if (notes->isolate_in_keys)
        return search.isolate;

    uint64_t block = scan_thread_block(v8->scan, thread, v8->module).start;
    if (notes->isolate_in_locals) {
        uint64_t isolate = scan_word(v8->scan, block + notes->isolate_local_at);
        return is_isolate(v8, isolate) ? isolate : 0;
    }
    scan_thread_locals(v8->scan, thread, v8->module, try_isolate, &search);
    notes->isolate_in_locals = search.isolate != 0;
    notes->isolate_local_at = (uint32_t)(search.slot - block);
    return search.isolate;
}

size_t v8_isolates(struct v8 *v8, uint64_t *out, size_t capacity)
{
    size_t thread_count;
    size_t count = 0;
    struct thread *threads = scan_threads(v8->scan, &thread_count);

    for (size_t i = 0; i < thread_count && count < capacity; i++) {
        uint64_t isolate = isolate_of(v8, &threads[i]);

        if (isolate && scan_first_visit(v8->scan, isolate))
            out[count++] = isolate;
    }
    return count;
}

/* A native context's map refers back to the context. */
static uint64_t native_context_at(struct v8 *v8, uint64_t slot)
{
    enum { MAP_CONTEXT_AT = 4 * V8_WORD };
    uint64_t object = v8_object_at(v8, slot);

    return v8_is_context(v8, object) && v8_length(v8, object) >= NATIVE_CONTEXT_MIN_SLOTS &&
                   v8_object_at(v8, v8_object_at(v8, object) + MAP_CONTEXT_AT) == object
               ? object
               : 0;
}

/*
 * The heap's weak lists stand together: native contexts, allocation sites, and the two ends of the
 * list of finalization registries with work to do. Those neighbours tell the list of native
 * contexts from a field that has the current context.
 */
static uint32_t find_context_list(struct v8 *v8, uint64_t isolate)
{
    for (uint32_t at = V8_WORD; at < ISOLATE_MAX_BYTES; at += V8_WORD) {
        uint64_t words[4];

        if (!heap_read(&v8->reader, isolate + at, words, sizeof(words)))
            break;
        if ((words[0] & words[2] & words[3] & OBJECT_TAG) && scan_is_data(v8->scan, words[0]) &&
            scan_is_data(v8->scan, words[2]) == scan_is_data(v8->scan, words[3]) &&
            native_context_at(v8, isolate + at))
            return at;
    }
    return 0;
}

uint64_t v8_first_context(struct v8 *v8, uint64_t isolate)
{
    if (!v8->notes->contexts_at)
        v8->notes->contexts_at = find_context_list(v8, isolate);
    return v8->notes->contexts_at ? native_context_at(v8, isolate + v8->notes->contexts_at) : 0;
}

uint64_t v8_next_context(struct v8 *v8, uint64_t context)
{
    return native_context_at(v8, v8_elements(v8, context).end - V8_WORD);
}
