/*
 * Reads the classes and objects of a HotSpot JVM, from Java 8 on. The offsets of their fields come
 * from the tables that the JVM exports for debuggers, `gHotSpotVMStructs` and `gHotSpotVMTypes`.
 */
#pragma once

#include "guest/agent/generators/heap_reader.h"

struct hotspot {
    struct scan *scan;
    const struct module *module;
    const struct hotspot_notes *notes;
    struct heap_reader reader;
    struct range heap;
    uint64_t byte_array;  /* the class of byte[] */
    unsigned array_bytes; /* the size of an array's header */
    uint64_t object_base, object_shift, class_base, class_shift;
};

enum hotspot_state {
    HOTSPOT_STARTING, /* no Java code has run yet */
    HOTSPOT_UNKNOWN,  /* the JVM's tables lack a member that is needed */
    HOTSPOT_READY,
};

/*
 * Prepares `vm`, and looks up `count` classes of the JDK by name, such as "java/lang/Thread". A
 * class that is not loaded gets 0 in `classes`.
 */
enum hotspot_state hotspot_open(struct hotspot *vm, struct scan *scan, const struct module *module,
                                const char *const *names, uint64_t *classes, size_t count);

/* Whether a collection has stopped the program, so that objects may be moving. */
bool hotspot_collects(struct hotspot *vm);

/*
 * Returns a field's offset in an instance, or a static field's offset in the Class object. Returns
 * 0 if the class has no such field.
 */
uint32_t hotspot_field(struct hotspot *vm, uint64_t class, const char *name);

/*
 * Returns the object that a field refers to, or 0. It reads only compressed references, which are
 * the default.
 */
uint64_t hotspot_object_at(struct hotspot *vm, uint64_t field);

/* Returns the object in a static field, or 0. */
uint64_t hotspot_static(struct hotspot *vm, uint64_t class, const char *name);

uint64_t hotspot_class_of(struct hotspot *vm, uint64_t object);
bool hotspot_name_begins(struct hotspot *vm, uint64_t class, const char *prefix);

/* Returns the elements of a byte[], or an empty range if the object is not a byte[]. */
struct range hotspot_bytes(struct hotspot *vm, uint64_t object);

enum hotspot_lock { LOCK_HELD, LOCK_FREE, LOCK_INFLATED, LOCK_OBJECT_MOVED };

enum hotspot_lock hotspot_lock_of(struct hotspot *vm, uint64_t object);

/*
 * Counts the class's methods with this name and signature that have ever run. NULL matches any name
 * or signature. A JVM without a compiler (-Xint) keeps no record, and the count is then 0.
 */
size_t hotspot_methods_run(struct hotspot *vm, uint64_t class, const char *name,
                           const char *signature);

typedef void object_visitor(struct hotspot *vm, uint64_t object, void *context);

/* Visits the Thread object of each platform thread. */
void hotspot_threads(struct hotspot *vm, object_visitor *visit, void *context);

/*
 * Visits everything that has the header of an instance of the class, garbage included. This reads
 * every page of the heap that was ever used, since nothing else leads to an arbitrary object.
 */
void hotspot_instances(struct hotspot *vm, uint64_t class, object_visitor *visit, void *context);
