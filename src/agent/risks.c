#include "agent/risks.h"

#include "base/text.h"
#include "proto/protocol.h"

/* A fact that the host adds to the agent's FACT_* bits: the sandbox's runtime hooks are off. */
#define HOOKS_OFF (UINT32_C(1) << 31)

/* A process gets the worst risk among the rules that apply, and the text of each, worst first. */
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

/*
 * Judges a process by its FACT_* bits, which are all that an agent before PROTOCOL_FINDINGS
 * reports. Appends the reasons to `what`, unless that is NULL.
 */
static enum risk facts_judge(uint32_t facts, bool runtime_hooks, GString *what)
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

#define CREDENTIAL_PREFIX "credential "

static const char *const risk_names[RISK_COUNT] = { "cryptographic", "suspected", "repeats",
                                                    "unknown", "covered" };
static const char *const outcome_names[OUTCOME_COUNT] = { "renewed", "kept", "shared",
                                                          "suspected" };

enum {
    NAME_MAX_BYTES = 64,
    GENERATOR_MAX_BYTES = 96,
    REASON_MAX_BYTES = 256,
    MAX_FINDINGS = UINT8_MAX,
    MAX_NAMED = 3,
};

struct finding {
    char *generator;
    char *reason; /* may be NULL */
    bool makes_keys;
    enum fork_outcome outcome;
    enum risk risk;
    bool attributed; /* some process that the reply lists has this finding */
};

/* The pointers borrow from the reply. */
struct scanned_process {
    uint32_t pid;
    const char *name;
    uint32_t facts; /* only from an agent before PROTOCOL_FINDINGS */
    const uint8_t *indexes;
    size_t index_count;
    enum risk risk;
};

struct process_scan {
    uint32_t protocol;
    bool runtime_hooks;
    struct finding findings[MAX_FINDINGS];
    size_t finding_count;
    GArray *processes;
};

static void process_scan_clear(struct process_scan *scan)
{
    for (size_t i = 0; i < scan->finding_count; i++) {
        g_free(scan->findings[i].generator);
        g_free(scan->findings[i].reason);
    }
    g_array_unref(scan->processes);
}

/* Makes guest text one printable line without semicolons, which separate the clauses of `what`. */
static char *clean_text(const char *raw, size_t max_bytes)
{
    char *text = text_printable(raw, (gssize)strnlen(raw, max_bytes));

    return g_strdelimit(g_strdelimit(text, "\n\t", ' '), ";", ',');
}

static enum risk risk_of_finding(const struct finding *finding)
{
    if (finding->outcome == OUTCOME_SHARED)
        return finding->makes_keys ? RISK_CRYPTOGRAPHIC : RISK_REPEATS;
    if (finding->outcome == OUTCOME_SUSPECTED)
        return finding->makes_keys ? RISK_SUSPECTED : RISK_UNKNOWN;
    return RISK_COVERED;
}

static void read_findings(struct reader *reply, struct process_scan *scan)
{
    size_t count = get_u8(reply);

    while (scan->finding_count < count && !reply->bad) {
        struct finding *finding = &scan->findings[scan->finding_count++];

        finding->generator = clean_text(get_text(reply), GENERATOR_MAX_BYTES);
        finding->makes_keys = get_u8(reply);

        uint8_t outcome = get_u8(reply);
        const char *reason = get_text(reply);
        if (outcome == OUTCOME_RENEWED && !scan->runtime_hooks) {
            outcome = OUTCOME_SHARED;
            reason = "the runtime hooks are off";
        }
        reply->bad |= outcome >= OUTCOME_COUNT;
        finding->outcome = outcome < OUTCOME_COUNT ? outcome : OUTCOME_SHARED;
        finding->reason = *reason ? clean_text(reason, REASON_MAX_BYTES) : NULL;
        finding->risk = risk_of_finding(finding);
    }
}

/* Returns the worst risk among a process's findings. An unknown index marks the reply as bad. */
static enum risk judge_findings(struct reader *reply, struct process_scan *scan,
                                const struct scanned_process *process)
{
    enum risk worst = process->index_count ? RISK_COVERED : RISK_UNKNOWN;

    for (size_t i = 0; i < process->index_count && !reply->bad; i++) {
        if (process->indexes[i] < scan->finding_count) {
            scan->findings[process->indexes[i]].attributed = true;
            worst = MIN(worst, scan->findings[process->indexes[i]].risk);
        } else {
            reply->bad = true;
        }
    }
    return worst;
}

static void read_processes(struct reader *reply, struct process_scan *scan)
{
    while (reply->size > 0 && !reply->bad) {
        struct scanned_process process = { .pid = get_u32(reply) };

        process.name = get_text(reply);
        if (scan->protocol >= PROTOCOL_FINDINGS) {
            process.indexes = get_bytes(reply, &process.index_count);
            process.risk = judge_findings(reply, scan, &process);
        } else {
            process.facts = get_u32(reply);
            process.risk = facts_judge(process.facts, scan->runtime_hooks, NULL);
        }
        if (!reply->bad)
            g_array_append_val(scan->processes, process);
    }
}

/* Takes ownership of `generators`. */
static json_t *entry_new(uint32_t pid, const char *command, enum risk risk, const char *what,
                         json_t *generators)
{
    return json_pack("{s:I, s:s, s:s, s:s, s:o}", "pid", (json_int_t)pid, "command", command,
                     "risk", risk_names[risk], "what", what, "generators", generators);
}

/* Lists the findings that `chosen` marks, worst first, and appends each to `what`. */
static json_t *describe_findings(const struct process_scan *scan, const bool *chosen, GString *what)
{
    json_t *generators = json_array();

    for (enum risk risk = 0; risk < RISK_COUNT; risk++) {
        for (size_t i = 0; i < scan->finding_count; i++) {
            const struct finding *finding = &scan->findings[i];
            const char *outcome = outcome_names[finding->outcome];

            if (!chosen[i] || finding->risk != risk ||
                json_array_size(generators) == RISKS_MAX_GENERATORS)
                continue;
            json_array_append_new(generators,
                                  json_pack("{s:s, s:b, s:s, s:s?}", "generator",
                                            finding->generator, "keys", finding->makes_keys,
                                            "outcome", outcome, "reason", finding->reason));
            g_string_append_printf(what, "%s%s (%s%s%s)", what->len ? "; " : "", finding->generator,
                                   outcome, finding->reason ? ": " : "",
                                   finding->reason ? finding->reason : "");
        }
    }
    return generators;
}

static json_t *describe_process(const struct process_scan *scan,
                                const struct scanned_process *process)
{
    g_autofree char *name = clean_text(process->name, NAME_MAX_BYTES);
    g_autoptr(GString) what = g_string_new(NULL);
    bool chosen[MAX_FINDINGS] = { false };

    for (size_t i = 0; i < process->index_count; i++)
        chosen[process->indexes[i]] = true;

    json_t *generators = describe_findings(scan, chosen, what);
    if (scan->protocol < PROTOCOL_FINDINGS)
        facts_judge(process->facts, scan->runtime_hooks, what);
    if (what->len == 0)
        g_string_append(what, "its memory, with any generator state or secret in it");
    return entry_new(process->pid, name, process->risk, what->str, generators);
}

/* Findings that no listed process has must belong to the processes that did not fit the reply. */
static json_t *describe_unlisted(const struct process_scan *scan, enum risk *risk)
{
    g_autoptr(GString) what = g_string_new(NULL);
    bool chosen[MAX_FINDINGS] = { false };

    *risk = scan->protocol >= PROTOCOL_FINDINGS ? RISK_UNKNOWN : RISK_CRYPTOGRAPHIC;
    for (size_t i = 0; i < scan->finding_count; i++) {
        chosen[i] = !scan->findings[i].attributed;
        if (chosen[i])
            *risk = MIN(*risk, scan->findings[i].risk);
    }

    json_t *generators = describe_findings(scan, chosen, what);
    g_string_append_printf(what, "%sthere are too many to report on", what->len ? "; " : "");
    return entry_new(0, "other processes", *risk, what->str, generators);
}

struct listing {
    json_t *entries;
    size_t bytes;
};

static bool has_room(const struct listing *listing)
{
    return json_array_size(listing->entries) < RISKS_MAX_LISTED && listing->bytes < RISKS_MAX_BYTES;
}

/* Takes ownership of `entry`. */
static void list_entry(struct listing *listing, json_t *entry)
{
    listing->bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT);
    json_array_append_new(listing->entries, entry);
}

json_t *risks_of_processes(struct reader *reply, uint32_t protocol, bool runtime_hooks)
{
    AUTO(process_scan_clear)
    struct process_scan scan = { .protocol = protocol,
                                 .runtime_hooks = runtime_hooks,
                                 .processes =
                                     g_array_new(false, false, sizeof(struct scanned_process)) };
    struct listing listing = { .entries = json_array() };
    enum risk unlisted_risk = RISK_COUNT;

    if (protocol >= PROTOCOL_FINDINGS)
        read_findings(reply, &scan);
    uint32_t total = get_u32(reply);
    read_processes(reply, &scan);

    AUTO_JSON *unlisted =
        scan.processes->len < total ? describe_unlisted(&scan, &unlisted_risk) : NULL;
    if (reply->bad)
        list_entry(&listing, entry_new(0, "the guest", RISK_CRYPTOGRAPHIC,
                                       "its report is malformed", json_array()));
    for (enum risk risk = 0; risk < RISK_COUNT; risk++) {
        if (risk == unlisted_risk && has_room(&listing))
            list_entry(&listing, json_incref(unlisted));
        for (guint i = 0; i < scan.processes->len && has_room(&listing); i++) {
            const struct scanned_process *process =
                &g_array_index(scan.processes, struct scanned_process, i);

            if (process->risk == risk)
                list_entry(&listing, describe_process(&scan, process));
        }
    }
    return listing.entries;
}

void risks_add_credential(json_t *risks, const char *name, const char *why)
{
    g_autofree char *command = g_strconcat(CREDENTIAL_PREFIX, name, NULL);
    g_autofree char *what =
        g_strconcat("its earlier value is in every clone's memory and is still valid: ", why, NULL);
    g_autofree char *printable = text_printable(what, -1);

    json_array_insert_new(risks, 0,
                          entry_new(0, command, RISK_CRYPTOGRAPHIC, printable, json_array()));
}

int risks_read_tolerance(const json_t *body, enum tolerance *out, struct error *err)
{
    bool allow_shared = false;
    bool strict = false;
    json_t *own = NULL;

    if (json_field_object(body, "ramet", &own, err) < 0 ||
        json_field_flag(own, "allow_shared", &allow_shared, err) < 0 ||
        json_field_flag(own, "strict", &strict, err) < 0)
        return -1;
    if (allow_shared && strict)
        return error_set(err, ERROR_INVALID, "choose either strict or allow_shared");
    *out = strict ? TOLERATE_STRICT : allow_shared ? TOLERATE_SHARED : TOLERATE_USUAL;
    return 0;
}

/* A report in a manifest may come from an archive, and lack any member. */
static const char *member(const json_t *entry, const char *key)
{
    const char *text = json_get_text(entry, key);

    return text ? text : "";
}

static bool is_refused(const json_t *entry, enum tolerance tolerance)
{
    bool cryptographic = strcmp(member(entry, "risk"), risk_names[RISK_CRYPTOGRAPHIC]) == 0;
    bool credential = json_get_int(entry, "pid") == 0 &&
                      g_str_has_prefix(member(entry, "command"), CREDENTIAL_PREFIX);

    if (tolerance == TOLERATE_STRICT)
        return cryptographic || strcmp(member(entry, "risk"), risk_names[RISK_SUSPECTED]) == 0;
    return tolerance == TOLERATE_USUAL && cryptographic && !credential;
}

int risks_refuse(const json_t *risks, enum tolerance tolerance, struct error *err)
{
    g_autoptr(GString) list = g_string_new(NULL);
    const json_t *entry;
    int count = 0;
    size_t i;

    json_array_foreach (risks, i, entry) {
        const char *what = member(entry, "what");

        if (!is_refused(entry, tolerance) || count++ >= MAX_NAMED)
            continue;
        g_string_append_printf(list, "%s%s", list->len ? "; " : "", member(entry, "command"));
        if (json_get_int(entry, "pid"))
            g_string_append_printf(list, " (pid %ld)", json_get_int(entry, "pid"));
        g_string_append_printf(list, ": %.*s", (int)strcspn(what, ";"), what);
    }
    if (count > MAX_NAMED)
        g_string_append_printf(list, "; and %d more", count - MAX_NAMED);
    if (count == 0)
        return 0;
    if (tolerance == TOLERATE_STRICT)
        return error_set(err, ERROR_FORK_UNSAFE,
                         "strict mode refuses a cryptographic risk, seen or suspected: %s",
                         list->str);
    return error_set(
        err, ERROR_FORK_UNSAFE,
        "refused, since clones could make the same keys: %s. End %s first, or accept "
        "the risk with --allow-shared, with \"ramet\": {\"allow_shared\": true} in the "
        "API's request, or with allow_shared = true under [fork] in config.ini",
        list->str, count > 1 ? "those processes" : "that process");
}
