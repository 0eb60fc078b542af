/*
 * An OpenSSL provider whose generator asks the kernel for every byte, and so has no state to clone.
 *
 * It takes the stock generator's name, CTR-DRBG, and the configuration only prefers it. An OpenSSL
 * that cannot load it thus keeps working, and the report names that process.
 */
#include "runtimes/system.h"

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/params.h>

enum { STRENGTH_BITS = 256, MAX_REQUEST_BYTES = 1 << 20 };

/* The provider's context, which serves as each generator's too. */
struct allocator {
    OSSL_FUNC_CRYPTO_malloc_fn *allocate;
    OSSL_FUNC_CRYPTO_clear_free_fn *release;
};

static OSSL_FUNC_rand_newctx_fn rand_new;
static OSSL_FUNC_rand_instantiate_fn rand_instantiate;
static OSSL_FUNC_rand_reseed_fn rand_reseed;
static OSSL_FUNC_rand_generate_fn rand_generate;
static OSSL_FUNC_rand_get_seed_fn rand_get_seed;
static OSSL_FUNC_rand_clear_seed_fn rand_clear_seed;
static OSSL_FUNC_rand_get_ctx_params_fn rand_get;
static OSSL_FUNC_rand_gettable_ctx_params_fn rand_gettable;
static OSSL_FUNC_provider_query_operation_fn provider_query;
static OSSL_FUNC_provider_get_params_fn provider_get;

#define UNUSED __attribute__((unused))

static bool is_named(const OSSL_PARAM *param, const char *name)
{
    const char *key = param->key;

    for (; *key && *key == *name; key++)
        name++;
    return *key == *name;
}

static void set_number(OSSL_PARAM *param, uint64_t value)
{
    if (param->data_type != OSSL_PARAM_INTEGER && param->data_type != OSSL_PARAM_UNSIGNED_INTEGER)
        return;
    for (size_t i = 0; param->data && i < param->data_size; i++, value >>= 8)
        ((uint8_t *)param->data)[i] = (uint8_t)value;
    param->return_size = param->data_size;
}

static void set_text(OSSL_PARAM *param, const char *text, size_t size)
{
    if (param->data_type != OSSL_PARAM_UTF8_PTR)
        return;
    if (param->data)
        *(const char **)param->data = text;
    param->return_size = size - 1;
}

static void *rand_new(void *provider, void *parent UNUSED, const OSSL_DISPATCH *calls UNUSED)
{
    return provider;
}

static void do_nothing(void *context UNUSED)
{
}

static int succeed(void *context UNUSED)
{
    return 1;
}

static int rand_instantiate(void *context UNUSED, unsigned strength, int resistant UNUSED,
                            const unsigned char *personal UNUSED, size_t personal_size UNUSED,
                            const OSSL_PARAM params[] UNUSED)
{
    return strength <= STRENGTH_BITS;
}

static int rand_reseed(void *context UNUSED, int resistant UNUSED,
                       const unsigned char *entropy UNUSED, size_t entropy_size UNUSED,
                       const unsigned char *extra UNUSED, size_t extra_size UNUSED)
{
    return 1;
}

static int rand_generate(void *context UNUSED, unsigned char *out, size_t size, unsigned strength,
                         int resistant UNUSED, const unsigned char *extra UNUSED,
                         size_t extra_size UNUSED)
{
    return strength <= STRENGTH_BITS && system_random(out, size);
}

/* For a generator that a program builds on top of ours. */
static size_t rand_get_seed(void *context, unsigned char **out, int bits, size_t min_size,
                            size_t max_size, int resistant UNUSED,
                            const unsigned char *extra UNUSED, size_t extra_size UNUSED)
{
    const struct allocator *allocator = context;
    size_t size = ((size_t)bits + 7) / 8;

    size = size < min_size ? min_size : size;
    *out = size > max_size ? NULL : allocator->allocate(size, NULL, 0);
    if (*out && system_random(*out, size))
        return size;
    allocator->release(*out, size, NULL, 0);
    *out = NULL;
    return 0;
}

static void rand_clear_seed(void *context, unsigned char *seed, size_t size)
{
    ((const struct allocator *)context)->release(seed, size, NULL, 0);
}

static int rand_get(void *context UNUSED, OSSL_PARAM params[])
{
    for (OSSL_PARAM *param = params; param && param->key; param++) {
        if (is_named(param, OSSL_RAND_PARAM_STATE))
            set_number(param, EVP_RAND_STATE_READY);
        else if (is_named(param, OSSL_RAND_PARAM_STRENGTH))
            set_number(param, STRENGTH_BITS);
        else if (is_named(param, OSSL_RAND_PARAM_MAX_REQUEST))
            set_number(param, MAX_REQUEST_BYTES);
    }
    return 1;
}

static const OSSL_PARAM *rand_gettable(void *context UNUSED, void *provider UNUSED)
{
    static const OSSL_PARAM known[] = {
        OSSL_PARAM_int(OSSL_RAND_PARAM_STATE, NULL),
        OSSL_PARAM_uint(OSSL_RAND_PARAM_STRENGTH, NULL),
        OSSL_PARAM_size_t(OSSL_RAND_PARAM_MAX_REQUEST, NULL),
        OSSL_PARAM_END,
    };

    return known;
}

#define CALL(id, function)                         \
    {                                              \
        OSSL_FUNC_##id, (void (*)(void))(function) \
    }

static const OSSL_ALGORITHM *provider_query(void *provider UNUSED, int operation, int *no_cache)
{
    static const OSSL_DISPATCH calls[] = {
        CALL(RAND_NEWCTX, rand_new),
        CALL(RAND_FREECTX, do_nothing),
        CALL(RAND_INSTANTIATE, rand_instantiate),
        CALL(RAND_UNINSTANTIATE, succeed),
        CALL(RAND_GENERATE, rand_generate),
        CALL(RAND_RESEED, rand_reseed),
        CALL(RAND_GET_SEED, rand_get_seed),
        CALL(RAND_CLEAR_SEED, rand_clear_seed),
        CALL(RAND_ENABLE_LOCKING, succeed),
        CALL(RAND_LOCK, succeed),
        CALL(RAND_UNLOCK, do_nothing),
        CALL(RAND_GET_CTX_PARAMS, rand_get),
        CALL(RAND_GETTABLE_CTX_PARAMS, rand_gettable),
        { 0, NULL },
    };
    static const OSSL_ALGORITHM algorithms[] = {
        { "CTR-DRBG", "provider=ramet", calls, "every byte from getrandom" },
        { NULL, NULL, NULL, NULL },
    };

    *no_cache = 0;
    return operation == OSSL_OP_RAND ? algorithms : NULL;
}

static int provider_get(void *provider UNUSED, OSSL_PARAM params[])
{
    static const char name[] = "ramet: random bytes that survive a fork";

    for (OSSL_PARAM *param = params; param && param->key; param++) {
        if (is_named(param, OSSL_PROV_PARAM_NAME))
            set_text(param, name, sizeof(name));
        else if (is_named(param, OSSL_PROV_PARAM_VERSION) ||
                 is_named(param, OSSL_PROV_PARAM_BUILDINFO))
            set_text(param, RAMET_VERSION, sizeof(RAMET_VERSION));
        else if (is_named(param, OSSL_PROV_PARAM_STATUS))
            set_number(param, 1);
    }
    return 1;
}

static void provider_teardown(void *provider)
{
    struct allocator *allocator = provider;

    allocator->release(allocator, sizeof(*allocator), NULL, 0);
}

EXPORTED int OSSL_provider_init(const OSSL_CORE_HANDLE *handle UNUSED, const OSSL_DISPATCH *in,
                                const OSSL_DISPATCH **out, void **provctx)
{
    static const OSSL_DISPATCH calls[] = {
        CALL(PROVIDER_QUERY_OPERATION, provider_query),
        CALL(PROVIDER_GET_PARAMS, provider_get),
        CALL(PROVIDER_TEARDOWN, provider_teardown),
        { 0, NULL },
    };
    struct allocator found = { 0 };

    for (; in->function_id; in++) {
        if (in->function_id == OSSL_FUNC_CRYPTO_MALLOC)
            found.allocate = OSSL_FUNC_CRYPTO_malloc(in);
        else if (in->function_id == OSSL_FUNC_CRYPTO_CLEAR_FREE)
            found.release = OSSL_FUNC_CRYPTO_clear_free(in);
    }

    /* Not static: a process can hold several copies of OpenSSL, each with its own allocator. */
    struct allocator *own =
        found.allocate && found.release ? found.allocate(sizeof(found), NULL, 0) : NULL;
    if (!own)
        return 0;
    *own = found;
    *provctx = own;
    *out = calls;
    return 1;
}
