#include "net/inherit.h"

#include "net/header_rules.h"
#include "net/policy.h"
#include "net/upstream.h"

static json_t *list_at(const json_t *document, const char *key)
{
    json_t *list = json_object_get(document, key);

    return json_is_array(list) ? json_copy(list) : json_array();
}

/* Returns the snapshot's allow rules without those that would open a closed range on this host. */
static json_t *harmless_rules(const struct policy *policy, json_t *notes)
{
    json_t *kept = json_array();
    json_t *rule;
    size_t i;

    json_array_foreach (json_object_get(policy_document(policy), "allow"), i, rule) {
        const char *range = policy_rule_opens(policy, i, upstream_is_host);

        if (range)
            json_array_append_new(notes,
                                  json_sprintf("the snapshot's rule %s was left out, because it "
                                               "opens %s; a request must allow that itself",
                                               json_string_value(rule), range));
        else
            json_array_append(kept, rule);
    }
    return kept;
}

static void take_rules(json_t *document, const struct policy *policy, json_t *notes)
{
    const json_t *saved = policy_document(policy);
    const char *mode = json_get_text(saved, "mode");
    json_t *allow = harmless_rules(policy, notes);
    json_t *deny = list_at(saved, "deny");

    /* A rule that is harmless here could name the address of a host that the sandbox moves to. */
    if (json_array_size(allow) > 0 || json_get_flag(saved, POLICY_INHERITED))
        json_object_set_new(document, POLICY_INHERITED, json_true());
    if (strcmp(mode, "public") != 0 || json_array_size(deny) > 0)
        json_array_append_new(notes, json_string("it keeps the network restrictions of its "
                                                 "snapshot, because no policy was given"));
    json_object_update_new(
        document, json_pack("{s:s, s:o, s:o}", "mode", mode, "allow", allow, "deny", deny));
}

json_t *inherit_network(json_t *asked, unsigned parts, json_t *saved, json_t *notes,
                        struct error *err)
{
    AUTO_JSON *document = json_copy(asked);

    if ((parts & INHERIT_PUBLIC_TRAFFIC) && json_is_false(json_object_get(saved, "public_traffic")))
        json_object_set_new(document, "public_traffic", json_false());
    if (!saved || !(parts & INHERIT_RULES))
        return TAKE(document);

    AUTO(policy_unrefp) struct policy *policy = policy_new(saved, err);
    if (!policy) {
        error_wrap(err, "the snapshot's network policy cannot be kept, so give one");
        return NULL;
    }
    take_rules(document, policy, notes);
    if (json_array_size(json_object_get(saved, "brokers")) > 0 &&
        json_array_size(json_object_get(asked, "brokers")) == 0)
        json_array_append_new(notes, json_string("the snapshot's brokers were left out; a request "
                                                 "must name those itself"));
    if (json_object_get(saved, HEADER_RULES) && !json_object_get(asked, HEADER_RULES))
        json_array_append_new(notes, json_string("a snapshot keeps no values of network.rules; a "
                                                 "request must give those itself"));
    return TAKE(document);
}
