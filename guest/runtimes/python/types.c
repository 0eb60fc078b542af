#include "guest/runtimes/python/types.h"

/* Python refuses to change a compiled type by a flag alone, so that is set aside for the call. */
bool types_patch(PyObject *type, const char *name, PyObject *value)
{
    unsigned long *flags = (unsigned long *)((char *)type + TYPE_FLAGS_OFFSET);
    unsigned long before = *flags;

    if (before != PyType_GetFlags((PyTypeObject *)type)) {
        PyErr_SetString(PyExc_TypeError, "a type has another layout here");
        return false;
    }

    /* 3.9 has no flag for this, and goes by whether the type is on the heap. */
    bool has_flag = PyType_GetFlags(&PyType_Type) & TYPE_IMMUTABLE;
    unsigned long flipped = has_flag ? before & TYPE_IMMUTABLE : ~before & TYPE_ON_HEAP;
    *flags ^= flipped;
    int result = PyObject_SetAttrString(type, name, value);
    *flags ^= flipped;

    /* Cython gives a type an optional shortcut for calls to it, which skips a new __init__. */
    *(void **)((char *)type + TYPE_VECTORCALL_OFFSET) = NULL;
    return result == 0;
}
