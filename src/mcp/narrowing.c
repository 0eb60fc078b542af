#include "mcp/narrowing.h"

#include "net/inherit.h"
#include "net/policy.h"
#include "vm/spec.h"

static const struct dimension {
    const char *argument;
    const char *field; /* In a request's "ramet", and in a snapshot's description. */
    int64_t unit;
    int64_t fallback;
    bool fixed_by_disk; /* The others are fixed only by saved memory. */
} dimensions[] = {
    { "cpus", "cpus", 1, DEFAULT_CPUS, false },
    { "memory_mib", "memory_bytes", MIB, DEFAULT_MEMORY_BYTES, false },
    { "disk_mib", "disk_bytes", MIB, DEFAULT_DISK_BYTES, true },
};

/* Returns the size that a sandbox must have if `own` starts it from `snapshot`, or 0 for any. */
static int64_t fixed_size(const struct dimension *dimension, const json_t *snapshot,
                          const json_t *own)
{
    bool resumes = json_get_flag(snapshot, "memory") && !json_get_flag(own, "boot_disk");

    return dimension->fixed_by_disk || resumes ? json_get_int(snapshot, dimension->field) : 0;
}

/* Returns the size of a sandbox that asks for nothing, in the argument's unit. */
static int64_t largest_size(const struct dimension *dimension, const json_t *request,
                            const json_t *base)
{
    const json_t *own = json_object_get(request, "ramet");
    int64_t size = json_get_int(own, dimension->field);

    size = size ? size : fixed_size(dimension, base, own);
    return ((size ? size : dimension->fallback) - 1) / dimension->unit + 1;
}

static int narrow_size(const struct invocation *invocation, const json_t *base,
                       const json_t *source, json_t *own, struct error *err)
{
    for (const struct dimension *one = dimensions; one < dimensions + COUNT_OF(dimensions); one++) {
        int64_t largest = largest_size(one, invocation->settings->request, base);
        int64_t asked = json_get_int(invocation->arguments, one->argument);
        int64_t size = asked ? asked : fixed_size(one, source, own) / one->unit;

        if (size > largest)
            return error_set(err, ERROR_INVALID, "%s %s %ld, and this server allows at most %ld",
                             one->argument, asked ? "is" : "was saved as", size, largest);
        if (asked || source)
            json_object_set_new(own, one->field, json_integer((size ? size : largest) * one->unit));
    }
    return 0;
}

/* Returns the policy of a sandbox that asks for nothing. */
static struct policy *widest_policy(const json_t *request, const json_t *base, struct error *err)
{
    bool inherits =
        !json_is_false(json_object_get(json_object_get(request, "ramet"), "inherit_network"));
    AUTO_JSON *given = json_pack(
        "{s:s, s:O}", "mode", json_get_flag(request, "allow_internet_access") ? "public" : "none",
        "allow", json_object_get(json_object_get(request, "network"), "allowOut"));
    AUTO_JSON *document = inherit_network(given, inherits ? INHERIT_RULES : 0,
                                          json_object_get(base, "network"), NULL, err);

    return document ? policy_new(document, err) : NULL;
}

static int refuse_rule(const struct policy *widest, const json_t *rule, struct error *err)
{
    const json_t *document = policy_document(widest);
    g_autofree char *rules = json_encode(json_object_get(document, "allow"), 0);
    bool takes_names = strcmp(json_get_text(document, "mode"), "public") == 0 &&
                       json_array_size(json_object_get(document, "deny")) == 0;

    return error_set(err, ERROR_INVALID,
                     "this server cannot allow '%.300s'. It can allow %sthe rules %.1000s, and "
                     "single names and ports within them",
                     json_string_value(rule), takes_names ? "any host name, " : "", rules);
}

/* Returns those of `rules` that `widest` covers. With `strict`, any other rule is an error. */
static json_t *covered_rules(const struct policy *widest, json_t *rules, bool strict,
                             struct error *err)
{
    AUTO_JSON *document = json_pack("{s:s, s:O*}", "mode", "none", "allow", rules);
    AUTO(policy_unrefp) struct policy *wanted = policy_new(document, err);
    AUTO_JSON *covered = json_array();
    json_t *rule;
    size_t i;

    if (!wanted)
        return NULL;
    json_array_foreach (rules, i, rule) {
        if (policy_covers_rule(widest, wanted, i))
            json_array_append(covered, rule);
        else if (strict && refuse_rule(widest, rule, err) < 0)
            return NULL;
    }
    return TAKE(covered);
}

static size_t count_of(const json_t *network, const char *list)
{
    return json_array_size(json_object_get(network, list));
}

static void set_policy(json_t *body, const json_t *policy)
{
    bool is_public = strcmp(json_get_text(policy, "mode"), "public") == 0;
    json_t *network = json_object_get(body, "network");

    json_object_set_new(body, "allow_internet_access", json_boolean(is_public));
    json_object_set_new(json_object_get(body, "ramet"), "inherit_network", json_false());
    json_object_update_new(network,
                           json_pack("{s:O, s:O*}", "allowOut", json_object_get(policy, "allow"),
                                     "denyOut", json_object_get(policy, "deny")));
    if (json_get_flag(policy, POLICY_INHERITED))
        json_object_set_new(json_object_get(body, "ramet"), "inherited", json_true());
}

/* A snapshot or a stage keeps its restrictions, unless the arguments say what they want instead. */
static int narrow_network(const struct invocation *invocation, const json_t *base,
                          const json_t *source, json_t *body, struct error *err)
{
    const json_t *choice = json_object_get(invocation->arguments, "network");
    json_t *asked = json_object_get(invocation->arguments, "allow");
    const json_t *saved = choice || asked ? NULL : json_object_get(source, "network");
    bool keeps = g_strcmp0(json_get_text(saved, "mode"), "none") == 0;

    if (json_is_false(choice) && json_array_size(asked) > 0)
        return error_set(err, ERROR_INVALID, "give either allow or network: false");
    if (!source && !asked && !json_is_false(choice))
        return 0;

    AUTO(policy_unrefp) struct policy *widest = widest_policy(body, base, err);
    if (!widest)
        return -1;

    AUTO_JSON *policy = json_copy(policy_document(widest));
    if (asked || keeps || json_is_false(choice)) {
        json_t *rules =
            covered_rules(widest, keeps ? json_object_get(saved, "allow") : asked, !keeps, err);

        if (!rules)
            return -1;
        json_object_update_new(policy, json_pack("{s:s, s:o}", "mode", "none", "allow", rules));
    }
    if (json_is_false(choice) ||
        (keeps && !count_of(saved, "allow") && !count_of(saved, "brokers")))
        json_object_del(json_object_get(body, "ramet"), "brokers");
    set_policy(body, policy);
    return 0;
}

json_t *narrowing_request(struct invocation *invocation, const json_t *source, struct error *err)
{
    AUTO_JSON *base = mcp_session_base(invocation->session, invocation->client, err);
    AUTO_JSON *body = json_deep_copy(invocation->settings->request);
    json_t *own = json_object_get(body, "ramet");

    if (source) {
        json_object_set(body, "templateID", json_object_get(source, "name"));
        json_object_del(own, "boot_disk");
    }
    if (!base || narrow_size(invocation, base, source, own, err) < 0 ||
        narrow_network(invocation, base, source, body, err) < 0)
        return NULL;
    return TAKE(body);
}
