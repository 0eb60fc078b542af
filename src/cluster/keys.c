#include "cluster/keys.h"

#include "base/file.h"
#include "base/io.h"
#include "base/openssl.h"
#include "base/text.h"

#include <fcntl.h>
#include <openssl/sha.h>

enum { SECRET_MIN_LENGTH = 32, SECRET_MAX_BYTES = 4096 };
enum { SALT_BYTES = 24, NONCE_BYTES = 12, TAG_BYTES = 16 };

DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)

static void derive(const char *secret, const char *use, uint8_t out[BLAKE3_KEY_LEN])
{
    g_autofree char *context = g_strconcat("ramet cluster 1 ", use, NULL);
    blake3_hasher hasher;

    blake3_hasher_init_derive_key(&hasher, context);
    blake3_hasher_update(&hasher, secret, strlen(secret));
    blake3_hasher_finalize(&hasher, out, BLAKE3_KEY_LEN);
}

static struct digest derive_text(const char *secret, const char *use)
{
    uint8_t key[BLAKE3_KEY_LEN];
    struct digest text;

    derive(secret, use, key);
    io_hex(key, sizeof(key), text.hex);
    return text;
}

static char *take_text(BIO *bio)
{
    char *data = NULL;
    long size = BIO_get_mem_data(bio, &data);
    char *text = g_strndup(data, (size_t)size);

    BIO_reset(bio);
    return text;
}

static char *pin_of(const EVP_PKEY *key)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint8_t *der = NULL;
    int size = i2d_PUBKEY(key, &der);

    SHA256(der, (size_t)MAX(size, 0), digest);
    OPENSSL_free(der);

    g_autofree char *encoded = g_base64_encode(digest, sizeof(digest));
    return g_strconcat("sha256//", encoded, NULL);
}

/* Peers check only the public key, so the certificate's name and dates mean nothing. */
static bool certify(X509 *certificate, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);

    return X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)"ramet", -1, -1,
                                      0) &&
           X509_set_issuer_name(certificate, name) &&
           ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) &&
           ASN1_TIME_set(X509_getm_notBefore(certificate), 0) &&
           ASN1_TIME_set_string(X509_getm_notAfter(certificate), "99991231235959Z") &&
           X509_set_pubkey(certificate, key) && X509_sign(certificate, key, NULL);
}

int keys_derive(const char *secret, struct keys *out, struct error *err)
{
    uint8_t seed[BLAKE3_KEY_LEN];

    derive(secret, "manifests", out->manifests);
    derive(secret, "records", out->records);
    derive(secret, "tls", seed);
    out->api = derive_text(secret, "api");
    out->peer = derive_text(secret, "link");

    AUTO(EVP_PKEY_freep)
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof(seed));
    AUTO(X509_freep) X509 *certificate = X509_new();
    AUTO(BIO_freep) BIO *text = BIO_new(BIO_s_mem());
    if (!key || !certificate || !text || !certify(certificate, key) ||
        !PEM_write_bio_X509(text, certificate))
        return error_set(err, ERROR_INTERNAL, "OpenSSL could not make the nodes' certificate");
    out->certificate = take_text(text);
    PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL);
    out->private_key = take_text(text);
    out->pin = pin_of(key);
    return 0;
}

int keys_load(int home_dir, const char *path, struct keys *out, struct error *err)
{
    const char *name = path ? path : KEYS_FILE;
    g_autoptr(GBytes) file = file_read(path ? AT_FDCWD : home_dir, name, SECRET_MAX_BYTES, err);

    if (!file && err->errnum == ENOENT)
        return error_set(err, ERROR_INVALID,
                         "the cluster key is missing; make one with `openssl rand -hex 32`, and "
                         "put it in %s%s on every node",
                         path ? "" : "RAMET_HOME/", name);

    g_auto(GStrv) lines = file ? text_lines(file, err) : NULL;
    if (!lines)
        return error_wrap(err, "the cluster key");
    if (!lines[0] || strlen(lines[0]) < SECRET_MIN_LENGTH)
        return error_set(err, ERROR_INVALID,
                         "the key on the first line of %s is shorter than %d characters", name,
                         SECRET_MIN_LENGTH);
    return keys_derive(lines[0], out, err);
}

void keys_clear(struct keys *keys)
{
    g_free(keys->certificate);
    g_free(keys->private_key);
    g_free(keys->pin);
}

/* Each salt and name gives its own AES key, so the nonce can be fixed for any number of records. */
static EVP_CIPHER_CTX *begin(const struct keys *keys, const char *name, const uint8_t *salt,
                             bool encrypts)
{
    static const uint8_t nonce[NONCE_BYTES] = { 0 };
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    uint8_t key[BLAKE3_KEY_LEN];
    blake3_hasher hasher;

    blake3_hasher_init_keyed(&hasher, keys->records);
    blake3_hasher_update(&hasher, salt, SALT_BYTES);
    blake3_hasher_update(&hasher, name, strlen(name));
    blake3_hasher_finalize(&hasher, key, sizeof(key));
    if (!cipher || !EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, nonce, encrypts))
        g_error("OpenSSL has no AES-256-GCM");
    return cipher;
}

GBytes *keys_seal(const struct keys *keys, const char *name, const json_t *value)
{
    g_autofree char *text = json_encode(value, JSON_COMPACT);
    size_t size = strlen(text);
    uint8_t *sealed = g_malloc(SALT_BYTES + TAG_BYTES + size);
    uint8_t *body = sealed + SALT_BYTES + TAG_BYTES;
    int count;

    io_random(sealed, SALT_BYTES);
    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = begin(keys, name, sealed, true);
    if (!EVP_CipherUpdate(cipher, body, &count, (const uint8_t *)text, (int)size) ||
        !EVP_CipherFinal_ex(cipher, body, &count) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, sealed + SALT_BYTES))
        g_error("OpenSSL could not encrypt");
    return g_bytes_new_take(sealed, SALT_BYTES + TAG_BYTES + size);
}

json_t *keys_unseal(const struct keys *keys, const char *name, GBytes *sealed, struct error *err)
{
    size_t size = 0;
    const uint8_t *data = sealed ? g_bytes_get_data(sealed, &size) : NULL;
    int count;

    if (size > SALT_BYTES + TAG_BYTES && size < INT_MAX) {
        AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = begin(keys, name, data, false);
        size -= SALT_BYTES + TAG_BYTES;
        g_autofree uint8_t *text = g_malloc(size);

        if (EVP_CipherUpdate(cipher, text, &count, data + SALT_BYTES + TAG_BYTES, (int)size) &&
            EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES,
                                (void *)(data + SALT_BYTES)) &&
            EVP_CipherFinal_ex(cipher, text, &count))
            return json_decode_object(text, size, err);
    }
    error_set(err, ERROR_DAMAGED, "%s is damaged, or was written under another cluster key", name);
    return NULL;
}
