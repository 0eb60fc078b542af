#include "cluster/keys.h"

#include "base/io.h"
#include "base/openssl.h"
#include "cluster/cipher.h"

#include <openssl/sha.h>

enum { SALT_BYTES = 24, HEAD_BYTES = SALT_BYTES + CIPHER_TAG_BYTES };

static void derive(const char *secret, const char *use, uint8_t out[BLAKE3_KEY_LEN])
{
    g_autofree char *context = g_strconcat("ramet cluster 1 ", use, NULL);
    blake3_hasher hasher;

    blake3_hasher_init_derive_key(&hasher, context);
    blake3_hasher_update(&hasher, secret, strlen(secret));
    blake3_hasher_finalize(&hasher, out, BLAKE3_KEY_LEN);
}

struct digest keys_derive(const struct keys *keys, const char *use)
{
    uint8_t key[BLAKE3_KEY_LEN];
    struct digest text;

    derive(keys->secret, use, key);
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

static bool make_key_pair(struct keys *keys)
{
    uint8_t seed[BLAKE3_KEY_LEN];

    derive(keys->secret, "tls", seed);

    AUTO(EVP_PKEY_freep)
    EVP_PKEY *key = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof(seed));
    AUTO(X509_freep) X509 *certificate = X509_new();
    AUTO(BIO_freep) BIO *text = BIO_new(BIO_s_mem());
    if (!key || !certificate || !text || !certify(certificate, key) ||
        !PEM_write_bio_X509(text, certificate))
        return false;
    keys->certificate = take_text(text);
    PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL);
    keys->private_key = take_text(text);
    keys->pin = pin_of(key);

    const gnutls_datum_t public = { (uint8_t *)keys->certificate,
                                    (unsigned)strlen(keys->certificate) };
    const gnutls_datum_t private = { (uint8_t *)keys->private_key,
                                     (unsigned)strlen(keys->private_key) };
    return gnutls_certificate_allocate_credentials(&keys->credentials) >= 0 &&
           gnutls_certificate_set_x509_key_mem(keys->credentials, &public, &private,
                                               GNUTLS_X509_FMT_PEM) >= 0;
}

struct keys *keys_new(const char *secret, struct error *err)
{
    AUTO(keys_freep) struct keys *keys = g_new0(struct keys, 1);

    keys->secret = g_strdup(secret);
    derive(secret, "records", keys->records);
    derive(secret, "names", keys->names);
    keys->fingerprint = keys_derive(keys, "fingerprint");
    keys->peer = keys_derive(keys, "link");
    if (make_key_pair(keys))
        return TAKE(keys);
    error_set(err, ERROR_INTERNAL, "the nodes' certificate could not be made");
    return NULL;
}

void keys_free(struct keys *keys)
{
    g_clear_pointer(&keys->credentials, gnutls_certificate_free_credentials);
    g_free(keys->secret);
    g_free(keys->certificate);
    g_free(keys->private_key);
    g_free(keys->pin);
    g_free(keys);
}

struct digest keys_hide(const struct keys *keys, const char *digest)
{
    blake3_hasher hasher;

    blake3_hasher_init_keyed(&hasher, keys->names);
    blake3_hasher_update(&hasher, digest, strlen(digest));
    return digest_finish(&hasher);
}

/* Each salt and name gives its own AES key, so the nonce can be fixed for any number of records. */
static EVP_CIPHER_CTX *cipher_for(const struct keys *keys, const char *name, const uint8_t *salt)
{
    uint8_t key[CIPHER_KEY_BYTES];
    blake3_hasher hasher;

    blake3_hasher_init_keyed(&hasher, keys->records);
    blake3_hasher_update(&hasher, salt, SALT_BYTES);
    blake3_hasher_update(&hasher, name, strlen(name));
    blake3_hasher_finalize(&hasher, key, sizeof(key));
    return cipher_new(key);
}

GBytes *keys_seal(const struct keys *keys, const char *name, GBytes *plain)
{
    size_t size = g_bytes_get_size(plain);
    uint8_t *sealed = g_malloc(HEAD_BYTES + size);

    io_random(sealed, SALT_BYTES);

    AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = cipher_for(keys, name, sealed);
    cipher_encrypt(cipher, 0, g_bytes_get_data(plain, NULL), size, sealed + HEAD_BYTES,
                   sealed + SALT_BYTES);
    return g_bytes_new_take(sealed, HEAD_BYTES + size);
}

GBytes *keys_unseal(const struct keys *keys, const char *name, GBytes *sealed, struct error *err)
{
    size_t size = 0;
    const uint8_t *data = sealed ? g_bytes_get_data(sealed, &size) : NULL;

    if (size > HEAD_BYTES) {
        AUTO(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *cipher = cipher_for(keys, name, data);
        g_autofree uint8_t *plain = g_malloc(size - HEAD_BYTES);

        if (cipher_decrypt(cipher, 0, data + HEAD_BYTES, size - HEAD_BYTES, data + SALT_BYTES,
                           plain))
            return g_bytes_new_take(TAKE(plain), size - HEAD_BYTES);
    }
    error_set(err, ERROR_DAMAGED, "%s is damaged, or was written under another cluster key", name);
    return NULL;
}

GBytes *keys_seal_json(const struct keys *keys, const char *name, const json_t *value)
{
    g_autofree char *text = json_encode(value, JSON_COMPACT);
    g_autoptr(GBytes) plain = g_bytes_new_static(text, strlen(text));

    return keys_seal(keys, name, plain);
}

json_t *keys_unseal_json(const struct keys *keys, const char *name, GBytes *sealed,
                         struct error *err)
{
    g_autoptr(GBytes) plain = keys_unseal(keys, name, sealed, err);

    return plain ? json_decode_object(g_bytes_get_data(plain, NULL), g_bytes_get_size(plain), err)
                 : NULL;
}
