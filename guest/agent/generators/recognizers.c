#include "guest/agent/generators/recognizers.h"

/* Each of these has a file in this folder. */
extern const struct recognizer arc4random_recognizer;
extern const struct recognizer bash_recognizer;
extern const struct recognizer gcrypt_recognizer;
extern const struct recognizer gnutls_recognizer;
extern const struct recognizer go_recognizer;
extern const struct recognizer java_recognizer;
extern const struct recognizer node_recognizer;
extern const struct recognizer nss_recognizer;
extern const struct recognizer openssl_recognizer;
extern const struct recognizer postgresql_recognizer;
extern const struct recognizer python_recognizer;
extern const struct recognizer rust_recognizer;
extern const struct recognizer sqlite_recognizer;

/* For the libraries below, all that can be reported is that a process has loaded their code. */

#define NO_ROOT_REASON \
    "its code is loaded, and a program keeps such a generator where it cannot be found"
#define UNKNOWN_SEED_REASON \
    "it repeats once it has been called, since its seed cannot be told from srand's"

static const struct recognizer mbedtls_recognizer = {
    .markers = { "CTR_DRBG - The entropy source failed" },
    .symbol = "mbedtls_ctr_drbg_seed",
    .finding = &(const struct finding){ "Mbed TLS", true, OUTCOME_SUSPECTED, NO_ROOT_REASON },
};

static const struct recognizer wolfssl_recognizer = {
    .markers = { "RNG required but not provided" },
    .symbol = "wc_InitRng",
    .finding = &(const struct finding){ "wolfSSL", true, OUTCOME_SUSPECTED, NO_ROOT_REASON },
};

/* Perl's automatic seed is any 32-bit number, and Perl does not record a seed's origin. */
static const struct recognizer perl_recognizer = {
    .symbol = "perl_construct",
    .finding =
        &(const struct finding){ "Perl's rand", false, OUTCOME_SUSPECTED, UNKNOWN_SEED_REASON },
};

/* Ruby's automatic seed has 128 bits, but so has a seed that was logged and is being replayed. */
static const struct recognizer ruby_recognizer = {
    .symbol = "ruby_init",
    .finding =
        &(const struct finding){ "Ruby's rand", false, OUTCOME_SUSPECTED, UNKNOWN_SEED_REASON },
};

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
