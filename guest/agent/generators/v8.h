/*
 * The objects of V8 as Node builds it, with tagged values of 64 bits. The numbers that change
 * between versions come from the `v8dbg_` symbols, which V8 exports for debuggers.
 */
#pragma once

#include "guest/agent/generators/heap_reader.h"
#include "guest/agent/generators/threads.h"

enum { V8_WORD = sizeof(uint64_t), V8_ARRAY_HEADER = 2 * V8_WORD };

enum v8_constant {
    V8_FIRST_CONTEXT,
    V8_LAST_CONTEXT,
    V8_BYTE_ARRAY,
    V8_DOUBLE_ARRAY,
    V8_PROPERTY_ARRAY,
    V8_JS_OBJECT,
    V8_JS_MAP,
    V8_TYPED_ARRAY,
    V8_EMBEDDER_DATA_AT,
    V8_FUNCTION_CONTEXT_AT,
    V8_VIEW_LENGTH_AT,
    V8_VIEW_DATA_AT,
    V8_CONTEXT_CELL, /* only from V8 14 on */
    V8_CONSTANT_COUNT,
};

enum { V8_PATH_STEPS = 8 };

/* What is known of one build, kept in the module's notes. An offset of 0 is not known yet. */
struct __attribute__((may_alias)) v8_notes {
    enum { V8_NOT_READ, V8_READABLE, V8_UNREADABLE } state;
    uint16_t constants[V8_CONSTANT_COUNT];
    uint16_t path[V8_PATH_STEPS]; /* for each step to Node's caches, the slot that served last */
    bool isolate_in_keys;
    bool isolate_in_locals;
    uint32_t isolate_local_at; /* in a thread's local variables */
    uint32_t contexts_at;      /* in an isolate: the head of its list of native contexts */
    uint32_t seeder_at;        /* in an isolate: its RandomNumberGenerator */
    uint32_t math_at;          /* in a native context: Math.random's index, state and cache */
    uint64_t seed_flag;        /* in the file: the value of --random-seed */
};

struct v8 {
    struct scan *scan;
    const struct module *module;
    struct v8_notes *notes;
    struct heap_reader reader;
};

/*
 * Prepares `v8`. Returns false if this build's objects cannot be read, as with Electron's
 * compressed pointers.
 */
bool v8_open(struct v8 *v8, struct scan *scan, const struct module *module);

/* Fills `out` with the isolates that threads have entered, and returns their number. */
size_t v8_isolates(struct v8 *v8, uint64_t *out, size_t capacity);

/* These walk an isolate's native contexts, and return 0 after the last. */
uint64_t v8_first_context(struct v8 *v8, uint64_t isolate);
uint64_t v8_next_context(struct v8 *v8, uint64_t context);

/* Returns the untagged address of the object in a slot, even if a collection has moved it, or 0. */
uint64_t v8_object_at(struct v8 *v8, uint64_t slot);

/* Returns the object's instance type, or UINT16_MAX if there is no object at the address. */
uint16_t v8_type(struct v8 *v8, uint64_t object);

bool v8_is(struct v8 *v8, uint64_t object, enum v8_constant type);
bool v8_is_context(struct v8 *v8, uint64_t object);
bool v8_is_js_object(struct v8 *v8, uint64_t object);
bool v8_is_string(struct v8 *v8, uint64_t object, const char *text);

/* These return the length of an array or a context, and the range of its slots. */
uint32_t v8_length(struct v8 *v8, uint64_t array);
struct range v8_elements(struct v8 *v8, uint64_t array);

/* A JavaScript object has some property values inline, and the rest in a separate array. */
struct range v8_inner_properties(struct v8 *v8, uint64_t object);
struct range v8_outer_properties(struct v8 *v8, uint64_t object);

/* Whether a thread is busy in native code, which unlike compiled JavaScript is not writable. */
bool v8_runs_native_code(const struct v8 *v8, const struct thread *thread);
