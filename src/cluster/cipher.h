/* AES-256-GCM. One thread at a time may use a cipher. */
#pragma once

#include "base/scope.h"

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>

enum { CIPHER_KEY_BYTES = 32, CIPHER_TAG_BYTES = 16 };

DEFINE_CLEANUP(EVP_CIPHER_CTX *, EVP_CIPHER_CTX_free)

EVP_CIPHER_CTX *cipher_new(const uint8_t key[CIPHER_KEY_BYTES]);

/* Writes `size` bytes to `out`, and a tag. No two messages under one key may share a `nonce`. */
void cipher_encrypt(EVP_CIPHER_CTX *cipher, uint32_t nonce, const void *plain, size_t size,
                    uint8_t *out, uint8_t tag[CIPHER_TAG_BYTES]);

/* Returns whether the message is authentic. If it is not, `out` has no meaning. */
bool cipher_decrypt(EVP_CIPHER_CTX *cipher, uint32_t nonce, const uint8_t *data, size_t size,
                    const uint8_t tag[CIPHER_TAG_BYTES], void *out);
