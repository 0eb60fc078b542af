#include "net/policy.h"

#include "base/closed_ranges.h"

#include <arpa/inet.h>

enum { LABEL_MAX_BYTES = 63, ADDRESS_BITS = 32, MAX_CEILINGS = 2 };

struct rule {
    enum { RULE_RANGE, RULE_NAME, RULE_SUFFIX, RULE_ALL } kind;
    struct range range;
    char name[POLICY_NAME_BYTES];
    uint16_t port;
};

/* What one document allows: a sandbox's own, or a ceiling. */
struct rule_set {
    const char *ceiling_denial; /* The reason for each denial by a ceiling. Otherwise NULL. */
    bool is_public;
    bool is_inherited;
    GArray *allow;
    GArray *deny;
};

struct policy {
    json_t *document;
    /* The ceilings come first, since a rule of the sandbox's would not mend their denials. */
    struct rule_set sets[MAX_CEILINGS + 1];
    size_t count;
};

bool policy_normalise_name(const char *text, size_t size, char name[POLICY_NAME_BYTES])
{
    size_t label = 0;

    size -= size > 0 && text[size - 1] == '.';
    if (size == 0 || size >= POLICY_NAME_BYTES)
        return false;
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '.' ? i == label
                           : !g_ascii_isalnum(text[i]) && text[i] != '-' && text[i] != '_')
            return false;
        label = text[i] == '.' ? i + 1 : label;
        if (i + 1 - label > LABEL_MAX_BYTES)
            return false;
        name[i] = g_ascii_tolower(text[i]);
    }
    name[size] = '\0';

    /* Refuse names that a resolver reads as addresses, such as "2130706433" and "0x7f.1". */
    struct in_addr ignored;
    return label < size && !inet_aton(name, &ignored) &&
           strspn(name + label, "0123456789") < size - label;
}

static bool parse_range(char *text, struct range *range)
{
    char *slash = strchr(text, '/');
    guint64 bits = ADDRESS_BITS;
    struct in_addr address;

    if (slash)
        *slash = '\0';
    bool valid =
        inet_pton(AF_INET, text, &address) == 1 &&
        (!slash || g_ascii_string_to_unsigned(slash + 1, 10, 0, ADDRESS_BITS, &bits, NULL));
    if (slash)
        *slash = '/';
    if (valid)
        *range = (struct range){ ntohl(address.s_addr), (int)bits };
    return valid;
}

static int parse_rule(const char *text, struct rule *rule, struct error *err)
{
    g_autofree char *host = g_strdup(text);
    char *colon = strrchr(host, ':');
    guint64 port = PORT_ANY;

    if (strstr(host, "://"))
        return error_set(err, ERROR_INVALID, "give a host, without a scheme or a path");
    if (colon != strchr(host, ':'))
        return error_set(err, ERROR_INVALID, "guests have no IPv6");
    if (colon && !g_ascii_string_to_unsigned(colon + 1, 10, 1, G_MAXUINT16, &port, NULL))
        return error_set(err, ERROR_INVALID, "a port is a number from 1 to 65535");
    if (colon)
        *colon = '\0';
    rule->port = (uint16_t)port;

    const char *name = host + (g_str_has_prefix(host, "*.") ? strlen("*.") : 0);
    if (strcmp(host, "*") == 0 || colon == host)
        rule->kind = RULE_ALL;
    else if (parse_range(host, &rule->range))
        rule->kind = RULE_RANGE;
    else if (policy_normalise_name(name, strlen(name), rule->name))
        rule->kind = name == host ? RULE_NAME : RULE_SUFFIX;
    else
        return error_set(err, ERROR_INVALID,
                         "write NAME, *.SUFFIX, A.B.C.D, A.B.C.D/BITS or *, with or without :PORT");
    return 0;
}

static int parse_rules(const json_t *document, const char *key, GArray *rules, struct error *err)
{
    json_t *texts = NULL;

    if (json_field_texts(document, key, &texts, err) < 0)
        return -1;
    if (json_array_size(texts) > POLICY_MAX_RULES)
        return error_set(err, ERROR_INVALID, "a policy can %s up to %d things", key,
                         POLICY_MAX_RULES);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        struct rule rule = { 0 };

        if (parse_rule(text, &rule, err) < 0)
            return error_wrap(err, "cannot %s '%.300s'", key, text);
        if (strcmp(key, "deny") == 0 && rule.kind != RULE_RANGE)
            return error_set(err, ERROR_INVALID,
                             "cannot deny '%.300s': only addresses and ranges can be", text);
        g_array_append_val(rules, rule);
    }
    return 0;
}

static int add_set(struct policy *policy, const json_t *document, const char *ceiling_denial,
                   struct error *err)
{
    struct rule_set *set = &policy->sets[policy->count++];
    const char *mode = json_get_text(document, "mode");

    *set = (struct rule_set){ .ceiling_denial = ceiling_denial,
                              .is_public = g_strcmp0(mode, "public") == 0,
                              .is_inherited = json_get_flag(document, POLICY_INHERITED),
                              .allow = g_array_new(FALSE, FALSE, sizeof(struct rule)),
                              .deny = g_array_new(FALSE, FALSE, sizeof(struct rule)) };
    if (!set->is_public && g_strcmp0(mode, "none") != 0)
        return error_set(err, ERROR_INVALID, "the network must be public or none, not '%.100s'",
                         mode ? mode : "");
    if (parse_rules(document, "allow", set->allow, err) < 0)
        return -1;
    return parse_rules(document, "deny", set->deny, err);
}

static int add_ceiling(struct policy *policy, const json_t *ceiling, const char *denial,
                       struct error *err)
{
    if (ceiling && !json_is_null(ceiling) && add_set(policy, ceiling, denial, err) < 0)
        return error_wrap(err, "the ceiling");
    return 0;
}

struct policy *policy_new_under(json_t *document, const json_t *daemon_ceiling, struct error *err)
{
    AUTO(policy_unrefp) struct policy *policy = g_atomic_rc_box_new0(struct policy);

    policy->document = json_incref(document);
    if (add_ceiling(policy, daemon_ceiling, "outside the daemon's ceiling", err) < 0 ||
        add_ceiling(policy, json_object_get(document, POLICY_CEILING),
                    "outside the ceiling of the API key", err) < 0 ||
        add_set(policy, document, NULL, err) < 0)
        return NULL;
    return TAKE(policy);
}

struct policy *policy_new(json_t *document, struct error *err)
{
    return policy_new_under(document, NULL, err);
}

struct policy *policy_ref(struct policy *policy)
{
    return g_atomic_rc_box_acquire(policy);
}

static void clear(void *data)
{
    struct policy *policy = data;

    json_decref(policy->document);
    for (size_t i = 0; i < policy->count; i++) {
        g_array_unref(policy->sets[i].allow);
        g_array_unref(policy->sets[i].deny);
    }
}

void policy_unref(struct policy *policy)
{
    g_atomic_rc_box_release_full(policy, clear);
}

json_t *policy_document(const struct policy *policy)
{
    return policy->document;
}

static const struct rule_set *own_set(const struct policy *policy)
{
    return &policy->sets[policy->count - 1];
}

static const char *denial(const struct rule_set *set, const char *reason)
{
    return set->ceiling_denial ? set->ceiling_denial : reason;
}

static bool has_port(const struct rule *rule, uint16_t port)
{
    return rule->port == PORT_ANY || port == PORT_ANY || rule->port == port;
}

/* Whether a rule with a prefix of at least `bits` bits covers the endpoint. */
static bool listed(const GArray *rules, struct endpoint to, int bits)
{
    for (guint i = 0; i < rules->len; i++) {
        const struct rule *rule = &g_array_index(rules, struct rule, i);

        if ((rule->kind == RULE_RANGE || rule->kind == RULE_ALL) && rule->range.bits >= bits &&
            range_contains(rule->range, to.address) && has_port(rule, to.port))
            return true;
    }
    return false;
}

static struct closed_range closed_by(uint32_t address, bool is_host)
{
    const struct closed_range *closed = closed_range_of_ipv4(address);

    if (is_host && !(closed && closed->is_loopback))
        return (struct closed_range){ { address, ADDRESS_BITS }, CLOSED_HOST, false };
    return closed ? *closed : (struct closed_range){ 0 };
}

const char *policy_closed_range(uint32_t address, bool is_host)
{
    return closed_by(address, is_host).what;
}

/* Only a rule that lies within a closed range opens that range, so 0.0.0.0/0 opens none. */
static bool opens(const struct rule_set *set, struct endpoint to, struct closed_range closed)
{
    return !set->is_inherited && listed(set->allow, to, closed.range.bits);
}

bool policy_may_resolve_to(const struct policy *policy, struct endpoint to, bool is_host,
                           const char **why)
{
    struct closed_range closed = closed_by(to.address, is_host);

    for (size_t i = 0; closed.what && i < policy->count; i++) {
        const struct rule_set *set = &policy->sets[i];
        /* To the sandbox's own rules, a range that its ceilings have opened is as a public one. */
        bool is_opened_above = i > 0 && set == own_set(policy) && !set->is_inherited;

        if (!is_opened_above && !opens(set, to, closed)) {
            *why = denial(set, closed.what);
            return false;
        }
    }
    return true;
}

const char *policy_rule_opens(const struct policy *policy, size_t index,
                              bool (*is_host)(uint32_t address))
{
    const struct rule *rule = &g_array_index(own_set(policy)->allow, struct rule, index);
    struct range range = rule->range;

    if (rule->kind != RULE_RANGE)
        return NULL;

    struct closed_range closed =
        closed_by(range.first, range.bits == ADDRESS_BITS && is_host(range.first));
    return range.bits >= closed.range.bits ? closed.what : NULL;
}

static bool has_suffix(const char *name, const char *suffix)
{
    size_t before = strlen(name) - strlen(suffix);

    return g_str_has_suffix(name, suffix) && before > 0 && name[before - 1] == '.';
}

static bool lists_name(const struct rule_set *set, const char *name, uint16_t port)
{
    for (guint i = 0; i < set->allow->len; i++) {
        const struct rule *rule = &g_array_index(set->allow, struct rule, i);

        if (has_port(rule, port) &&
            (rule->kind == RULE_ALL || (rule->kind == RULE_NAME && strcmp(name, rule->name) == 0) ||
             (rule->kind == RULE_SUFFIX && has_suffix(name, rule->name))))
            return true;
    }
    return false;
}

/* Judges an address that is in no closed range, or in one that has been opened. */
static enum verdict judge(const struct rule_set *set, struct endpoint to)
{
    if (listed(set->allow, to, 0) || (set->is_public && !listed(set->deny, to, 0)))
        return VERDICT_ALLOWED;
    for (guint i = 0; i < set->allow->len; i++) {
        const struct rule *rule = &g_array_index(set->allow, struct rule, i);

        if ((rule->kind == RULE_NAME || rule->kind == RULE_SUFFIX) && has_port(rule, to.port))
            return VERDICT_BY_NAME;
    }
    return VERDICT_DENIED;
}

enum verdict policy_check(const struct policy *policy, struct endpoint to, bool is_host,
                          const char **why)
{
    enum verdict verdict =
        policy_closed_range(to.address, is_host) ? VERDICT_OPENED : VERDICT_ALLOWED;

    *why = to.port == PORT_ANY ? "port 0" : NULL;
    if (*why || !policy_may_resolve_to(policy, to, is_host, why))
        return VERDICT_DENIED;
    for (size_t i = 0; i < policy->count; i++) {
        enum verdict of_set = judge(&policy->sets[i], to);

        if (of_set < MIN(verdict, VERDICT_ALLOWED)) {
            verdict = of_set;
            *why = denial(&policy->sets[i], "not an allowed address");
        }
    }
    return verdict;
}

const char *policy_denies(const struct policy *policy, struct endpoint to, bool is_host,
                          const char *name)
{
    const char *why;

    if (policy_check(policy, to, is_host, &why) != VERDICT_BY_NAME || !name[0])
        return why;
    for (size_t i = 0; i < policy->count; i++) {
        const struct rule_set *set = &policy->sets[i];

        if (judge(set, to) == VERDICT_BY_NAME && !lists_name(set, name, to.port))
            return denial(set, POLICY_DENIED_NAME);
    }
    return NULL;
}

static bool allows_lookup(const struct rule_set *set, const char *name)
{
    return set->is_public || lists_name(set, name, PORT_ANY);
}

const char *policy_denies_lookup(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->count; i++)
        if (!allows_lookup(&policy->sets[i], name))
            return denial(&policy->sets[i], POLICY_DENIED_NAME);
    return name[0] ? NULL : POLICY_DENIED_NAME;
}

static bool rule_covers(const struct rule *wide, const struct rule *rule)
{
    bool is_named = rule->kind == RULE_NAME || rule->kind == RULE_SUFFIX;

    if (wide->port != PORT_ANY && wide->port != rule->port)
        return false;
    if (wide->kind == RULE_ALL)
        return rule->kind != RULE_RANGE;
    if (wide->kind == RULE_SUFFIX && is_named && has_suffix(rule->name, wide->name))
        return true;
    return wide->kind == rule->kind && strcmp(wide->name, rule->name) == 0 &&
           wide->range.bits == rule->range.bits && range_contains(wide->range, rule->range.first);
}

bool policy_covers_rule(const struct policy *policy, const struct policy *other, size_t index)
{
    const struct rule *rule = &g_array_index(own_set(other)->allow, struct rule, index);
    const struct rule_set *set = own_set(policy);

    for (guint i = 0; i < set->allow->len; i++)
        if (rule_covers(&g_array_index(set->allow, struct rule, i), rule))
            return true;
    /* An allow rule wins over a deny rule, and any name may lead to a denied address. */
    return set->is_public && set->deny->len == 0 && rule->kind != RULE_RANGE;
}
