#include "guest/agent/generators/hotspot.h"

#include "base/scope.h"

#include <fnmatch.h>
#include <string.h>
#include <sys/param.h>

enum {
    WORD = sizeof(uint64_t),
    REFERENCE_BYTES = sizeof(uint32_t),
    MAX_READS = 1 << 22,
    MAX_ITEMS = 1 << 16, /* the most that is read of any list */
    NAME_BYTES = 96,
    SEARCH_BYTES = 64 * 1024,

    /* With compact headers, an object's class is in the top of its first word. */
    COMPACT_ARRAY_BYTES = 12,
    COMPACT_CLASS_SHIFT = 10,
};

enum member {
    CLASS_NAME,
    CLASS_LOADER,
    CLASS_MIRROR,
    CLASS_LAYOUT,
    CLASS_CONSTANTS,
    CLASS_METHODS,
    LOADER_NEXT,
    SYMBOL_LENGTH,
    SYMBOL_TEXT,
    METHOD_BODY,
    METHOD_COUNTERS,
    BODY_NAME,
    BODY_SIGNATURE,
    HEAP_RESERVED,
    HEAP_COLLECTS,
    THREAD_OBJECT,
    /* Static members, which are noted as addresses in the file. */
    THE_HEAP,
    OBJECT_CLASS,
    OBJECT_BASE,
    OBJECT_SHIFT,
    CLASS_BASE,
    CLASS_SHIFT,
    /* Members that only some versions have. A noted value of 0 means that the member is absent. */
    FIRST_OPTIONAL,
    LOADER_CLASSES = FIRST_OPTIONAL,
    CLASS_FIELD_ARRAY,
    CLASS_FIELD_STREAM,
    THREAD_NEXT,
    FIRST_THREAD,
    THREAD_LIST,
    MEMBER_COUNT,
};

/* Patterns for TYPE::MEMBER. */
static const char *const members[MEMBER_COUNT] = {
    [CLASS_NAME] = "Klass::_name",
    [CLASS_LOADER] = "*Klass::_class_loader_data",
    [CLASS_MIRROR] = "Klass::_java_mirror",
    [CLASS_LAYOUT] = "Klass::_layout_helper",
    [CLASS_CONSTANTS] = "InstanceKlass::_constants",
    [CLASS_METHODS] = "InstanceKlass::_methods",
    [LOADER_NEXT] = "ClassLoaderData::_next",
    [SYMBOL_LENGTH] = "Symbol::_length",
    [SYMBOL_TEXT] = "Symbol::_body",
    [METHOD_BODY] = "Method::_constMethod",
    [METHOD_COUNTERS] = "Method::_method_counters",
    [BODY_NAME] = "ConstMethod::_name_index",
    [BODY_SIGNATURE] = "ConstMethod::_signature_index",
    [HEAP_RESERVED] = "CollectedHeap::_reserved",
    [HEAP_COLLECTS] = "CollectedHeap::_is_*gc_active",
    [THREAD_OBJECT] = "JavaThread::_threadObj",
    [THE_HEAP] = "Universe::_collectedHeap",
    [OBJECT_CLASS] = "*::Object_klass_knum*",
    [OBJECT_BASE] = "*[Oo]op*[.:]_base",
    [OBJECT_SHIFT] = "*[Oo]op*[.:]_shift",
    [CLASS_BASE] = "*[Kk]lass*[.:]_base",
    [CLASS_SHIFT] = "*[Kk]lass*[.:]_shift",
    [LOADER_CLASSES] = "ClassLoaderData::_klasses",
    [CLASS_FIELD_ARRAY] = "InstanceKlass::_fields",
    [CLASS_FIELD_STREAM] = "InstanceKlass::_fieldinfo_stream",
    [THREAD_NEXT] = "JavaThread::_next",
    [FIRST_THREAD] = "Threads::_thread_list",
    [THREAD_LIST] = "ThreadsSMRSupport::_java_thread_list",
};

struct __attribute__((may_alias)) hotspot_notes {
    enum hotspot_state state;
    uint32_t pool_bytes; /* the size of a constant pool's header */
    uint32_t at[MEMBER_COUNT];
};

_Static_assert(sizeof(struct hotspot_notes) <= sizeof(uint64_t[MODULE_NOTE_WORDS]),
               "the notes fit");

struct member_entry {
    uint64_t type;
    uint64_t name;
    uint64_t member_type;
    uint32_t is_static;
    uint64_t offset;
    uint64_t address;
};

struct type_entry {
    uint64_t name;
    uint64_t superclass;
    uint32_t kinds[3];
    uint64_t size;
};

static uint64_t table(struct hotspot *vm, const char *symbol)
{
    return scan_word(vm->scan, scan_symbol(vm->scan, vm->module, symbol));
}

static uint32_t find_pool_bytes(struct hotspot *vm)
{
    static const char name[] = "ConstantPool";
    uint64_t at = table(vm, "gHotSpotVMTypes");
    struct type_entry entry;

    for (size_t i = 0; i < MAX_ITEMS; i++, at += sizeof(entry)) {
        if (!heap_read(&vm->reader, at, &entry, sizeof(entry)) || !entry.name)
            break;
        if (heap_equals(&vm->reader, entry.name, name, sizeof(name)))
            return (uint32_t)entry.size;
    }
    return 0;
}

static void take_notes(struct hotspot *vm, struct hotspot_notes *notes)
{
    const uint32_t required = (1U << FIRST_OPTIONAL) - 1;
    uint64_t at = table(vm, "gHotSpotVMStructs");
    struct member_entry entry;
    uint32_t found = 0;

    for (size_t i = 0; i < MAX_ITEMS; i++, at += sizeof(entry)) {
        char type[NAME_BYTES] = "", name[NAME_BYTES] = "", both[2 * NAME_BYTES + 1];

        if (!heap_read(&vm->reader, at, &entry, sizeof(entry)) ||
            !heap_read(&vm->reader, entry.type, type, sizeof(type) - 1) ||
            !heap_read(&vm->reader, entry.name, name, sizeof(name) - 1))
            break;
        snprintf(both, sizeof(both), "%s::%s", type, name);
        for (size_t m = 0; m < MEMBER_COUNT; m++) {
            if (fnmatch(members[m], both, 0) != 0)
                continue;
            notes->at[m] =
                (uint32_t)(entry.is_static ? entry.address - vm->module->base : entry.offset);
            found |= 1U << m;
        }
    }
    /* Java 8 does not list ClassLoaderData::_klasses, which lies four words before _next. */
    if (!notes->at[LOADER_CLASSES])
        notes->at[LOADER_CLASSES] = notes->at[LOADER_NEXT] - 4 * WORD;
    notes->pool_bytes = find_pool_bytes(vm);

    /* If the dynamic loader has not yet filled the tables, a later scan tries again. */
    if (found)
        notes->state =
            (found & required) == required && notes->pool_bytes ? HOTSPOT_READY : HOTSPOT_UNKNOWN;
}

static uint64_t number(struct hotspot *vm, uint64_t owner, enum member member, size_t size)
{
    return heap_number(&vm->reader, owner + vm->notes->at[member], size);
}

static uint64_t word(struct hotspot *vm, uint64_t owner, enum member member)
{
    return number(vm, owner, member, WORD);
}

static void read_symbol(struct hotspot *vm, uint64_t symbol, char text[NAME_BYTES])
{
    size_t length = MIN(number(vm, symbol, SYMBOL_LENGTH, 2), NAME_BYTES - 1);

    if (!heap_read(&vm->reader, symbol + vm->notes->at[SYMBOL_TEXT], text, length))
        length = 0;
    text[length] = '\0';
}

static bool constant_is(struct hotspot *vm, uint64_t class, uint64_t index, const char *text)
{
    uint64_t pool = word(vm, class, CLASS_CONSTANTS) + vm->notes->pool_bytes;
    char theirs[NAME_BYTES];

    read_symbol(vm, heap_word(&vm->reader, pool + index * WORD), theirs);
    return strcmp(theirs, text) == 0;
}

/* A class has the pointer to its loader's next class just before the pointer to its loader. */
static void find_classes(struct hotspot *vm, uint64_t loader, const char *const *names,
                         uint64_t *classes, size_t count)
{
    uint64_t class = word(vm, loader, LOADER_CLASSES);

    for (size_t i = 0; class && i < MAX_ITEMS; i++, class = word(vm, class - WORD, CLASS_LOADER)) {
        char name[NAME_BYTES];

        read_symbol(vm, word(vm, class, CLASS_NAME), name);
        if (strcmp(name, "[B") == 0)
            vm->byte_array = class;
        for (size_t n = 0; n < count; n++)
            if (strcmp(name, names[n]) == 0)
                classes[n] = class;
    }
}

enum hotspot_state hotspot_open(struct hotspot *vm, struct scan *scan, const struct module *module,
                                const char *const *names, uint64_t *classes, size_t count)
{
    struct hotspot_notes *notes = (struct hotspot_notes *)module->notes;

    vm->scan = scan;
    vm->module = module;
    vm->notes = notes;
    vm->byte_array = 0;
    heap_reader_init(&vm->reader, scan, MAX_READS);
    memset(classes, 0, count * sizeof(*classes));
    if (notes->state == HOTSPOT_STARTING)
        take_notes(vm, notes);
    if (notes->state != HOTSPOT_READY)
        return notes->state;

    uint64_t loader = word(vm, word(vm, module->base, OBJECT_CLASS), CLASS_LOADER);
    uint64_t heap = word(vm, module->base, THE_HEAP);
    if (!loader || !heap)
        return HOTSPOT_STARTING;
    find_classes(vm, loader, names, classes, count);
    vm->heap.start = word(vm, heap, HEAP_RESERVED);
    vm->heap.end = vm->heap.start + word(vm, heap + WORD, HEAP_RESERVED) * WORD;
    vm->array_bytes = (uint8_t)(number(vm, vm->byte_array, CLASS_LAYOUT, 4) >> 16);
    vm->object_base = word(vm, module->base, OBJECT_BASE);
    vm->object_shift = number(vm, module->base, OBJECT_SHIFT, 1) % 32;
    vm->class_base = word(vm, module->base, CLASS_BASE);
    vm->class_shift = number(vm, module->base, CLASS_SHIFT, 1) % 32;
    return vm->byte_array ? HOTSPOT_READY : HOTSPOT_UNKNOWN;
}

bool hotspot_collects(struct hotspot *vm)
{
    return number(vm, word(vm, vm->module->base, THE_HEAP), HEAP_COLLECTS, 1);
}

/* Reads a number in HotSpot's UNSIGNED5 coding, which takes up to five bytes. */
static uint32_t next_unsigned(struct hotspot *vm, uint64_t *at)
{
    enum { MAX_BYTES = 5, FIRST_HIGH = 192, BITS = 6 };
    uint32_t value = 0;

    for (unsigned i = 0; i < MAX_BYTES; i++) {
        uint32_t byte = (uint32_t)heap_number(&vm->reader, (*at)++, 1);

        value += (byte - 1) << i * BITS;
        if (byte < FIRST_HIGH)
            break;
    }
    return value;
}

/*
 * From Java 21 on, a class's fields are a stream of numbers. Each field has a name, a signature, an
 * offset, two sets of flags, and up to three more numbers.
 */
static uint32_t field_in_stream(struct hotspot *vm, uint64_t class, const char *name)
{
    enum { NAME, OFFSET = 2, FLAGS = 4, NUMBERS, FLAGS_WITH_NUMBER = 0x15 };
    uint64_t at = word(vm, class, CLASS_FIELD_STREAM) + sizeof(uint32_t);
    uint32_t count = next_unsigned(vm, &at);

    next_unsigned(vm, &at);
    for (uint32_t i = 0; i < MIN(count, MAX_ITEMS); i++) {
        uint32_t field[NUMBERS];

        for (size_t n = 0; n < NUMBERS; n++)
            field[n] = next_unsigned(vm, &at);
        if (constant_is(vm, class, field[NAME], name))
            return field[OFFSET];
        for (int n = __builtin_popcount(field[FLAGS] & FLAGS_WITH_NUMBER); n > 0; n--)
            next_unsigned(vm, &at);
    }
    return 0;
}

static uint32_t field_in_array(struct hotspot *vm, uint64_t class, const char *name)
{
    struct {
        uint16_t access, name, signature, value;
        uint32_t tagged_offset;
    } field;
    uint64_t array = word(vm, class, CLASS_FIELD_ARRAY);
    uint64_t count = heap_number(&vm->reader, array, 2) * sizeof(uint16_t) / sizeof(field);

    for (uint64_t at = array + sizeof(uint32_t); count > 0; count--, at += sizeof(field))
        if (heap_read(&vm->reader, at, &field, sizeof(field)) &&
            constant_is(vm, class, field.name, name))
            return field.tagged_offset >> 2;
    return 0;
}

uint32_t hotspot_field(struct hotspot *vm, uint64_t class, const char *name)
{
    if (!class)
        return 0;
    return vm->notes->at[CLASS_FIELD_STREAM] ? field_in_stream(vm, class, name)
                                             : field_in_array(vm, class, name);
}

static uint64_t in_heap(const struct hotspot *vm, uint64_t address)
{
    return address % WORD == 0 && range_contains(vm->heap, address) &&
                   scan_is_data(vm->scan, address)
               ? address
               : 0;
}

uint64_t hotspot_object_at(struct hotspot *vm, uint64_t field)
{
    uint64_t reference = heap_number(&vm->reader, field, REFERENCE_BYTES);

    return reference ? in_heap(vm, vm->object_base + (reference << vm->object_shift)) : 0;
}

/* Older versions point to the object, and newer versions to a slot that points to the object. */
static uint64_t object_of(struct hotspot *vm, uint64_t owner, enum member member)
{
    uint64_t pointer = word(vm, owner, member);

    return in_heap(vm,
                   range_contains(vm->heap, pointer) ? pointer : heap_word(&vm->reader, pointer));
}

uint64_t hotspot_static(struct hotspot *vm, uint64_t class, const char *name)
{
    uint32_t offset = hotspot_field(vm, class, name);
    uint64_t mirror = offset ? object_of(vm, class, CLASS_MIRROR) : 0;

    return mirror ? hotspot_object_at(vm, mirror + offset) : 0;
}

/* These two say which 32-bit word of an object contains its class, and from which bit on. */
static unsigned class_index(const struct hotspot *vm)
{
    return vm->array_bytes == COMPACT_ARRAY_BYTES ? 1 : 2;
}

static unsigned class_position(const struct hotspot *vm)
{
    return vm->array_bytes == COMPACT_ARRAY_BYTES ? COMPACT_CLASS_SHIFT : 0;
}

uint64_t hotspot_class_of(struct hotspot *vm, uint64_t object)
{
    uint64_t at = object + (uint64_t)class_index(vm) * REFERENCE_BYTES;
    uint64_t id = heap_number(&vm->reader, at, REFERENCE_BYTES) >> class_position(vm);

    return object && id ? vm->class_base + (id << vm->class_shift) : 0;
}

bool hotspot_name_begins(struct hotspot *vm, uint64_t class, const char *prefix)
{
    char name[NAME_BYTES];

    read_symbol(vm, word(vm, class, CLASS_NAME), name);
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

struct range hotspot_bytes(struct hotspot *vm, uint64_t object)
{
    uint64_t start = object + vm->array_bytes;
    uint64_t end = start + heap_number(&vm->reader, start - sizeof(uint32_t), sizeof(uint32_t));

    return hotspot_class_of(vm, object) == vm->byte_array && scan_is_data(vm->scan, end - 1)
               ? (struct range){ start, end }
               : (struct range){ 0 };
}

enum hotspot_lock hotspot_lock_of(struct hotspot *vm, uint64_t object)
{
    return (enum hotspot_lock)(heap_word(&vm->reader, object) & LOCK_OBJECT_MOVED);
}

size_t hotspot_methods_run(struct hotspot *vm, uint64_t class, const char *name,
                           const char *signature)
{
    uint64_t methods = word(vm, class, CLASS_METHODS);
    size_t run = 0;

    for (uint64_t i = heap_number(&vm->reader, methods, 2); i > 0; i--) {
        uint64_t method = heap_word(&vm->reader, methods + i * WORD);
        uint64_t body = word(vm, method, METHOD_BODY);

        run +=
            word(vm, method, METHOD_COUNTERS) &&
            (!name || constant_is(vm, class, number(vm, body, BODY_NAME, 2), name)) &&
            (!signature || constant_is(vm, class, number(vm, body, BODY_SIGNATURE, 2), signature));
    }
    return run;
}

static void visit_thread(struct hotspot *vm, uint64_t thread, object_visitor *visit, void *context)
{
    uint64_t object = object_of(vm, thread, THREAD_OBJECT);

    if (object)
        visit(vm, object, context);
}

void hotspot_threads(struct hotspot *vm, object_visitor *visit, void *context)
{
    enum { LIST_LENGTH_AT = 4, LIST_THREADS_AT = 16 };

    if (vm->notes->at[THREAD_LIST]) {
        uint64_t list = word(vm, vm->module->base, THREAD_LIST);
        uint64_t threads = heap_word(&vm->reader, list + LIST_THREADS_AT);
        uint64_t count = heap_number(&vm->reader, list + LIST_LENGTH_AT, sizeof(uint32_t));

        for (uint64_t i = 0; i < MIN(count, MAX_ITEMS); i++)
            visit_thread(vm, heap_word(&vm->reader, threads + i * WORD), visit, context);
    } else if (vm->notes->at[FIRST_THREAD]) {
        uint64_t thread = word(vm, vm->module->base, FIRST_THREAD);

        for (size_t i = 0; thread && i < MAX_ITEMS; i++, thread = word(vm, thread, THREAD_NEXT))
            visit_thread(vm, thread, visit, context);
    }
}

struct instance_search {
    struct hotspot *vm;
    uint32_t id;
    object_visitor *visit;
    void *context;
};

static void search_range(struct scan *scan, struct range range, void *context)
{
    const struct instance_search *search = context;
    const unsigned index = class_index(search->vm);
    const unsigned position = class_position(search->vm);
    const uint32_t id = search->id;
    uint32_t words[SEARCH_BYTES / REFERENCE_BYTES];

    for (uint64_t at = range.start; at < range.end; at += SEARCH_BYTES) {
        size_t count = MIN(SEARCH_BYTES, range.end - at) / REFERENCE_BYTES;

        if (!scan_read(scan, at, words, count * REFERENCE_BYTES))
            continue;
        for (size_t i = index % 2; i < count; i += 2)
            if (words[i] >> position == id)
                search->visit(search->vm, at + (i - index) * REFERENCE_BYTES, search->context);
    }
}

void hotspot_instances(struct hotspot *vm, uint64_t class, object_visitor *visit, void *context)
{
    uint32_t id = (uint32_t)((class - vm->class_base) >> vm->class_shift);
    struct instance_search search = { vm, id, visit, context };
    struct range mapping;

    for (uint64_t at = vm->heap.start; at < vm->heap.end; at = mapping.end) {
        mapping = scan_mapping(vm->scan, at);
        if (!mapping.end)
            break;
        if (scan_is_data(vm->scan, at))
            scan_touched(vm->scan, (struct range){ at, MIN(mapping.end, vm->heap.end) },
                         search_range, &search);
    }
}
