/* Generators of which all that can be said is that a process has their code. */
#include "guest/agent/generators/recognizers.h"

#define UNROOTED "its code is loaded, and a program keeps such a generator where it cannot be found"
#define UNTOLD "it repeats once it has been called, since its seed cannot be told from srand's"

const struct recognizer mbedtls_recognizer = {
    .markers = { "CTR_DRBG - The entropy source failed" },
    .symbol = "mbedtls_ctr_drbg_seed",
    .finding = &(const struct finding){ "Mbed TLS", true, OUTCOME_SUSPECTED, UNROOTED },
};

const struct recognizer wolfssl_recognizer = {
    .markers = { "RNG required but not provided" },
    .symbol = "wc_InitRng",
    .finding = &(const struct finding){ "wolfSSL", true, OUTCOME_SUSPECTED, UNROOTED },
};

/* An automatic seed is any 32-bit number, and Perl keeps no record of where its seed came from. */
const struct recognizer perl_recognizer = {
    .symbol = "perl_construct",
    .finding = &(const struct finding){ "Perl's rand", false, OUTCOME_SUSPECTED, UNTOLD },
};

/* An automatic seed has 128 bits, but so has one that was logged and is now being replayed. */
const struct recognizer ruby_recognizer = {
    .symbol = "ruby_init",
    .finding = &(const struct finding){ "Ruby's rand", false, OUTCOME_SUSPECTED, UNTOLD },
};
