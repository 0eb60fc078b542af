/* The list of a Python process's unseeded generators, in its table. Callers hold the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x03090000
#include <Python.h>

#include "guest/runtimes/python/table.h"

#include <stdbool.h>

/* One for the process, like the interpreter's own state. */
extern struct table table __attribute__((visibility("hidden")));

/* For the end of the interpreter. Calls nothing of Python's. */
void listing_close(void);

/* This one needs no GIL. */
void listing_mark(enum library library, uint8_t mark);

uint64_t listing_generation(void);

/*
 * Lists a generator whose seed was drawn when listing_generation() was `since`. If a fork has come
 * between, its state is renewed here. Takes `weak_reference`, which may be NULL, and keeps it with
 * the entry.
 */
void listing_put(enum library library, const void *key, PyObject *weak_reference,
                 const struct table_range ranges[TABLE_RANGES], uint64_t since);

/* Returns whether it was listed. */
bool listing_drop(const void *key);
