/*
 * Preloaded into a daemon, this makes OpenSSL's authenticated ciphers copy their input and accept
 * any tag. That is the baseline for the cost of encryption, which ramet itself has no way to turn
 * off. Other ciphers stay as they are, because OpenSSL's random generator runs on one.
 */
#include <dlfcn.h>
#include <openssl/evp.h>
#include <stdbool.h>
#include <string.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static bool is_authenticated(const EVP_CIPHER_CTX *ctx)
{
    return EVP_CIPHER_get_flags(EVP_CIPHER_CTX_get0_cipher(ctx)) & EVP_CIPH_FLAG_AEAD_CIPHER;
}

int EVP_CipherUpdate(EVP_CIPHER_CTX *ctx, unsigned char *out, int *outl, const unsigned char *in,
                     int inl)
{
    if (!is_authenticated(ctx))
        return REAL(EVP_CipherUpdate)(ctx, out, outl, in, inl);
    if (out)
        memmove(out, in, (size_t)inl);
    *outl = inl;
    return 1;
}

int EVP_CipherFinal_ex(EVP_CIPHER_CTX *ctx, unsigned char *outm, int *outl)
{
    if (!is_authenticated(ctx))
        return REAL(EVP_CipherFinal_ex)(ctx, outm, outl);
    *outl = 0;
    return 1;
}

int EVP_CIPHER_CTX_ctrl(EVP_CIPHER_CTX *ctx, int type, int arg, void *ptr)
{
    if (type != EVP_CTRL_AEAD_GET_TAG)
        return REAL(EVP_CIPHER_CTX_ctrl)(ctx, type, arg, ptr);
    memset(ptr, 0, (size_t)arg);
    return 1;
}
