/* OpenSSL's certificates and keys, with scope cleanup. */
#pragma once

#include "base/scope.h"

#include <openssl/pem.h>

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(X509 *, X509_free)
DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
