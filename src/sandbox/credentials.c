#include "sandbox/credentials.h"

#include "agent/risks.h"
#include "base/lock.h"
#include "base/log.h"
#include "base/text.h"
#include "history/journal.h"
#include "sandbox/issuer.h"
#include "sandbox/table.h"

/* A row's due_ms is 0 while the credential is in use, and then the time of the next revocation. */
enum { FIRST_RETRY_MS = 2000, MAX_DOUBLINGS = 10, IDLE_MS = 3600 * 1000 };

struct credentials {
    const struct config *config;
    struct catalog *catalog;
    int cwd;

    GThread *revoker;
    GMutex lock;
    json_t *rows; /* by id */
    GCond changed;
    bool has_work;
    bool closing;
};

struct credentials *credentials_new(const struct config *config, struct catalog *catalog, int cwd)
{
    struct credentials *credentials = g_new0(struct credentials, 1);

    *credentials = (struct credentials){
        .config = config, .catalog = catalog, .cwd = cwd, .rows = json_object()
    };
    g_mutex_init(&credentials->lock);
    g_cond_init(&credentials->changed);
    return credentials;
}

static void wake(struct credentials *credentials, bool closing)
{
    LOCKED(&credentials->lock);
    credentials->has_work = true;
    credentials->closing |= closing;
    g_cond_signal(&credentials->changed);
}

void credentials_free(struct credentials *credentials)
{
    wake(credentials, true);
    if (credentials->revoker)
        g_thread_join(credentials->revoker);
    json_decref(credentials->rows);
    g_cond_clear(&credentials->changed);
    g_mutex_clear(&credentials->lock);
    g_free(credentials);
}

static const struct config_credential *find(const struct credentials *credentials, const char *name,
                                            struct error *err)
{
    const struct config_credential *found = config_credential(credentials->config, name);

    if (!found)
        error_set(err, ERROR_INVALID,
                  "config.ini has no [credential %.100s]; after adding one, run 'ramet shutdown' "
                  "so that it is read",
                  name);
    return found;
}

int credentials_check(const struct credentials *credentials, const json_t *names, struct error *err)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!find(credentials, json_string_value(json_array_get(names, i)), err))
            return -1;
    return 0;
}

void credentials_list_unrevocable(const struct credentials *credentials,
                                  const struct sandbox *sandbox, json_t *risks)
{
    for (size_t i = 0; i < json_array_size(sandbox->record.spec.credentials); i++) {
        const char *name = json_string_value(json_array_get(sandbox->record.spec.credentials, i));
        const struct config_credential *found = config_credential(credentials->config, name);

        if (found && !found->revoke)
            risks_add_credential(risks, name, "it has no revoke command");
    }
}

/* Keeps a copy of the row. With NULL, forgets the row of that id. */
static void remember(struct credentials *credentials, const char *id, const json_t *row)
{
    LOCKED(&credentials->lock);
    if (row)
        json_object_set_new(credentials->rows, id, json_deep_copy(row));
    else
        json_object_del(credentials->rows, id);
}

/* The row is remembered even if the catalog fails. */
static int put_row(struct credentials *credentials, const json_t *row, bool durable,
                   struct error *err)
{
    remember(credentials, json_get_text(row, "id"), row);
    return catalog_put(credentials->catalog, CATALOG_CREDENTIALS, row, durable, err);
}

/* Returns copies of one sandbox's rows or, given NULL, of all rows. */
static json_t *list_rows(struct credentials *credentials, const char *sandbox)
{
    LOCKED(&credentials->lock);
    json_t *rows = json_array();
    const char *id;
    json_t *row;

    json_object_foreach (credentials->rows, id, row)
        if (!sandbox || strcmp(json_get_text(row, "sandbox"), sandbox) == 0)
            json_array_append_new(rows, json_deep_copy(row));
    return rows;
}

int credentials_load(struct credentials *credentials, struct error *err)
{
    AUTO_JSON *rows = catalog_list(credentials->catalog, CATALOG_CREDENTIALS, err);
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        remember(credentials, json_get_text(row, "id"), row);
    return rows ? 0 : -1;
}

static void set_due(struct credentials *credentials, json_t *row, int64_t due_ms)
{
    struct error err;

    json_object_set_new(row, "due_ms", json_integer(due_ms));
    if (put_row(credentials, row, false, &err) < 0)
        log_warn("record a credential of sandbox %s: %s", json_get_text(row, "sandbox"),
                 err.message);
}

/*
 * Revokes one credential, and schedules a retry if that fails. The revoke command in the present
 * settings is preferred to the one in the row, since the user may have corrected it.
 */
static int revoke_row(struct credentials *credentials, json_t *row, struct error *err)
{
    const char *name = json_get_text(row, "name");
    const char *stored = json_get_text(row, "secret");
    const struct config_credential *now = config_credential(credentials->config, name);
    const struct issuer_call call = {
        .command = now && now->revoke ? now->revoke : json_get_text(row, "revoke"),
        .timeout_ms = now ? now->timeout_ms : CONFIG_CREDENTIAL_TIMEOUT_MS,
        .cwd = credentials->cwd,
        .row = row,
    };
    int64_t failures = json_get_int(row, "failures");
    gsize size = 0;
    g_autofree guchar *secret = stored ? g_base64_decode(stored, &size) : NULL;
    struct error ignored;

    int result = issuer_revoke(&call, secret, size, err);
    if (result < 0)
        log_warn("credential %s of sandbox %s: %s", name, json_get_text(row, "sandbox"),
                 err->message);
    /* A credential whose issue command never ended may not exist, so it gets one attempt. */
    if (result == 0 || !stored) {
        remember(credentials, json_get_text(row, "id"), NULL);
        catalog_delete(credentials->catalog, CATALOG_CREDENTIALS, json_get_text(row, "id"), false,
                       &ignored);
        return 0;
    }
    json_object_set_new(row, "failures", json_integer(failures + 1));
    set_due(credentials, row, clock_wall_ms() + (FIRST_RETRY_MS << MIN(failures, MAX_DOUBLINGS)));
    wake(credentials, false);
    return -1;
}

/* Revokes the credentials that are due, and returns when to look again. */
static int64_t revoke_due(struct credentials *credentials)
{
    struct error err;
    AUTO_JSON *rows = list_rows(credentials, NULL);
    int64_t next_ms = clock_wall_ms() + IDLE_MS;
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        int64_t due_ms = json_get_int(row, "due_ms");

        if (due_ms && due_ms <= clock_wall_ms())
            revoke_row(credentials, row, &err);
        else if (due_ms)
            next_ms = MIN(next_ms, due_ms);
    }
    return next_ms;
}

static void *revoke_in_background(void *data)
{
    struct credentials *credentials = data;

    for (bool last = false;;) {
        int64_t next_ms = revoke_due(credentials);
        int64_t until_us = g_get_monotonic_time() + 1000 * (next_ms - clock_wall_ms());

        if (last)
            return NULL;
        LOCKED(&credentials->lock);
        if (!credentials->has_work)
            g_cond_wait_until(&credentials->changed, &credentials->lock, until_us);
        credentials->has_work = false;
        last = credentials->closing;
    }
}

/* Tells the history of a credential in use. `counts` has how many each sandbox has had so far. */
static void hide_stored(const struct sandbox *sandbox, const json_t *row, json_t *counts)
{
    size_t count = (size_t)json_get_int(counts, sandbox->record.id) + 1;
    gsize size = 0;
    g_autofree guchar *secret = g_base64_decode(json_get_text(row, "secret"), &size);

    journal_hide_credential(sandbox->journal, json_get_text(row, "name"), secret, size);
    json_object_set_new(counts, sandbox->record.id, json_integer((json_int_t)count));
    if (count == json_array_size(sandbox->record.spec.credentials))
        journal_lack_credentials(sandbox->journal, false);
}

void credentials_start(struct credentials *credentials, struct sandbox_table *table)
{
    AUTO_JSON *rows = list_rows(credentials, NULL);
    AUTO_JSON *counts = json_object();
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        AUTO(sandbox_unrefp)
        struct sandbox *sandbox = sandbox_table_find_exact(table, json_get_text(row, "sandbox"));

        if (!sandbox || sandbox_state(sandbox) != SANDBOX_RUNNING || json_get_int(row, "due_ms") ||
            !json_get_text(row, "secret") || json_get_int(row, "epoch") != sandbox->record.epoch)
            set_due(credentials, row, 1);
        else
            hide_stored(sandbox, row, counts);
    }
    if (json_array_size(rows) > 0 || credentials->config->credential_count > 0)
        credentials->revoker = g_thread_new("revoker", revoke_in_background, credentials);
}

/*
 * Revokes the sandbox's credentials that are in use: with `inside` those among `ids`, and otherwise
 * those not among `ids`. Unless `now` is set, the revoker thread does the work.
 */
static void retire(struct credentials *credentials, const struct sandbox *sandbox,
                   const json_t *ids, bool inside, bool now, json_t *risks)
{
    struct error err;
    AUTO_JSON *rows = list_rows(credentials, sandbox->record.id);
    json_t *row;
    size_t i;

    json_array_foreach (rows, i, row) {
        if (json_get_int(row, "due_ms") ||
            (json_object_get(ids, json_get_text(row, "id")) != NULL) != inside)
            continue;
        /* INT64_MAX keeps the revoker thread from revoking the same row at the same time. */
        set_due(credentials, row, now ? INT64_MAX : 1);
        if (now && revoke_row(credentials, row, &err) < 0 && risks)
            risks_add_credential(risks, json_get_text(row, "name"), err.message);
    }
    if (!now)
        wake(credentials, false);
}

static json_t *ids_of_epoch(struct credentials *credentials, const struct sandbox *sandbox,
                            int64_t epoch)
{
    AUTO_JSON *rows = list_rows(credentials, sandbox->record.id);
    json_t *ids = json_object();
    const json_t *row;
    size_t i;

    json_array_foreach (rows, i, row)
        if (json_get_int(row, "epoch") == epoch)
            json_object_set_new(ids, json_get_text(row, "id"), json_true());
    return ids;
}

static int issue(struct credentials *credentials, const struct sandbox *sandbox, int64_t epoch,
                 const char *name, json_t *ids, struct writer *args, struct error *err)
{
    const struct config_credential *settings = find(credentials, name, err);
    g_autofree char *id = text_random_hex(16);
    g_autoptr(GString) secret = g_string_new(NULL);
    struct error unrecorded;

    if (!settings)
        return -1;
    AUTO_JSON *row =
        json_pack("{s:s, s:s, s:s, s:s?, s:I, s:s?, s:i, s:i}", "id", id, "name", name, "sandbox",
                  sandbox->record.id, "parent", sandbox->record.parent, "epoch", (json_int_t)epoch,
                  "revoke", settings->revoke, "due_ms", 0, "failures", 0);
    const struct issuer_call call = { .command = settings->issue,
                                      .timeout_ms = settings->timeout_ms,
                                      .cwd = credentials->cwd,
                                      .row = row };

    json_object_set_new(ids, id, json_true());
    if (settings->revoke && put_row(credentials, row, false, err) < 0) {
        remember(credentials, id, NULL);
        return -1;
    }

    int result = issuer_issue(&call, secret, err);
    journal_hide_credential(sandbox->journal, name, secret->str, secret->len);
    json_object_set_new(row, "secret", json_base64(secret->str, secret->len));
    if (settings->revoke && secret->len > 0 && put_row(credentials, row, true, &unrecorded) < 0) {
        revoke_row(credentials, row, err);
        *err = unrecorded;
        return -1;
    }
    put_text(args, name);
    put_bytes(args, secret->str, secret->len);
    return result;
}

int credentials_renew(struct credentials *credentials, struct sandbox *sandbox, int64_t epoch,
                      int64_t guest_timeout_ms, json_t *risks, struct error *err)
{
    const json_t *names = sandbox->record.spec.credentials;
    AUTO(writer_clear) struct writer args = { 0 };
    AUTO_JSON *earlier = ids_of_epoch(credentials, sandbox, epoch);
    AUTO_JSON *ids = json_object();
    int result = 0;

    for (size_t i = 0; result == 0 && i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));

        if (issue(credentials, sandbox, epoch, name, ids, &args, err) < 0)
            result = error_wrap(err, "credential %s", name);
    }
    if (result == 0)
        result = agent_conn_call(sandbox->vm.agent, OP_CREDENTIALS, &args,
                                 wait_for_ms(guest_timeout_ms), NULL, err);
    if (result == 0)
        journal_lack_credentials(sandbox->journal, false);
    retire(credentials, sandbox, result < 0 ? ids : earlier, true, true, result < 0 ? NULL : risks);
    return result;
}

void credentials_end(struct credentials *credentials, const struct sandbox *sandbox, bool now)
{
    if (json_array_size(sandbox->record.spec.credentials) > 0)
        retire(credentials, sandbox, NULL, false, now, NULL);
}

void credentials_end_other_epochs(struct credentials *credentials, const struct sandbox *sandbox)
{
    AUTO_JSON *present = ids_of_epoch(credentials, sandbox, sandbox->record.epoch);

    retire(credentials, sandbox, present, false, true, NULL);
}
