#include "net/policy.h"

#include "base/closed_ranges.h"

#include <arpa/inet.h>

enum { LABEL_MAX_BYTES = 63, ADDRESS_BITS = 32 };

struct rule {
    enum { RULE_RANGE, RULE_NAME, RULE_SUFFIX, RULE_ALL } kind;
    struct range range;
    char name[POLICY_NAME_BYTES];
    uint16_t port;
};

struct policy {
    json_t *document;
    bool is_public;
    bool is_inherited;
    GArray *allow;
    GArray *deny;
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

struct policy *policy_new(json_t *document, struct error *err)
{
    AUTO(policy_unrefp) struct policy *policy = g_atomic_rc_box_new0(struct policy);
    const char *mode = json_get_text(document, "mode");

    policy->document = json_incref(document);
    policy->is_public = g_strcmp0(mode, "public") == 0;
    policy->is_inherited = json_get_flag(document, POLICY_INHERITED);
    policy->allow = g_array_new(FALSE, FALSE, sizeof(struct rule));
    policy->deny = g_array_new(FALSE, FALSE, sizeof(struct rule));
    if (!policy->is_public && g_strcmp0(mode, "none") != 0) {
        error_set(err, ERROR_INVALID, "the network must be public or none, not '%.100s'",
                  mode ? mode : "");
        return NULL;
    }
    if (parse_rules(document, "allow", policy->allow, err) < 0 ||
        parse_rules(document, "deny", policy->deny, err) < 0)
        return NULL;
    return TAKE(policy);
}

struct policy *policy_ref(struct policy *policy)
{
    return g_atomic_rc_box_acquire(policy);
}

static void clear(void *data)
{
    struct policy *policy = data;

    json_decref(policy->document);
    g_array_unref(policy->allow);
    g_array_unref(policy->deny);
}

void policy_unref(struct policy *policy)
{
    g_atomic_rc_box_release_full(policy, clear);
}

json_t *policy_document(const struct policy *policy)
{
    return policy->document;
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

/* Only a rule that lies within a closed range opens that range, so 0.0.0.0/0 opens none. */
bool policy_may_resolve_to(const struct policy *policy, struct endpoint to, bool is_host,
                           const char **why)
{
    struct closed_range closed = closed_by(to.address, is_host);

    *why = closed.what;
    return !closed.what || (!policy->is_inherited && listed(policy->allow, to, closed.range.bits));
}

const char *policy_rule_opens(const struct policy *policy, size_t index,
                              bool (*is_host)(uint32_t address))
{
    const struct rule *rule = &g_array_index(policy->allow, struct rule, index);
    struct range range = rule->range;

    if (rule->kind != RULE_RANGE)
        return NULL;

    struct closed_range closed =
        closed_by(range.first, range.bits == ADDRESS_BITS && is_host(range.first));
    return range.bits >= closed.range.bits ? closed.what : NULL;
}

enum verdict policy_check(const struct policy *policy, struct endpoint to, bool is_host,
                          const char **why)
{
    *why = "port 0";
    if (to.port == PORT_ANY || !policy_may_resolve_to(policy, to, is_host, why))
        return VERDICT_DENIED;
    if (*why)
        return VERDICT_OPENED;
    if (listed(policy->allow, to, 0) || (policy->is_public && !listed(policy->deny, to, 0)))
        return VERDICT_ALLOWED;

    *why = "not an allowed address";
    for (guint i = 0; i < policy->allow->len; i++) {
        const struct rule *rule = &g_array_index(policy->allow, struct rule, i);

        if ((rule->kind == RULE_NAME || rule->kind == RULE_SUFFIX) && has_port(rule, to.port))
            return VERDICT_BY_NAME;
    }
    return VERDICT_DENIED;
}

static bool has_suffix(const char *name, const char *suffix)
{
    size_t before = strlen(name) - strlen(suffix);

    return g_str_has_suffix(name, suffix) && before > 0 && name[before - 1] == '.';
}

bool policy_allows_name(const struct policy *policy, const char *name, uint16_t port)
{
    for (guint i = 0; i < policy->allow->len; i++) {
        const struct rule *rule = &g_array_index(policy->allow, struct rule, i);

        if (has_port(rule, port) &&
            (rule->kind == RULE_ALL || (rule->kind == RULE_NAME && strcmp(name, rule->name) == 0) ||
             (rule->kind == RULE_SUFFIX && has_suffix(name, rule->name))))
            return true;
    }
    return policy->is_public && port == PORT_ANY;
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
    const struct rule *rule = &g_array_index(other->allow, struct rule, index);

    for (guint i = 0; i < policy->allow->len; i++)
        if (rule_covers(&g_array_index(policy->allow, struct rule, i), rule))
            return true;
    /* An allow rule wins over a deny rule, and any name may lead to a denied address. */
    return policy->is_public && policy->deny->len == 0 && rule->kind != RULE_RANGE;
}
