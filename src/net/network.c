#include "net/network.h"

#include "base/lock.h"
#include "net/flow.h"
#include "net/header_rules.h"

enum { MAX_BROKERS = 32 };

int network_check(const struct config_network *settings, json_t *document, struct error *err)
{
    AUTO(policy_unrefp) struct policy *policy = policy_new(document, err);
    json_t *brokers = NULL;

    if (!policy || json_field_texts(document, "brokers", &brokers, err) < 0)
        return -1;
    if (json_array_size(brokers) > MAX_BROKERS)
        return error_set(err, ERROR_INVALID, "a sandbox can have up to %d brokers", MAX_BROKERS);
    for (size_t i = 0; i < json_array_size(brokers); i++) {
        const char *name = json_string_value(json_array_get(brokers, i));

        if (!config_broker(settings, name))
            return error_set(err, ERROR_INVALID,
                             "config.ini has no [broker %.100s]; after adding one, run 'ramet "
                             "shutdown' so that it is read",
                             name);
    }
    return header_rules_unmask(json_object_get(document, HEADER_RULES), NULL, err);
}

struct network *network_new(struct config_network *settings, json_t *document, json_t *identity,
                            struct network *parent, struct error *err)
{
    AUTO(network_unrefp) struct network *network = g_atomic_rc_box_new0(struct network);
    AUTO_JSON *ceiling = config_network_ceiling(settings);

    g_mutex_init(&network->lock);
    network->settings = config_network_ref(settings);
    network->identity = identity;
    network->record = record_new();
    network->meter = meter_new(&(struct meter_totals){ 0 }, false);
    network->names = names_new(parent ? parent->names : NULL);
    network->policy = policy_new_under(document, ceiling, err);
    return network->policy ? TAKE(network) : NULL;
}

struct network *network_ref(struct network *network)
{
    return g_atomic_rc_box_acquire(network);
}

static void clear(void *data)
{
    struct network *network = data;

    g_clear_pointer(&network->policy, policy_unref);
    names_free(network->names);
    meter_unref(network->meter);
    record_free(network->record);
    json_decref(network->identity);
    g_free(network->tenant);
    config_network_unref(network->settings);
    g_mutex_clear(&network->lock);
}

void network_unref(struct network *network)
{
    g_atomic_rc_box_release_full(network, clear);
}

void network_limit(struct network *network, int64_t bytes_per_second)
{
    network->outward = network->inward = (struct pacer){ .bytes_per_second = bytes_per_second };
}

void network_set_tenant(struct network *network, const char *tenant)
{
    network->tenant = g_strdup(tenant);
}

void network_set_meter(struct network *network, struct meter *meter)
{
    meter_unref(network->meter);
    network->meter = meter_ref(meter);
}

struct meter *network_meter(const struct network *network)
{
    return network->meter;
}

void network_set_epoch(struct network *network, int64_t epoch)
{
    LOCKED(&network->lock);
    json_object_set_new(network->identity, "epoch", json_integer(epoch));
}

json_t *network_identity(struct network *network)
{
    LOCKED(&network->lock);
    return json_copy(network->identity);
}

struct policy *network_policy(struct network *network)
{
    LOCKED(&network->lock);
    return policy_ref(network->policy);
}

json_t *network_describe(json_t *document, json_t *daemon_ceiling)
{
    json_t *shown = json_copy(document);

    json_object_set_new(shown, HEADER_RULES,
                        header_rules_masked(json_object_get(document, HEADER_RULES)));
    json_object_set(shown, "daemon_ceiling", daemon_ceiling);
    return shown;
}

json_t *network_document(struct network *network)
{
    AUTO(policy_unrefp) struct policy *policy = network_policy(network);

    return network_describe(policy_document(policy), NULL);
}

bool network_adds_secrets(struct network *network)
{
    AUTO(policy_unrefp) struct policy *policy = network_policy(network);
    const json_t *document = policy_document(policy);

    return json_array_size(json_object_get(document, "brokers")) > 0 ||
           json_object_get(document, HEADER_RULES);
}

bool network_ends_tls(struct network *network)
{
    return network->is_trusted && network_adds_secrets(network);
}

const char *network_authority(const struct network *network)
{
    return network->settings->authority_text;
}

void network_set_trusted(struct network *network, bool is_trusted)
{
    network->is_trusted = is_trusted;
}

json_t *network_daemon_ceiling(struct network *network)
{
    return config_network_ceiling(network->settings);
}

struct record *network_egress(struct network *network)
{
    return network->record;
}

json_t *network_record(struct network *network)
{
    return record_describe(network->record);
}

struct policy *network_prepare(struct network *network, json_t *changes, struct error *err)
{
    AUTO(policy_unrefp) struct policy *policy = network_policy(network);
    json_t *before = policy_document(policy);
    AUTO_JSON *document = json_copy(before);
    AUTO_JSON *ceiling = network_daemon_ceiling(network);

    /* Only the changes are checked: a broker that the sandbox uses may have left config.ini. */
    if (header_rules_unmask(json_object_get(changes, HEADER_RULES),
                            json_object_get(before, HEADER_RULES), err) < 0 ||
        network_check(network->settings, changes, err) < 0)
        return NULL;
    json_object_del(document, POLICY_INHERITED);
    json_object_update(document, changes);
    if (json_object_size(json_object_get(document, HEADER_RULES)) == 0)
        json_object_del(document, HEADER_RULES);
    json_object_del(document, POLICY_CEILING);
    json_object_set(document, POLICY_CEILING, json_object_get(before, POLICY_CEILING));
    return policy_new_under(document, ceiling, err);
}

void network_apply(struct network *network, struct policy *policy)
{
    LOCKED(&network->lock);
    policy_unref(network->policy);
    network->policy = policy_ref(policy);
    for (GList *item = network->flows.head; item; item = item->next)
        flow_review(item->data);
}

void network_cut_all(struct network *network)
{
    LOCKED(&network->lock);
    for (GList *item = network->flows.head; item; item = item->next)
        flow_cut(item->data);
}
