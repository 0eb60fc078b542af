#include "guest/agent/generators/recognizers.h"

/* clang-format off */
const struct recognizer *const recognizers[RECOGNIZERS_MAX + 1] = {
    &arc4random_recognizer,
    &bash_recognizer,
    &gcrypt_recognizer,
    &gnutls_recognizer,
    &go_recognizer,
    &java_recognizer,
    &mbedtls_recognizer,
    &node_recognizer,
    &nss_recognizer,
    &openssl_recognizer,
    &perl_recognizer,
    &postgresql_recognizer,
    &python_recognizer,
    &ruby_recognizer,
    &rust_recognizer,
    &sqlite_recognizer,
    &wolfssl_recognizer,
};
/* clang-format on */
