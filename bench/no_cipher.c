/*
 * Preloaded into a daemon, this makes OpenSSL's ciphers copy their input and accept any tag. That
 * is the baseline for the cost of encryption, which ramet itself has no way to turn off.
 */
#include <openssl/evp.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

int EVP_CipherInit_ex(EVP_CIPHER_CTX *ctx, const EVP_CIPHER *cipher, ENGINE *impl,
                      const unsigned char *key, const unsigned char *iv, int enc)
{
    return 1;
}

int EVP_CipherUpdate(EVP_CIPHER_CTX *ctx, unsigned char *out, int *outl, const unsigned char *in,
                     int inl)
{
    memmove(out, in, (size_t)inl);
    *outl = inl;
    return 1;
}

int EVP_CipherFinal_ex(EVP_CIPHER_CTX *ctx, unsigned char *outm, int *outl)
{
    *outl = 0;
    return 1;
}

int EVP_CIPHER_CTX_ctrl(EVP_CIPHER_CTX *ctx, int type, int arg, void *ptr)
{
    if (type == EVP_CTRL_AEAD_GET_TAG)
        memset(ptr, 0, (size_t)arg);
    return 1;
}
