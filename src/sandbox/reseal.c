#include "sandbox/reseal.h"

#include "base/io.h"
#include "base/text.h"
#include "sandbox/ssh_key.h"

#include <time.h>

enum {
    ENTROPY_BYTES = 64,
    SSH_MAX_KEYS = 16,
    /* Giving up on a guest that holds someone's work is the last resort. */
    SAME_STEP_TIMEOUT_MS = 120 * 1000,
};

struct reseal {
    struct link *link;
    const struct identity *identity; /* NULL when the guest keeps its own */
    enum link_peer peer;
    bool frozen;
    bool must_be_frozen;
    bool rehearsal;
    struct wait wait; /* for the current step */
};

static int call(const struct reseal *reseal, enum op op, const char *text, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    if (text)
        put_text(&args, text);
    return link_call(reseal->link, op, &args, reseal->wait, NULL, err);
}

static int step_hello(struct reseal *reseal, struct error *err)
{
    if (link_hello(reseal->link, reseal->peer, reseal->wait, &reseal->frozen, err) < 0)
        return -1;
    if (reseal->must_be_frozen && !reseal->frozen)
        return error_set(err, ERROR_INTERNAL, "the workload is not frozen");
    return 0;
}

static int step_entropy(struct reseal *reseal, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };

    put_u32(&args, ENTROPY_BYTES);
    io_random(writer_extend(&args, ENTROPY_BYTES), ENTROPY_BYTES);
    return link_call(reseal->link, OP_RESEED, &args, reseal->wait, NULL, err);
}

static int step_clock(struct reseal *reseal, struct error *err)
{
    AUTO(writer_clear) struct writer args = { 0 };
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    put_u64(&args, (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
    return link_call(reseal->link, OP_CLOCK, &args, reseal->wait, NULL, err);
}

static int step_identity(struct reseal *reseal, struct error *err)
{
    const struct identity *identity = reseal->identity;
    AUTO_JSON *document =
        json_pack("{s:s, s:s?, s:I, s:I}", "id", identity->id, "parent", identity->parent, "epoch",
                  (json_int_t)identity->epoch, "index", (json_int_t)identity->index);
    g_autofree char *text = json_encode(document, 0);

    return call(reseal, OP_IDENTITY, text, err);
}

static int step_hostname(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_HOSTNAME, reseal->identity->id, err);
}

static int step_boot_id(struct reseal *reseal, struct error *err)
{
    g_autofree char *id = text_random_uuid();

    return call(reseal, OP_BOOT_ID, id, err);
}

static int step_machine_id(struct reseal *reseal, struct error *err)
{
    g_autofree char *id = text_random_hex(16);

    return call(reseal, OP_MACHINE_ID, id, err);
}

static int step_seed_files(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_SEED_FILES, NULL, err);
}

int reseal_ssh_key(struct link *link, const char *type, const char *id, struct wait wait,
                   struct error *err)
{
    AUTO(ssh_key_clear) struct ssh_key key = { 0 };
    AUTO(writer_clear) struct writer args = { 0 };
    g_autofree char *comment = g_strconcat("root@", id, NULL);

    if (ssh_key_generate(type, comment, &key, err) < 0)
        return -1;
    put_text(&args, type);
    put_text(&args, key.private_text);
    put_text(&args, key.public_text);
    return link_call(link, OP_SSH_KEY, &args, wait, NULL, err);
}

static int step_ssh_keys(struct reseal *reseal, struct error *err)
{
    AUTO(reply_clear) struct reply reply = { 0 };

    if (link_call(reseal->link, OP_SSH_LIST, NULL, reseal->wait, &reply, err) < 0)
        return -1;

    AUTO(freep) const char **types = get_texts(&reply.fields);
    for (int i = 0; types[i] && !reply.fields.bad; i++) {
        if (i == SSH_MAX_KEYS)
            return error_set(err, ERROR_LIMIT, "the guest lists over %d keys", SSH_MAX_KEYS);
        if (reseal_ssh_key(reseal->link, types[i], reseal->identity->id, reseal->wait, err) < 0)
            return -1;
    }
    return reader_check(&reply.fields, err);
}

static int step_generation(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_GENERATION, NULL, err);
}

static int step_thaw(struct reseal *reseal, struct error *err)
{
    return call(reseal, OP_THAW, NULL, err);
}

static const struct step {
    const char *name;
    bool new_identity_only;
    int (*run)(struct reseal *reseal, struct error *err);
} steps_in_order[] = {
    { "hello", false, step_hello },
    { "entropy", false, step_entropy },
    { "clock", false, step_clock },
    { "identity", true, step_identity },
    { "hostname", true, step_hostname },
    { "boot_id", true, step_boot_id },
    { "machine-id", true, step_machine_id },
    { "seed-files", true, step_seed_files },
    { "ssh-host-keys", true, step_ssh_keys },
    { "generation", false, step_generation },
    { "thaw", false, step_thaw },
};

static int run(struct vm *vm, struct reseal *reseal, int64_t timeout_ms, json_t *report,
               struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(steps_in_order); i++) {
        const struct step *step = &steps_in_order[i];
        int64_t start_us = clock_monotonic_us();

        if (step->new_identity_only && !reseal->identity)
            continue;
        if (step->run == step_thaw && reseal->rehearsal)
            return 0;
        reseal->wait = wait_for_ms(timeout_ms);
        if (step->run(reseal, err) < 0) {
            vm_explain(vm, err);
            if (err->kind == ERROR_TIMEOUT)
                error_set(err, ERROR_TIMEOUT, "no answer within %g s", (double)timeout_ms / 1000);
            return error_set(err, ERROR_RESEAL_FAILED, "reseal step '%s' failed: %s", step->name,
                             err->message);
        }
        if (report)
            json_array_append_new(report, json_pack("{s:s, s:f}", "name", step->name, "ms",
                                                    clock_ms_since(start_us)));
        if (!reseal->frozen)
            break; /* it has been running all along, and was never captured */
    }
    link_open_gate(vm->link);
    return 0;
}

int reseal_new(struct vm *vm, const struct identity *identity, int64_t step_timeout_ms,
               json_t *steps, struct error *err)
{
    struct reseal reseal = {
        .link = vm->link, .identity = identity, .peer = LINK_RESTORED, .must_be_frozen = true
    };

    return run(vm, &reseal, step_timeout_ms, steps, err);
}

int reseal_rehearse(struct vm *vm, const struct identity *identity, int64_t step_timeout_ms,
                    struct error *err)
{
    struct reseal reseal = { .link = vm->link,
                             .identity = identity,
                             .peer = LINK_RESTORED,
                             .must_be_frozen = true,
                             .rehearsal = true };

    return run(vm, &reseal, step_timeout_ms, NULL, err);
}

int reseal_same(struct vm *vm, enum link_peer peer, struct error *err)
{
    struct reseal reseal = { .link = vm->link, .peer = peer };

    return run(vm, &reseal, SAME_STEP_TIMEOUT_MS, NULL, err);
}
