#include "sandbox/risks.h"

#include "base/text.h"
#include "proto/protocol.h"

enum risk { CRYPTOGRAPHIC, REPEATS, UNKNOWN, COVERED, RISK_COUNT };

static const char *const risk_names[] = { "cryptographic", "repeats", "unknown", "covered" };

enum { NAME_MAX_BYTES = 64, MAX_NAMED = 3 };

/* Not the agent's: the host knows this of the whole sandbox. */
#define HOOKS_OFF (UINT32_C(1) << 31)

/* A process gets the worst risk of the rules that apply, and the words of all, worst first. */
static const struct rule {
    uint32_t all;
    uint32_t none;
    enum risk risk;
    const char *what;
} rules[] = {
    { FACT_OPENSSL, FACT_PROVIDER, CRYPTOGRAPHIC,
      "OpenSSL is loaded without ramet's provider, so keys and TLS key shares repeat" },
    { FACT_OLD_OPENSSL, 0, CRYPTOGRAPHIC,
      "OpenSSL before 3.0 takes no provider, so its state is cloned" },
    { FACT_NODE, FACT_PROVIDER | FACT_OPENSSL, CRYPTOGRAPHIC,
      "Node runs without ramet's OpenSSL provider, so randomBytes and keys repeat" },
    { FACT_NODE, FACT_NODE_HOOK, CRYPTOGRAPHIC,
      "Node runs without ramet's hook, so randomUUID, randomInt and Math.random repeat" },
    { FACT_OTHER_TLS, FACT_PROVIDER, CRYPTOGRAPHIC,
      "the generator of GnuTLS, NSS, Mbed TLS or wolfSSL is cloned" },
    { FACT_WIPED_PAGE, 0, CRYPTOGRAPHIC,
      "a library, such as BoringSSL, waits for fork(2) to wipe a page before it reseeds" },
    { FACT_RUST, 0, CRYPTOGRAPHIC,
      "a Rust program: ThreadRng repeats, and keys are often made with it" },
    { FACT_JVM | FACT_JVM_SEED_CHANGED, 0, CRYPTOGRAPHIC,
      "java.security.egd selects a DRBG, so Java's SecureRandom repeats" },
    { FACT_JVM | HOOKS_OFF, FACT_JVM_SEED_CHANGED, CRYPTOGRAPHIC,
      "Java's SecureRandom can repeat for 100 ms" },

    { FACT_PYTHON, FACT_PYTHON_HOOK | FACT_HOOK_REFUSED, REPEATS,
      "Python runs without ramet's hook, so random and tempfile names repeat" },
    { FACT_HOOK_REFUSED, 0, REPEATS,
      "the hook failed its self-test or could not list a generator, so random or NumPy repeats" },
    { FACT_NUMPY, FACT_NUMPY_HOOK | FACT_HOOK_REFUSED, REPEATS,
      "NumPy is loaded without the hook, so its generators repeat" },
    { FACT_TORCH, 0, REPEATS, "PyTorch's generators repeat" },
    { FACT_JVM, 0, REPEATS, "Java's Random, Math.random and ThreadLocalRandom repeat" },
    { FACT_GO, 0, REPEATS, "Go's math/rand repeats, and crypto/rand does not" },
    { FACT_RUBY, 0, REPEATS, "Ruby's rand repeats, and SecureRandom does not" },
    { FACT_PERL, 0, REPEATS, "Perl's rand repeats" },
    { FACT_SHELL, 0, REPEATS, "the shell's $RANDOM repeats" },
    { FACT_LIBC_RAND, 0, REPEATS, "it uses libc's rand or its kin, which repeat" },

    { FACT_UDP_SOCKET, 0, UNKNOWN,
      "it has an unconnected UDP socket, over which each clone can go on with the same session and "
      "keys, as in QUIC" },

    { FACT_PYTHON_HOOK, FACT_HOOK_REFUSED, COVERED, "Python's unseeded generators are renewed" },
    { FACT_NUMPY_HOOK, FACT_HOOK_REFUSED, COVERED, "NumPy's unseeded generators are renewed" },
    { FACT_NODE_HOOK | FACT_PROVIDER, 0, COVERED,
      "Node's generators are renewed, but for Math.random in vm contexts" },
    { FACT_PROVIDER, 0, COVERED, "OpenSSL reads the kernel for every byte" },
    { FACT_OTHER_TLS | FACT_PROVIDER, 0, COVERED,
      "another TLS library is loaded too, whose generator is cloned if it is in use" },
    { FACT_AWS_LC, 0, COVERED, "AWS-LC is told to reseed" },
    { FACT_JVM, FACT_JVM_SEED_CHANGED | HOOKS_OFF, COVERED,
      "Java's default SecureRandom is renewed" },
};

static enum risk judge(uint32_t facts, GString *what)
{
    enum risk worst = RISK_COUNT;

    for (const struct rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if ((facts & rule->all) != rule->all || (facts & rule->none))
            continue;
        worst = MIN(worst, rule->risk);
        g_string_append_printf(what, "%s%s", what->len ? "; " : "", rule->what);
    }
    if (worst == RISK_COUNT)
        g_string_append(what, "its memory, with any generator state or secret in it");
    return worst == RISK_COUNT ? UNKNOWN : worst;
}

static json_t *entry_new(uint32_t pid, const char *command, enum risk risk, const char *what)
{
    return json_pack("{s:I, s:s, s:s, s:s}", "pid", (json_int_t)pid, "command", command, "risk",
                     risk_names[risk], "what", what);
}

json_t *risks_of_processes(struct reader *reply, uint32_t protocol, bool runtime_hooks)
{
    bool surveyed = protocol >= PROTOCOL_RUNTIMES;
    uint32_t total = surveyed ? get_u32(reply) : 0;
    json_t *groups[RISK_COUNT];
    uint32_t count = 0;

    for (int i = 0; i < RISK_COUNT; i++)
        groups[i] = json_array();
    for (; reply->size > 0 && !reply->bad; count++) {
        uint32_t pid = get_u32(reply);
        const char *raw = get_text(reply);
        uint32_t facts =
            (surveyed ? get_u32(reply) & ~HOOKS_OFF : 0) | (runtime_hooks ? 0 : HOOKS_OFF);
        g_autofree char *name = text_printable(raw, (gssize)strnlen(raw, NAME_MAX_BYTES));
        g_autoptr(GString) what = g_string_new(NULL);
        enum risk risk = judge(facts, what);

        if (json_array_size(groups[risk]) < RISKS_MAX_LISTED)
            json_array_append_new(groups[risk],
                                  entry_new(pid, g_strdelimit(name, "\n\t", ' '), risk, what->str));
    }

    json_t *risks = json_array();
    if (count < total)
        json_array_append_new(risks, entry_new(0, "other processes", CRYPTOGRAPHIC,
                                               "there are too many to report on"));
    for (int i = 0; i < RISK_COUNT; i++) {
        for (size_t at = 0;
             at < json_array_size(groups[i]) && json_array_size(risks) < RISKS_MAX_LISTED; at++)
            json_array_append(risks, json_array_get(groups[i], at));
        json_decref(groups[i]);
    }
    return risks;
}

void risks_add_credential(json_t *risks, const char *name, const char *why)
{
    g_autofree char *command = g_strconcat("credential ", name, NULL);
    g_autofree char *what =
        g_strconcat("its earlier value is in every clone's memory and is still valid: ", why, NULL);
    g_autofree char *printable = text_printable(what, -1);

    json_array_insert_new(risks, 0, entry_new(0, command, CRYPTOGRAPHIC, printable));
}

int risks_refuse(const json_t *risks, struct error *err)
{
    g_autoptr(GString) list = g_string_new(NULL);
    const json_t *entry;
    int count = 0;
    size_t i;

    json_array_foreach (risks, i, entry) {
        const char *what = json_get_text(entry, "what");

        if (strcmp(json_get_text(entry, "risk"), risk_names[CRYPTOGRAPHIC]) != 0 ||
            count++ >= MAX_NAMED)
            continue;
        g_string_append_printf(list, "%s%s", list->len ? "; " : "",
                               json_get_text(entry, "command"));
        if (json_get_int(entry, "pid"))
            g_string_append_printf(list, " (pid %ld)", json_get_int(entry, "pid"));
        g_string_append_printf(list, ": %.*s", (int)strcspn(what, ";"), what);
    }
    if (count > MAX_NAMED)
        g_string_append_printf(list, "; and %d more", count - MAX_NAMED);
    if (count == 0)
        return 0;
    return error_set(err, ERROR_FORK_UNSAFE,
                     "strict mode refuses a cryptographic risk, and the parent runs on: %s",
                     list->str);
}
