/*
 * Libraries whose generators belong to the program, which may keep them anywhere. No root leads to
 * one, so all that can be said is that the process has the code.
 */
#include "agent/generators/recognizers.h"

#define REASON "its code is loaded, and a program keeps such a generator where it cannot be found"

static const struct finding mbedtls = { "Mbed TLS", true, OUTCOME_SUSPECTED, REASON };
static const struct finding wolfssl = { "wolfSSL", true, OUTCOME_SUSPECTED, REASON };

static void examine_mbedtls(struct scan *scan, const struct module *module)
{
    (void)module;
    scan_report(scan, &mbedtls);
}

static void examine_wolfssl(struct scan *scan, const struct module *module)
{
    (void)module;
    scan_report(scan, &wolfssl);
}

const struct recognizer mbedtls_recognizer = {
    .markers = { "CTR_DRBG - The entropy source failed" },
    .symbol = "mbedtls_ctr_drbg_seed",
    .examine = examine_mbedtls,
};

const struct recognizer wolfssl_recognizer = {
    .markers = { "RNG required but not provided" },
    .symbol = "wc_InitRng",
    .examine = examine_wolfssl,
};
