/*
 * The classes and objects of a HotSpot JVM, from Java 8 on. Where things are comes from the tables
 * that it exports for debuggers, `gHotSpotVMStructs` and `gHotSpotVMTypes`.
 */
#pragma once

#include "guest/agent/generators/heap_reader.h"

struct hotspot {
    struct scan *scan;
    const struct module *module;
    const struct hotspot_notes *notes;
    struct heap_reader reader;
    struct range heap;
    uint64_t byte_array;  /* the class */
    unsigned array_bytes; /* of an array's header */
    uint64_t object_base, object_shift, class_base, class_shift;
};

enum hotspot_state {
    HOTSPOT_STARTING, /* no Java code has run yet */
    HOTSPOT_UNKNOWN,  /* its tables lack something */
    HOTSPOT_READY,
};

/* Looks up `count` classes of the JDK, such as "java/lang/Thread". One that is not loaded is 0. */
enum hotspot_state hotspot_open(struct hotspot *vm, struct scan *scan, const struct module *module,
                                const char *const *names, uint64_t *classes, size_t count);

/* Whether a collection has stopped the program, so that objects may be moving. */
bool hotspot_collects(struct hotspot *vm);

/* Where a field is in an object, or a static one in its class's Class object. 0 if there is none.
 */
uint32_t hotspot_field(struct hotspot *vm, uint64_t class, const char *name);

/* The object that a field refers to, or 0. References must be compressed, as they are by default.
 */
uint64_t hotspot_object_at(struct hotspot *vm, uint64_t field);

/* The object in a static field, or 0. */
uint64_t hotspot_static(struct hotspot *vm, uint64_t class, const char *name);

uint64_t hotspot_class_of(struct hotspot *vm, uint64_t object);
bool hotspot_name_begins(struct hotspot *vm, uint64_t class, const char *prefix);

/* The elements of a byte[], or an empty range if the object is none. */
struct range hotspot_bytes(struct hotspot *vm, uint64_t object);

enum hotspot_lock { LOCK_HELD, LOCK_FREE, LOCK_INFLATED, LOCK_OBJECT_MOVED };

enum hotspot_lock hotspot_lock_of(struct hotspot *vm, uint64_t object);

/*
 * How many of the class's methods have ever run, of those with this name and this signature. NULL
 * stands for any. A JVM without a compiler (-Xint) keeps no record, so that all counts are 0.
 */
size_t hotspot_methods_run(struct hotspot *vm, uint64_t class, const char *name,
                           const char *signature);

typedef void object_visitor(struct hotspot *vm, uint64_t object, void *context);

/* Visits each platform thread's Thread. */
void hotspot_threads(struct hotspot *vm, object_visitor *visit, void *context);

/*
 * Visits all that has the header of an instance of the class, garbage included. This reads every
 * page of the heap that was ever used, since nothing else leads to an arbitrary object.
 */
void hotspot_instances(struct hotspot *vm, uint64_t class, object_visitor *visit, void *context);
