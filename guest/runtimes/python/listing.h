/* The list of a Python process's unseeded generators, in its table. Callers hold the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x03090000
#include <Python.h>

#include "guest/runtimes/python/table.h"

#include <stdbool.h>

/* The process has one table, which serves its main interpreter. */
extern struct table table __attribute__((visibility("hidden")));

/* Empties the list when the interpreter ends. It calls no function of Python's. */
void listing_close(void);

/* Sets MARK_* bits for a library. This function alone needs no GIL. */
void listing_mark(enum library library, uint8_t mark);

/* Returns a number that the agent changes at each renewal. */
uint64_t listing_generation(void);

/*
 * Lists a generator whose seed was drawn when listing_generation() was `since`. If a renewal has
 * come in between, the state is renewed here. The entry takes over the reference to
 * `weak_reference`, which may be NULL.
 */
void listing_put(enum library library, const void *key, PyObject *weak_reference,
                 const struct table_range ranges[TABLE_RANGES], uint64_t since);

/* Removes a generator from the list. Returns whether it was listed. */
bool listing_drop(const void *key);
