/*
 * The module _ramet, for any CPython from 3.9 on, through the stable ABI. It is C because it loads
 * at every start, and Python source in a read-only folder would be compiled each time.
 *
 * It hooks `random` at once. It is also an import finder, which hands numpy.random to
 * numpy_hook.py; _ramet.pyi describes what it offers to that.
 */
#include "runtimes/python/random.h"
#include "runtimes/system.h"

static PyObject *find_spec(PyObject *module, PyObject *args, PyObject *keywords)
{
    PyObject *name = PyTuple_Size(args) > 0 ? PyTuple_GetItem(args, 0) : NULL;

    (void)module;
    if (!name || !PyType_IsSubtype(Py_TYPE(name), &PyUnicode_Type) ||
        PyUnicode_CompareWithASCIIString(name, "numpy.random") != 0)
        return Py_BuildValue("");

    PyObject *hook = PyImport_ImportModule("_ramet.numpy_hook");
    PyObject *find = hook ? PyObject_GetAttrString(hook, "find_spec") : NULL;
    PyObject *spec = find ? PyObject_Call(find, args, keywords) : NULL;

    Py_DecRef(hook);
    Py_DecRef(find);
    if (spec || !PyErr_ExceptionMatches(PyExc_Exception))
        return spec;
    PyErr_Clear(); /* NumPy then loads without the hook, and the report says so */
    return Py_BuildValue("");
}

static PyObject *put(PyObject *module, PyObject *args)
{
    struct table_range ranges[TABLE_RANGES] = { 0 };
    unsigned long long since;
    PyObject *generator;
    PyObject *list;

    (void)module;
    if (!PyArg_ParseTuple(args, "OO!K", &generator, &PyList_Type, &list, &since))
        return NULL;
    for (Py_ssize_t i = 0; i < PyList_Size(list) && i < TABLE_RANGES; i++)
        if (!PyArg_ParseTuple(PyList_GetItem(list, i), "kk", &ranges[i].address, &ranges[i].size))
            return NULL;
    listing_put(generator, NULL, ranges, since);
    return Py_BuildValue("");
}

static PyObject *drop(PyObject *module, PyObject *generator)
{
    (void)module;
    return PyBool_FromLong(listing_drop(generator));
}

static PyObject *renewals(PyObject *module, PyObject *unused)
{
    (void)module;
    (void)unused;
    return PyLong_FromUnsignedLong(listing_renewals());
}

static PyObject *keep_for_ever(PyObject *module, PyObject *object)
{
    (void)module;
    Py_IncRef(object);
    return Py_BuildValue("");
}

static PyObject *memory_of(PyObject *module, PyObject *object)
{
    long size = attribute_number((PyObject *)Py_TYPE(object), "__basicsize__");

    (void)module;
    return size < 0 ? NULL : PyBytes_FromStringAndSize((const char *)object, size);
}

/* Python refuses to change a compiled type by a flag alone, so that is set aside for the call. */
static PyObject *patch(PyObject *module, PyObject *args)
{
    enum { FLAGS_OFFSET = 168, IMMUTABLE = 1 << 8, HEAP = 1 << 9 };
    PyObject *type;
    PyObject *name;
    PyObject *value;

    (void)module;
    if (!PyArg_ParseTuple(args, "O!UO", &PyType_Type, &type, &name, &value))
        return NULL;

    unsigned long *flags = (unsigned long *)((char *)type + FLAGS_OFFSET);
    unsigned long before = *flags;
    if (before != PyType_GetFlags((PyTypeObject *)type))
        return PyErr_Format(PyExc_TypeError, "a type has another layout here");

    /* 3.9 has no flag for this, and goes by whether the type is on the heap. */
    bool has_flag = PyType_GetFlags(&PyType_Type) & IMMUTABLE;
    unsigned long flipped = has_flag ? before & IMMUTABLE : ~before & HEAP;
    *flags ^= flipped;
    int result = PyObject_SetAttr(type, name, value);
    *flags ^= flipped;
    return result < 0 ? NULL : Py_BuildValue("");
}

static PyObject *numpy_hooked(PyObject *module, PyObject *passed)
{
    (void)module;
    listing_mark(passed == Py_True ? TABLE_NUMPY : TABLE_REFUSED);
    return Py_BuildValue("");
}

static PyMethodDef functions[] = {
    { "find_spec", (PyCFunction)(void (*)(void))find_spec, METH_VARARGS | METH_KEYWORDS, NULL },
    { "put", put, METH_VARARGS, NULL },
    { "drop", drop, METH_O, NULL },
    { "renewals", renewals, METH_NOARGS, NULL },
    { "keep_for_ever", keep_for_ever, METH_O, NULL },
    { "memory_of", memory_of, METH_O, NULL },
    { "patch", patch, METH_VARARGS, NULL },
    { "numpy_hooked", numpy_hooked, METH_O, NULL },
    { 0 },
};

static bool add_finder(PyObject *module)
{
    PyObject *path = Py_BuildValue("[s]", RUNTIME_DIR "/python");
    PyObject *finders = PySys_GetObject("meta_path");
    bool done = path && finders && PyObject_SetAttrString(module, "__path__", path) == 0 &&
                PyList_Insert(finders, 0, module) == 0;

    Py_DecRef(path);
    return done;
}

EXPORTED PyObject *PyInit__ramet(void);

PyObject *PyInit__ramet(void)
{
    static struct PyModuleDef definition = {
        PyModuleDef_HEAD_INIT,
        .m_name = "_ramet",
        .m_doc = "Has ramet renew unseeded generators when this sandbox is forked.",
        .m_size = -1,
        .m_methods = functions,
    };

    /* One list cannot serve two interpreters, which may not even share a lock. */
    if (PyInterpreterState_GetID(PyInterpreterState_Get()) != 0 || !listing_open())
        return PyErr_Format(PyExc_ImportError, "ramet's hook does not serve this interpreter");

    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    if (Py_AtExit(listing_close) == 0 && random_install() && add_finder(module)) {
        listing_mark(TABLE_PYTHON);
    } else {
        PyErr_Clear();
        listing_mark(TABLE_REFUSED);
    }
    return module;
}
