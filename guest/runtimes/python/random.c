/*
 * Every generator of `random` and `tempfile` is a _random.Random, and gets its state through that
 * type's `seed` or `setstate`. A generator is listed only if it was last seeded with None.
 */
#include "guest/runtimes/python/random.h"

#include "guest/runtimes/python/module.h"

enum { STATE_WORDS = 624, STATE_BYTES = 4 * STATE_WORDS, UNTESTED = 0, FAILED = -1 };

static struct {
    PyObject *base;
    PyObject *slotted; /* see add_gauss_slot; may be NULL */
    PyObject *seed;
    PyObject *setstate;
    long base_bytes;
    long state_offset; /* or UNTESTED or FAILED */
} hook;

/* Reads an integer attribute. On failure it returns -1 with an exception set. */
static long attribute_number(PyObject *object, const char *name)
{
    PyObject *value = PyObject_GetAttrString(object, name);
    long number = value ? PyLong_AsLong(value) : -1;

    Py_DecRef(value);
    return number;
}

static bool contains_state(const uint32_t *words, PyObject *state)
{
    for (int i = 0; i < STATE_WORDS; i++)
        if (words[i] != PyLong_AsUnsignedLong(PyTuple_GetItem(state, i)))
            return false;
    return true;
}

/* Finds the reported state, word for word, in the generator's memory. This is the self-test. */
static long find_state(PyObject *generator)
{
    PyObject *state = PyObject_CallMethod(hook.base, "getstate", "O", generator);
    bool usable = state && PyTuple_Size(state) == STATE_WORDS + 1;
    long found = FAILED;

    for (long at = sizeof(PyObject); usable && at + STATE_BYTES <= hook.base_bytes; at += 4)
        if (contains_state((const uint32_t *)((const char *)generator + at), state))
            found = at;
    Py_DecRef(state);
    PyErr_Clear();
    return found;
}

static PyObject *generator_died(PyObject *address, PyObject *reference)
{
    (void)reference;
    listing_drop(PyLong_AsVoidPtr(address));
    return Py_BuildValue("");
}

/* Returns a weak reference whose callback removes the entry before the generator is freed. */
static PyObject *watch(PyObject *generator)
{
    static PyMethodDef died = { "generator_died", generator_died, METH_O, NULL };
    PyObject *address = PyLong_FromVoidPtr(generator);
    PyObject *callback = address ? PyCFunction_NewEx(&died, address, NULL) : NULL;
    PyObject *reference = callback ? PyWeakref_NewRef(generator, callback) : NULL;

    Py_DecRef(address);
    Py_DecRef(callback);
    return reference;
}

static void list_generator(PyObject *generator, uint64_t since)
{
    if (hook.state_offset == UNTESTED)
        hook.state_offset = find_state(generator);

    PyObject *weak_reference = hook.state_offset == FAILED ? NULL : watch(generator);
    if (!weak_reference) {
        PyErr_Clear();
        listing_mark(LIBRARY_RANDOM, MARK_FAILED);
        return;
    }

    bool slotted =
        hook.slotted && PyType_IsSubtype(Py_TYPE(generator), (PyTypeObject *)hook.slotted);
    const uint64_t address = (uint64_t)generator;
    const struct table_range ranges[TABLE_RANGES] = {
        { address + (uint64_t)hook.state_offset, STATE_BYTES, TABLE_RANDOM },
        { slotted ? address + (uint64_t)hook.base_bytes : 0, sizeof(PyObject *),
          (uint64_t)Py_None },
    };
    listing_put(LIBRARY_RANDOM, generator, weak_reference, ranges, since);
}

/* The entry is removed first, or a renewal could overwrite a seed that was just given. */
static PyObject *give_state(PyObject *method, PyObject *generator, PyObject *value)
{
    uint64_t since = listing_generation();
    bool was_listed = listing_drop(generator);
    PyObject *result = PyObject_CallFunctionObjArgs(method, generator, value, NULL);
    PyObject *failure[3];

    if (result && value != Py_None)
        listing_mark(LIBRARY_RANDOM, MARK_SEEDED);
    if (result ? value == Py_None : was_listed) {
        PyErr_Fetch(&failure[0], &failure[1], &failure[2]);
        list_generator(generator, since);
        PyErr_Restore(failure[0], failure[1], failure[2]);
    }
    return result;
}

static PyObject *hooked_seed(PyObject *generator, PyObject *args)
{
    PyObject *value = Py_None;

    return PyArg_UnpackTuple(args, "seed", 0, 1, &value) ? give_state(hook.seed, generator, value)
                                                         : NULL;
}

static PyObject *hooked_setstate(PyObject *generator, PyObject *state)
{
    return give_state(hook.setstate, generator, state);
}

/* Replaces a method of _random.Random. Returns the original method, or NULL. */
static PyObject *replace(PyMethodDef *method)
{
    PyObject *original = PyObject_GetAttrString(hook.base, method->ml_name);
    PyObject *ours = original ? PyDescr_NewMethod((PyTypeObject *)hook.base, method) : NULL;
    bool done = ours && module_patch_type(hook.base, method->ml_name, ours);

    Py_DecRef(ours);
    return done ? original : NULL;
}

/*
 * gauss() makes two values and caches one for its next call. A slot in the base class gives the
 * cached value a fixed address, at which a renewal stores None.
 */
static bool add_gauss_slot(PyObject *module)
{
    const Py_ssize_t spare_references = 1 << 28;
    PyObject *type =
        PyObject_CallFunction((PyObject *)&PyType_Type, "s(O){s:(s),s:s}", "Random", hook.base,
                              "__slots__", "gauss_next", "__module__", "_random");

    if (!type)
        return false;
    if (attribute_number(type, "__basicsize__") != hook.base_bytes + (long)sizeof(PyObject *))
        return true;
    /* Each renewal adds a reference to None that nobody counts. From 3.12 on, None is immortal. */
    if (Py_None->ob_refcnt < spare_references)
        Py_None->ob_refcnt += spare_references;
    hook.slotted = type;
    return PyObject_SetAttrString(module, "Random", type) == 0;
}

bool random_install(void)
{
    static PyMethodDef seed = { "seed", hooked_seed, METH_VARARGS,
                                "seed([n]) -> None. Without n, seeds from the system." };
    static PyMethodDef setstate = { "setstate", hooked_setstate, METH_O,
                                    "setstate(state) -> None. Restores the generator's state." };
    PyObject *module = PyImport_ImportModule("_random");
    PyObject *type = module ? PyObject_GetAttrString(module, "Random") : NULL;

    /* `random` is being imported anew. A second `_random` has another type, which is not hooked. */
    if (table.marks[LIBRARY_RANDOM] & MARK_HOOKED)
        return type && (type == hook.slotted || type == hook.base);

    hook.slotted = NULL;
    hook.base = type;
    hook.base_bytes = hook.base ? attribute_number(hook.base, "__basicsize__") : -1;
    hook.seed = hook.base_bytes < 0 ? NULL : replace(&seed);
    hook.setstate = hook.seed ? replace(&setstate) : NULL;
    if (!hook.setstate)
        return false;
    listing_mark(LIBRARY_RANDOM, MARK_HOOKED);
    return add_gauss_slot(module);
}
