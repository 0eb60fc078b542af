#include "agent/generators/recognizers.h"

/* clang-format off */
const struct recognizer *const recognizers[RECOGNIZERS_MAX + 1] = {
    &arc4random_recognizer,
    &gcrypt_recognizer,
    &gnutls_recognizer,
    &go_recognizer,
    &java_recognizer,
    &mbedtls_recognizer,
    &nss_recognizer,
    &openssl_recognizer,
    &python_recognizer,
    &rust_recognizer,
    &wolfssl_recognizer,
};
/* clang-format on */
