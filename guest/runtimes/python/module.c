/* The module _ramet, which _ramet.pyi describes, and the loading of the modules that use it. */
#include "guest/runtimes/python/module.h"

/* sources.S defines these. */
#pragma GCC visibility push(hidden)
extern const char common_source[], numpy_source[], torch_source[];
#pragma GCC visibility pop

static PyObject *ramet;
static PyObject *common;

static PyObject *put(PyObject *module, PyObject *args)
{
    struct table_range ranges[TABLE_RANGES] = { 0 };
    unsigned long since;
    PyObject *generator;
    PyObject *list;
    int library;

    (void)module;
    if (!PyArg_ParseTuple(args, "iOO!k", &library, &generator, &PyList_Type, &list, &since))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(list) && i < TABLE_RANGES; i++)
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "kkk", &ranges[i].address, &ranges[i].size,
                              &ranges[i].value))
            return NULL;
    listing_put(library, generator, NULL, ranges, since);
    return Py_BuildValue("");
}

static PyObject *drop(PyObject *module, PyObject *generator)
{
    (void)module;
    return PyBool_FromLong(listing_drop(generator));
}

static PyObject *generation(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return Py_BuildValue("k", listing_generation());
}

static PyObject *mark(PyObject *module, PyObject *args)
{
    int library;
    uint8_t bit;

    (void)module;
    if (!PyArg_ParseTuple(args, "ib", &library, &bit))
        return NULL;
    if (bit == MARK_HOOKED)
        __atomic_fetch_and(&table.marks[library], ~MARK_SEEDED, __ATOMIC_SEQ_CST);
    listing_mark(library, bit);
    return Py_BuildValue("");
}

static PyObject *set_code(PyObject *module, PyObject *args)
{
    unsigned long index;
    unsigned long address;

    (void)module;
    if (!PyArg_ParseTuple(args, "kk", &index, &address))
        return NULL;
    table.codes[index % TABLE_CODES] = address;
    return Py_BuildValue("");
}

static PyObject *keep_for_ever(PyObject *module, PyObject *object)
{
    (void)module;
    Py_IncRef(object);
    return Py_BuildValue("");
}

static PyObject *memory_at(PyObject *module, PyObject *args)
{
    unsigned long address;
    Py_ssize_t size;

    (void)module;
    return PyArg_ParseTuple(args, "kn", &address, &size)
               ? PyBytes_FromStringAndSize((const char *)address, size)
               : NULL;
}

/* Only a flag keeps Python from changing a compiled type, so the flag is flipped for the call. */
bool module_patch_type(PyObject *type, const char *name, PyObject *value)
{
    unsigned long *flags = (unsigned long *)((char *)type + TYPE_FLAGS_OFFSET);
    unsigned long before = *flags;

    if (before != PyType_GetFlags((PyTypeObject *)type)) {
        PyErr_SetString(PyExc_TypeError, "a type has another layout here");
        return false;
    }

    /* Python 3.9 has no flag for immutable types, and goes by whether the type is on the heap. */
    bool has_flag = PyType_GetFlags(&PyType_Type) & TYPE_IMMUTABLE;
    unsigned long flipped = has_flag ? before & TYPE_IMMUTABLE : ~before & TYPE_ON_HEAP;
    *flags ^= flipped;
    int result = PyObject_SetAttrString(type, name, value);
    *flags ^= flipped;

    /* Cython may give a type a vectorcall shortcut, which would skip a patched __init__. */
    *(void **)((char *)type + TYPE_VECTORCALL_OFFSET) = NULL;
    return result == 0;
}

static PyObject *patch(PyObject *module, PyObject *args)
{
    PyObject *type;
    const char *name;
    PyObject *value;

    (void)module;
    if (!PyArg_ParseTuple(args, "O!sO", &PyType_Type, &type, &name, &value))
        return NULL;
    return module_patch_type(type, name, value) ? Py_BuildValue("") : NULL;
}

/* Returns a new module that has run `source`. */
static PyObject *run(const char *name, const char *source)
{
    PyObject *module = PyModule_New(name);
    PyObject *globals = module ? PyModule_GetDict(module) : NULL;
    bool ready = globals && PyDict_SetItemString(globals, "_ramet", ramet) == 0 &&
                 PyDict_SetItemString(globals, "common", common ? common : Py_None) == 0 &&
                 PyDict_SetItemString(globals, "__builtins__", PyEval_GetBuiltins()) == 0;
    PyObject *code = ready ? Py_CompileString(source, name, Py_file_input) : NULL;
    PyObject *result = code ? PyEval_EvalCode(code, globals, globals) : NULL;

    Py_DecRef(code);
    Py_DecRef(result);
    if (!result)
        Py_DecRef(module);
    return result ? module : NULL;
}

static PyObject *load_hook(PyObject *module, PyObject *library)
{
    (void)module;
    return PyLong_AsLong(library) == LIBRARY_NUMPY ? run("<ramet's NumPy hook>", numpy_source)
                                                   : run("<ramet's PyTorch hook>", torch_source);
}

static PyObject *make_ramet(void)
{
    static PyMethodDef functions[] = {
        { "put", put, METH_VARARGS, NULL },
        { "drop", drop, METH_O, NULL },
        { "generation", generation, METH_NOARGS, NULL },
        { "mark", mark, METH_VARARGS, NULL },
        { "set_code", set_code, METH_VARARGS, NULL },
        { "keep_for_ever", keep_for_ever, METH_O, NULL },
        { "memory_at", memory_at, METH_VARARGS, NULL },
        { "patch", patch, METH_VARARGS, NULL },
        { "load_hook", load_hook, METH_O, NULL },
        { 0 },
    };
    PyObject *module = PyModule_New("_ramet");

    if (module && PyModule_AddFunctions(module, functions) == 0 &&
        PyModule_AddIntConstant(module, "NUMPY", LIBRARY_NUMPY) == 0 &&
        PyModule_AddIntConstant(module, "TORCH", LIBRARY_TORCH) == 0 &&
        PyModule_AddIntConstant(module, "HOOKED", MARK_HOOKED) == 0 &&
        PyModule_AddIntConstant(module, "SEEDED", MARK_SEEDED) == 0 &&
        PyModule_AddIntConstant(module, "FAILED", MARK_FAILED) == 0 &&
        PyModule_AddIntConstant(module, "RANDOM", (long)TABLE_RANDOM) == 0)
        return module;
    Py_DecRef(module);
    return NULL;
}

bool module_hook_later(enum library library, PyObject *created)
{
    if (!ramet)
        ramet = make_ramet();
    if (ramet && !common)
        common = run("<ramet's hook>", common_source);

    PyObject *result =
        common ? PyObject_CallMethod(common, "after_loading", "iO", library, created) : NULL;
    Py_DecRef(result);
    return result;
}

void module_close(void)
{
    ramet = common = NULL;
}
