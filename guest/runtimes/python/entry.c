/*
 * The hook's entry point, for any CPython from 3.9 on, through the stable ABI. Python calls the
 * entry, with the GIL, whenever it creates a module for a source file and before that file runs. A
 * program that imports no generator pays only for a few comparisons.
 */
#include "guest/runtimes/python/module.h"
#include "guest/runtimes/python/random.h"

#define TEXT(token) #token
#define EXPANDED_TEXT(macro) TEXT(macro)

/* Emits a struct table_locator, and right after it the entry point. */
__asm__(".pushsection .text\n"
        ".balign 16\n"
        ".quad " EXPANDED_TEXT(TABLE_MAGIC) ", table - entry\n"
                                            ".globl entry\n"
                                            ".hidden entry\n"
                                            "entry: jmp initialise_module\n"
                                            ".popsection");

static const char *const module_names[LIBRARY_COUNT] = {
    [LIBRARY_RANDOM] = "random",
    [LIBRARY_NUMPY] = "numpy.random",
    [LIBRARY_TORCH] = "torch",
};

static bool closes_at_exit;

/* Resets the hook, since a program that embeds Python may start the interpreter again. */
static void close_hook(void)
{
    listing_close();
    module_close();
    closes_at_exit = false;
}

/* A library that was imported before the hook came may have been seeded, and no record tells. */
static void mark_missed_libraries(void)
{
    PyObject *modules = PySys_GetObject("modules");

    for (int i = 0; i < LIBRARY_COUNT; i++)
        if (modules && PyDict_GetItemString(modules, module_names[i]))
            listing_mark(i, MARK_MISSED);
    __atomic_store_n(&table.late, 0, __ATOMIC_SEQ_CST);
}

static void hook_library(enum library library, PyObject *module)
{
    if (!closes_at_exit)
        closes_at_exit = Py_AtExit(close_hook) == 0;

    /* NumPy and PyTorch keep their generators when their modules are imported anew. */
    if (library != LIBRARY_RANDOM && table.marks[library])
        return;
    if (!closes_at_exit ||
        !(library == LIBRARY_RANDOM ? random_install() : module_hook_later(library, module)))
        listing_mark(library, MARK_FAILED);
}

__attribute__((used)) static int initialise_module(PyObject *module, PyObject *args,
                                                   PyObject *keywords)
{
    if (((initproc)table.original_init)(module, args, keywords) < 0)
        return -1;
    if (PyTuple_Size(args) < 1)
        return 0;

    /* One list cannot serve two interpreters, which may not even share a lock. */
    bool main_interpreter = PyInterpreterState_GetID(PyInterpreterState_Get()) == 0;
    if (main_interpreter && table.late)
        mark_missed_libraries();

    /* original_init has checked that the module's name is a string. */
    for (int i = 0; i < LIBRARY_COUNT; i++) {
        if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(args, 0), module_names[i]) != 0)
            continue;
        if (main_interpreter)
            hook_library(i, module);
        else
            listing_mark(i, MARK_MISSED);
    }

    /*
     * After an error the library loads without the hook, and the report says so. An exception such
     * as KeyboardInterrupt is passed on.
     */
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return PyErr_Occurred() ? -1 : 0;
}
