/* The recognizers, each of which has a file in this folder. */
#pragma once

#include "guest/agent/generators/scan.h"

enum { RECOGNIZERS_MAX = 32 };

/* Ends with NULL. */
extern const struct recognizer *const recognizers[RECOGNIZERS_MAX + 1];

extern const struct recognizer arc4random_recognizer;
extern const struct recognizer bash_recognizer;
extern const struct recognizer gcrypt_recognizer;
extern const struct recognizer gnutls_recognizer;
extern const struct recognizer go_recognizer;
extern const struct recognizer java_recognizer;
extern const struct recognizer mbedtls_recognizer;
extern const struct recognizer node_recognizer;
extern const struct recognizer nss_recognizer;
extern const struct recognizer openssl_recognizer;
extern const struct recognizer perl_recognizer;
extern const struct recognizer postgresql_recognizer;
extern const struct recognizer python_recognizer;
extern const struct recognizer ruby_recognizer;
extern const struct recognizer rust_recognizer;
extern const struct recognizer sqlite_recognizer;
extern const struct recognizer wolfssl_recognizer;

extern const struct finding java_buffer;
