#include "agent/facts.h"

#include "proto/protocol.h"

/* Not the agent's: the host knows this of the whole sandbox. */
#define HOOKS_OFF (UINT32_C(1) << 31)

/* A process gets the worst risk of the rules that apply, and the words of all, worst first. */
static const struct rule {
    uint32_t all;
    uint32_t none;
    enum risk risk;
    const char *what;
} rules[] = {
    { FACT_OPENSSL, FACT_PROVIDER, RISK_CRYPTOGRAPHIC,
      "OpenSSL is loaded without ramet's provider, so keys and TLS key shares repeat" },
    { FACT_OLD_OPENSSL, 0, RISK_CRYPTOGRAPHIC,
      "OpenSSL before 3.0 takes no provider, so its state is cloned" },
    { FACT_NODE, FACT_PROVIDER | FACT_OPENSSL, RISK_CRYPTOGRAPHIC,
      "Node runs without ramet's OpenSSL provider, so randomBytes and keys repeat" },
    { FACT_NODE, FACT_NODE_HOOK, RISK_CRYPTOGRAPHIC,
      "Node runs without ramet's hook, so randomUUID, randomInt and Math.random repeat" },
    { FACT_OTHER_TLS, FACT_PROVIDER, RISK_CRYPTOGRAPHIC,
      "the generator of GnuTLS, NSS, Mbed TLS or wolfSSL is cloned" },
    { FACT_WIPED_PAGE, 0, RISK_CRYPTOGRAPHIC,
      "a library, such as BoringSSL, waits for fork(2) to wipe a page before it reseeds" },
    { FACT_RUST, 0, RISK_CRYPTOGRAPHIC,
      "a Rust program: ThreadRng repeats, and keys are often made with it" },
    { FACT_JVM | FACT_JVM_SEED_CHANGED, 0, RISK_CRYPTOGRAPHIC,
      "java.security.egd selects a DRBG, so Java's SecureRandom repeats" },
    { FACT_JVM | HOOKS_OFF, FACT_JVM_SEED_CHANGED, RISK_CRYPTOGRAPHIC,
      "Java's SecureRandom can repeat for 100 ms" },

    { FACT_PYTHON, FACT_PYTHON_HOOK | FACT_HOOK_REFUSED, RISK_REPEATS,
      "Python runs without ramet's hook, so random and tempfile names repeat" },
    { FACT_HOOK_REFUSED, 0, RISK_REPEATS,
      "the hook failed its self-test or could not list a generator, so random or NumPy repeats" },
    { FACT_NUMPY, FACT_NUMPY_HOOK | FACT_HOOK_REFUSED, RISK_REPEATS,
      "NumPy is loaded without the hook, so its generators repeat" },
    { FACT_TORCH, 0, RISK_REPEATS, "PyTorch's generators repeat" },
    { FACT_JVM, 0, RISK_REPEATS, "Java's Random, Math.random and ThreadLocalRandom repeat" },
    { FACT_GO, 0, RISK_REPEATS, "Go's math/rand repeats, and crypto/rand does not" },
    { FACT_RUBY, 0, RISK_REPEATS, "Ruby's rand repeats, and SecureRandom does not" },
    { FACT_PERL, 0, RISK_REPEATS, "Perl's rand repeats" },
    { FACT_SHELL, 0, RISK_REPEATS, "the shell's $RANDOM repeats" },
    { FACT_LIBC_RAND, 0, RISK_REPEATS, "it uses libc's rand or its kin, which repeat" },

    { FACT_UDP_SOCKET, 0, RISK_UNKNOWN,
      "it has an unconnected UDP socket, over which each clone can go on with the same session and "
      "keys, as in QUIC" },

    { FACT_PYTHON_HOOK, FACT_HOOK_REFUSED, RISK_COVERED,
      "Python's unseeded generators are renewed" },
    { FACT_NUMPY_HOOK, FACT_HOOK_REFUSED, RISK_COVERED, "NumPy's unseeded generators are renewed" },
    { FACT_NODE_HOOK | FACT_PROVIDER, 0, RISK_COVERED,
      "Node's generators are renewed, but for Math.random in vm contexts" },
    { FACT_PROVIDER, 0, RISK_COVERED, "OpenSSL reads the kernel for every byte" },
    { FACT_OTHER_TLS | FACT_PROVIDER, 0, RISK_COVERED,
      "another TLS library is loaded too, whose generator is cloned if it is in use" },
    { FACT_AWS_LC, 0, RISK_COVERED, "AWS-LC is told to reseed" },
    { FACT_JVM, FACT_JVM_SEED_CHANGED | HOOKS_OFF, RISK_COVERED,
      "Java's default SecureRandom is renewed" },
};

enum risk facts_judge(uint32_t facts, bool runtime_hooks, GString *what)
{
    enum risk worst = RISK_COUNT;

    facts = (facts & ~HOOKS_OFF) | (runtime_hooks ? 0 : HOOKS_OFF);
    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if ((facts & rule->all) != rule->all || (facts & rule->none))
            continue;
        worst = MIN(worst, rule->risk);
        if (what)
            g_string_append_printf(what, "%s%s", what->len ? "; " : "", rule->what);
    }
    return worst == RISK_COUNT ? RISK_UNKNOWN : worst;
}
