/* The formats are in OpenSSH's PROTOCOL.key, RFC 4253, RFC 5656 and RFC 8709. */
#include "sandbox/ssh_key.h"

#include "base/io.h"
#include "base/lock.h"
#include "base/scope.h"
#include "proto/frame.h"

#include <glib.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>
#include <stdatomic.h>
#include <sys/resource.h>

enum { LOWEST_PRIORITY = 19 };
enum { RSA_BITS = 3072, ED25519_BYTES = 32, PEM_LINE_LENGTH = 70, CIPHER_BLOCK_BYTES = 8 };

DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(BIGNUM *, BN_clear_free)
DEFINE_CLEANUP(EVP_PKEY_CTX *, EVP_PKEY_CTX_free)

struct ssh_key_stock {
    GThread *thread;
    atomic_bool closing;

    GMutex lock; /* guards all below */
    GCond changed;
    bool wanted; /* false until a key is taken, and after a failure */
    unsigned count;
    EVP_PKEY *keys[SSH_KEY_STOCK_SIZE];
};

/* OpenSSL calls this while it looks for primes, and gives up on 0. */
static int goes_on(EVP_PKEY_CTX *context)
{
    const struct ssh_key_stock *stock = EVP_PKEY_CTX_get_app_data(context);

    return !stock || !stock->closing;
}

/* Returns NULL on failure, and once `stock` closes. `stock` may be NULL. */
static EVP_PKEY *make_rsa(struct ssh_key_stock *stock)
{
    AUTO(EVP_PKEY_CTX_freep) EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "RSA", NULL);
    EVP_PKEY *key = NULL;

    if (!context || EVP_PKEY_keygen_init(context) <= 0 ||
        EVP_PKEY_CTX_set_rsa_keygen_bits(context, RSA_BITS) <= 0)
        return NULL;
    EVP_PKEY_CTX_set_app_data(context, stock);
    EVP_PKEY_CTX_set_cb(context, goes_on);
    return EVP_PKEY_generate(context, &key) > 0 ? key : NULL;
}

static bool await_need(struct ssh_key_stock *stock)
{
    LOCKED(&stock->lock);
    while (!stock->closing && (!stock->wanted || stock->count == SSH_KEY_STOCK_SIZE))
        g_cond_wait(&stock->changed, &stock->lock);
    return !stock->closing;
}

static void *keep_full(void *data)
{
    struct ssh_key_stock *stock = data;

    setpriority(PRIO_PROCESS, (id_t)gettid(), LOWEST_PRIORITY);
    while (await_need(stock)) {
        EVP_PKEY *key = make_rsa(stock);

        LOCKED(&stock->lock);
        stock->wanted = key;
        if (key)
            stock->keys[stock->count++] = key;
    }
    return NULL;
}

struct ssh_key_stock *ssh_key_stock_new(void)
{
    struct ssh_key_stock *stock = g_new0(struct ssh_key_stock, 1);

    g_mutex_init(&stock->lock);
    g_cond_init(&stock->changed);
    stock->thread = g_thread_new("ssh-keys", keep_full, stock);
    return stock;
}

void ssh_key_stock_free(struct ssh_key_stock *stock)
{
    g_mutex_lock(&stock->lock);
    stock->closing = true;
    g_cond_signal(&stock->changed);
    g_mutex_unlock(&stock->lock);
    g_thread_join(stock->thread);

    while (stock->count > 0)
        EVP_PKEY_free(stock->keys[--stock->count]);
    g_cond_clear(&stock->changed);
    g_mutex_clear(&stock->lock);
    g_free(stock);
}

unsigned ssh_key_stock_count(struct ssh_key_stock *stock)
{
    LOCKED(&stock->lock);
    return stock->count;
}

static EVP_PKEY *take_stocked(struct ssh_key_stock *stock)
{
    LOCKED(&stock->lock);
    stock->wanted = true;
    g_cond_signal(&stock->changed);
    return stock->count > 0 ? stock->keys[--stock->count] : NULL;
}

static EVP_PKEY *take_rsa(struct ssh_key_stock *stock)
{
    EVP_PKEY *key = stock ? take_stocked(stock) : NULL;

    return key ? key : make_rsa(NULL);
}

static EVP_PKEY *take_ed25519(struct ssh_key_stock *stock G_GNUC_UNUSED)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");
}

static EVP_PKEY *take_ecdsa(struct ssh_key_stock *stock G_GNUC_UNUSED)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

/* SSH's strings are laid out like our byte fields. */
static void put_string(struct writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

static bool put_mpint(struct writer *writer, const EVP_PKEY *key, const char *parameter)
{
    AUTO(BN_clear_freep) BIGNUM *number = NULL;

    if (!EVP_PKEY_get_bn_param(key, parameter, &number))
        return false;

    int size = BN_num_bits(number) / 8 + 1; /* with room for a sign bit of zero */
    put_u32(writer, (uint32_t)size);
    return BN_bn2binpad(number, writer_extend(writer, (size_t)size), size) == size;
}

static bool fill_ed25519(const EVP_PKEY *key, struct writer *public, struct writer *private)
{
    uint8_t pair[2 * ED25519_BYTES];
    size_t size = ED25519_BYTES;

    if (!EVP_PKEY_get_raw_private_key(key, pair, &size) ||
        !EVP_PKEY_get_raw_public_key(key, pair + ED25519_BYTES, &size))
        return false;
    put_bytes(public, pair + ED25519_BYTES, ED25519_BYTES);
    put_bytes(private, pair + ED25519_BYTES, ED25519_BYTES);
    put_bytes(private, pair, sizeof(pair));
    return true;
}

static bool fill_ecdsa(const EVP_PKEY *key, struct writer *public, struct writer *private)
{
    uint8_t point[65];
    size_t size;

    if (!EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_PUB_KEY, point, sizeof(point), &size))
        return false;
    put_string(public, "nistp256");
    put_bytes(public, point, size);
    put_string(private, "nistp256");
    put_bytes(private, point, size);
    return put_mpint(private, key, OSSL_PKEY_PARAM_PRIV_KEY);
}

static bool fill_rsa(const EVP_PKEY *key, struct writer *public, struct writer *private)
{
    static const char *const private_order[] = {
        OSSL_PKEY_PARAM_RSA_N,       OSSL_PKEY_PARAM_RSA_E,
        OSSL_PKEY_PARAM_RSA_D,       OSSL_PKEY_PARAM_RSA_COEFFICIENT1,
        OSSL_PKEY_PARAM_RSA_FACTOR1, OSSL_PKEY_PARAM_RSA_FACTOR2,
    };
    bool ok = put_mpint(public, key, OSSL_PKEY_PARAM_RSA_E) &&
              put_mpint(public, key, OSSL_PKEY_PARAM_RSA_N);

    for (size_t i = 0; ok && i < COUNT_OF(private_order); i++)
        ok = put_mpint(private, key, private_order[i]);
    return ok;
}

static const struct key_type {
    const char *name;
    const char *algorithm;
    EVP_PKEY *(*take)(struct ssh_key_stock *stock);
    bool (*fill)(const EVP_PKEY *key, struct writer *public, struct writer *private);
} key_types[] = {
    { "ed25519", "ssh-ed25519", take_ed25519, fill_ed25519 },
    { "ecdsa", "ecdsa-sha2-nistp256", take_ecdsa, fill_ecdsa },
    { "rsa", "ssh-rsa", take_rsa, fill_rsa },
};

static char *private_file(const struct writer *public, const struct writer *private)
{
    static const char magic[] = "openssh-key-v1";
    AUTO(writer_clear) struct writer file = { 0 };
    GString *text = g_string_new("-----BEGIN OPENSSH PRIVATE KEY-----\n");

    put_raw(&file, magic, sizeof(magic));
    put_string(&file, "none"); /* cipher */
    put_string(&file, "none"); /* key derivation, and its options */
    put_string(&file, "");
    put_u32(&file, 1); /* keys */
    put_bytes(&file, public->data, public->size);
    put_bytes(&file, private->data, private->size);

    g_autofree char *encoded = g_base64_encode(file.data, file.size);
    for (size_t at = 0, length = strlen(encoded); at < length; at += PEM_LINE_LENGTH)
        g_string_append_printf(text, "%.*s\n", PEM_LINE_LENGTH, encoded + at);
    return g_string_free(g_string_append(text, "-----END OPENSSH PRIVATE KEY-----\n"), FALSE);
}

static int take(struct ssh_key_stock *stock, const struct key_type *type, const char *comment,
                struct ssh_key *out, struct error *err)
{
    AUTO(EVP_PKEY_freep) EVP_PKEY *key = type->take(stock);
    AUTO(writer_clear) struct writer public = { 0 };
    AUTO(writer_clear) struct writer private = { 0 };
    uint32_t check;

    io_random(&check, sizeof(check));
    put_u32(&private, check);
    put_u32(&private, check);
    put_string(&private, type->algorithm);
    put_string(&public, type->algorithm);
    if (!key || !type->fill(key, &public, &private))
        return error_set(err, ERROR_INTERNAL, "OpenSSL could not make an %s key", type->name);
    put_string(&private, comment);
    for (uint8_t pad = 1; private.size % CIPHER_BLOCK_BYTES; pad++)
        put_u8(&private, pad);

    g_autofree char *encoded = g_base64_encode(public.data, public.size);
    out->public_text = g_strdup_printf("%s %s %s\n", type->algorithm, encoded, comment);
    out->private_text = private_file(&public, &private);
    return 0;
}

int ssh_key_take(struct ssh_key_stock *stock, const char *type, const char *comment,
                 struct ssh_key *out, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(key_types); i++)
        if (strcmp(type, key_types[i].name) == 0)
            return take(stock, &key_types[i], comment, out, err);
    *out = (struct ssh_key){ .private_text = g_strdup(""), .public_text = g_strdup("") };
    return 0;
}

void ssh_key_clear(struct ssh_key *key)
{
    g_clear_pointer(&key->private_text, g_free);
    g_clear_pointer(&key->public_text, g_free);
}
