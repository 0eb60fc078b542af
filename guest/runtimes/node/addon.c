/* What hook.cjs cannot do in JavaScript: map the generation counter, and mark the process. */
#include "runtimes/system.h"
#include "runtimes/table.h"

/* Node-API, whose ABI is frozen. Its header would make the build depend on all of Node. */
typedef struct napi_env__ *napi_env;
typedef struct napi_value__ *napi_value;
typedef struct napi_callback_info__ *napi_callback_info;
typedef napi_value (*napi_callback)(napi_env env, napi_callback_info info);
int napi_create_external_arraybuffer(napi_env env, void *data, size_t size,
                                     void (*finalize)(napi_env, void *, void *), void *hint,
                                     napi_value *out);
int napi_create_function(napi_env env, const char *name, size_t length, napi_callback callback,
                         void *data, napi_value *out);
int napi_get_arraybuffer_info(napi_env env, napi_value buffer, void **data, size_t *size);
int napi_get_cb_info(napi_env env, napi_callback_info info, size_t *count, napi_value *arguments,
                     napi_value *self, void **data);
int napi_set_named_property(napi_env env, napi_value object, const char *name, napi_value value);
int napi_throw_error(napi_env env, const char *code, const char *message);
EXPORTED napi_value napi_register_module_v1(napi_env env, napi_value exports);

/* Fills an ArrayBuffer with doubles in [0, 1): xorshift128+, as V8 does, but seeded each time. */
static napi_value fill(napi_env env, napi_callback_info info)
{
    uint64_t state[2] = { 0, 0 };
    napi_value buffer;
    size_t count = 1;
    size_t size;
    void *data;

    if (napi_get_cb_info(env, info, &count, &buffer, NULL, NULL) ||
        napi_get_arraybuffer_info(env, buffer, &data, &size) ||
        !system_random(state, sizeof(state))) {
        napi_throw_error(env, NULL, "ramet: cannot draw random numbers");
        return NULL;
    }
    for (size_t i = 0; i < size / sizeof(double); i++) {
        uint64_t mixed = state[0] ^ (state[0] << 23);

        state[0] = state[1];
        state[1] ^= mixed ^ (mixed >> 17) ^ (state[1] >> 26);
        ((double *)data)[i] = (double)(int64_t)((state[0] + state[1]) >> 11) * 0x1p-53;
    }
    return NULL;
}

static napi_value mark(napi_env env, napi_callback_info info)
{
    struct table *table = system_map(TABLE_PATH, TABLE_BYTES, true);

    (void)env;
    (void)info;
    if (table)
        table->flags = TABLE_NODE;
    return NULL;
}

static void unmap(napi_env env, void *data, void *hint)
{
    (void)env;
    (void)hint;
    system_unmap(data, sizeof(uint64_t));
}

static void export_function(napi_env env, napi_value exports, const char *name,
                            napi_callback callback)
{
    napi_value function;

    if (napi_create_function(env, NULL, 0, callback, NULL, &function) == 0)
        napi_set_named_property(env, exports, name, function);
}

napi_value napi_register_module_v1(napi_env env, napi_value exports)
{
    void *generation = system_map(GENERATION_PATH, sizeof(uint64_t), false);
    napi_value buffer;

    if (generation && napi_create_external_arraybuffer(env, generation, sizeof(uint64_t), unmap,
                                                       NULL, &buffer) == 0)
        napi_set_named_property(env, exports, "generation", buffer);
    export_function(env, exports, "fill", fill);
    export_function(env, exports, "mark", mark);
    return exports;
}
