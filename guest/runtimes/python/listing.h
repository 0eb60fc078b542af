/* The list of a Python process's unseeded generators, in its table. Callers hold the GIL. */
#pragma once

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x03090000
#include <Python.h>

#include "runtimes/table.h"

#include <stdbool.h>

/* False if the table cannot be mapped. */
bool listing_open(void);

/* For the end of the interpreter. Calls nothing of Python's. */
void listing_close(void);

void listing_mark(uint64_t flag);
uint64_t listing_renewals(void);

/*
 * Lists a generator whose seed was drawn when listing_renewals() was `since`. If a fork has come
 * between, its state is renewed here. Takes `keeper`, which may be NULL, and keeps it with the
 * entry.
 */
void listing_put(const void *key, PyObject *keeper, const struct table_range ranges[TABLE_RANGES],
                 uint64_t since);

/* Returns whether it was listed. */
bool listing_drop(const void *key);
