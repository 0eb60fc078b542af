#include "cluster/cipher.h"

#include <glib.h>

EVP_CIPHER_CTX *cipher_new(const uint8_t key[CIPHER_KEY_BYTES])
{
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();

    if (!cipher || !EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), NULL, key, NULL, true))
        g_error("OpenSSL has no AES-256-GCM");
    return cipher;
}

static bool begin(EVP_CIPHER_CTX *cipher, uint32_t nonce, size_t size, bool encrypts)
{
    const uint32_t padded[3] = { 0, 0, GUINT32_TO_BE(nonce) };

    return size <= INT_MAX &&
           EVP_CipherInit_ex(cipher, NULL, NULL, NULL, (const uint8_t *)padded, encrypts);
}

void cipher_encrypt(EVP_CIPHER_CTX *cipher, uint32_t nonce, const void *plain, size_t size,
                    uint8_t *out, uint8_t tag[CIPHER_TAG_BYTES])
{
    int count;

    if (!begin(cipher, nonce, size, true) ||
        (size > 0 && !EVP_CipherUpdate(cipher, out, &count, plain, (int)size)) ||
        !EVP_CipherFinal_ex(cipher, out, &count) ||
        !EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, CIPHER_TAG_BYTES, tag))
        g_error("OpenSSL could not encrypt");
}

bool cipher_decrypt(EVP_CIPHER_CTX *cipher, uint32_t nonce, const uint8_t *data, size_t size,
                    const uint8_t tag[CIPHER_TAG_BYTES], void *out)
{
    int count;

    return begin(cipher, nonce, size, false) &&
           (size == 0 || EVP_CipherUpdate(cipher, out, &count, data, (int)size)) &&
           EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, CIPHER_TAG_BYTES, (void *)tag) &&
           EVP_CipherFinal_ex(cipher, out, &count);
}
