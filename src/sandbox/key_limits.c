#include "sandbox/key_limits.h"

#include "base/lock.h"
#include "sandbox/change.h"

/* The host's rates are defaults for the administrator, and limits for a key. */
static int check_rates(const struct config *config, const struct api_key *key,
                       const struct rates *rates, struct error *err)
{
    for (enum rate rate = 0; rate < RATE_COUNT; rate++) {
        int64_t most = config->rates.per_second[rate];

        if (most && (!rates->per_second[rate] || rates->per_second[rate] > most))
            return error_set(err, ERROR_FORBIDDEN,
                             "the key '%s' may not raise %s above the host's %ld", key->name,
                             rate_name(rate), most);
    }
    return 0;
}

int key_limits_check(const struct config *config, const struct api_key *key,
                     const struct spec_request *request, const json_t *network, struct error *err)
{
    if (!key)
        return 0;
    if (api_key_check_names(key, key->brokers, "broker", json_object_get(network, "brokers"), err) <
            0 ||
        api_key_check_names(key, key->credentials, "credential", request->credentials, err) < 0)
        return -1;
    return check_rates(config, key, &request->rates, err);
}

void key_limits_fit_ttl(const struct api_key *key, struct sandbox_record *record)
{
    if (!key || !key->max_ttl_ms || (record->ttl_ms && record->ttl_ms <= key->max_ttl_ms))
        return;

    int64_t latest_ms = clock_wall_ms() + key->max_ttl_ms;
    record->ttl_ms = key->max_ttl_ms;
    record->ttl_capped = true;
    if (record->expires_ms ? record->expires_ms > latest_ms
                           : record->state == SANDBOX_RUNNING || record->evicted)
        record->expires_ms = latest_ms;
}

static json_t *fitted_network(const struct api_key *key, json_t *network)
{
    json_t *fitted = json_copy(network);
    json_t *brokers = json_array();
    json_t *broker;
    size_t i;

    json_array_foreach (json_object_get(network, "brokers"), i, broker)
        if (json_array_has(key->brokers, broker))
            json_array_append(brokers, broker);
    json_object_update_new(
        fitted, json_pack("{s:o, s:O}", "brokers", brokers, POLICY_CEILING, key->ceiling));
    return fitted;
}

void key_limits_fit(const struct api_key *key, struct sandbox_record *record)
{
    if (!key)
        return;

    AUTO_JSON *before = record->network;

    record->network = fitted_network(key, before);
    key_limits_fit_ttl(key, record);
    g_strlcpy(record->key_id, key->id, sizeof(record->key_id));
}

int key_limits_apply(struct supervisor *supervisor, struct sandbox *sandbox,
                     const struct api_key *key, struct error *err)
{
    AUTO(change_end) struct change change = change_begin(supervisor, sandbox);
    struct sandbox_record *record = &change.record;
    AUTO_JSON *network = json_incref(record->network);
    const struct sandbox_record before = *record;

    key_limits_fit(key, record);
    if (!sandbox_record_has_run(record) ||
        (json_equal(network, record->network) && before.ttl_ms == record->ttl_ms &&
         before.expires_ms == record->expires_ms && strcmp(before.key_id, record->key_id) == 0))
        return 0;

    AUTO_JSON *above = network_daemon_ceiling(sandbox->network);
    AUTO(policy_unrefp) struct policy *policy = policy_new_under(record->network, above, err);
    if (!policy || change_commit(&change, err) < 0)
        return -1;
    network_apply(sandbox->network, policy);
    return 0;
}

static int claim(struct supervisor *supervisor, const struct api_key *key,
                 struct sandbox *const *sandboxes, int count, json_t *freed, struct error *err)
{
    AUTO_JSON *sizes = json_object();
    AUTO(key_claim_unrefp) struct key_claim *shared = NULL;

    if (!key || count == 0)
        return 0;

    const struct spec *spec = &sandboxes[0]->record.spec;
    for (int i = 0; i < count; i++)
        json_object_set_new(sizes, sandboxes[i]->record.id,
                            json_integer((json_int_t)spec->machine.memory_bytes));
    if (api_key_check_names(key, key->credentials, "credential", spec->credentials, err) < 0 ||
        key_quota_claim_sandboxes(supervisor->artifacts, key, sizes, freed, &shared, err) < 0)
        return -1;
    for (int i = 0; i < count && shared; i++)
        sandboxes[i]->key_claim = key_claim_ref(shared);
    return 0;
}

int key_limits_claim(struct supervisor *supervisor, const struct api_key *key,
                     struct sandbox *const *sandboxes, int count, struct error *err)
{
    return claim(supervisor, key, sandboxes, count, NULL, err);
}

int key_limits_readmit(struct supervisor *supervisor, struct sandbox *sandbox, struct error *err)
{
    if (!sandbox->record.tenant || sandbox_is_live(sandbox))
        return 0;

    AUTO(api_key_freep)
    struct api_key *key = api_keys_find(supervisor->artifacts, sandbox->record.tenant, err);
    if (!key)
        return err->kind == ERROR_NOT_FOUND ? 0 : -1;
    if (key_limits_apply(supervisor, sandbox, key, err) < 0)
        return -1;

    AUTO(sandbox_record_clear) struct sandbox_record record = { 0 };
    sandbox_copy_record(sandbox, &record);
    if (record.state == SANDBOX_PAUSED && record.evicted)
        return 0; /* it has kept its place */
    return claim(supervisor, key, &sandbox, 1, record.stored, err);
}

void key_limits_exempt(struct supervisor *supervisor, struct sandbox *sandbox)
{
    AUTO(api_key_freep) struct api_key *key = NULL;
    struct error err;

    if (!sandbox_is_live(sandbox) &&
        api_keys_require(supervisor->artifacts, sandbox->record.tenant, &key, &err) < 0)
        sandbox->may_run_without_key = err.kind == ERROR_FORBIDDEN;
}

bool key_limits_must_stop(struct sandbox *sandbox, const struct api_key *key)
{
    struct error ignored;

    if (!key)
        return !sandbox->may_run_without_key;

    LOCKED(&sandbox->lock);
    /* A pause revokes the sandbox's credentials. A new key of the same name does not undo a
     * removal. */
    return api_key_check_names(key, key->credentials, "credential",
                               sandbox->record.spec.credentials, &ignored) < 0 ||
           (strcmp(sandbox->record.key_id, key->id) != 0 && !sandbox->may_run_without_key);
}
