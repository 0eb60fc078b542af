#include "sandbox/pooled_vm.h"

#include "base/text.h"
#include "sandbox/reseal.h"
#include "vm/boot.h"

/*
 * A restored guest is slow the first time it does anything: its pages are not mapped yet, and an
 * emulator has to translate its code. So it goes through a reseal with an identity that is thrown
 * away. A boot snapshot's workload is empty, so that can also be thawed to run a command.
 */
static int warm(struct pooled_vm *pooled, const struct origin *origin, struct error *err)
{
    struct vm *vm = &pooled->vm;

    if (reseal_warm_up(pooled->host, vm, &origin->spec, !origin->resumes, err) < 0)
        return -1;
    if (origin->resumes)
        return 0;
    boot_warm_up_shell(vm->agent, &origin->spec);
    boot_warm_up(vm->agent, &origin->spec);
    boot_warm_up(vm->agent, &origin->spec);
    return agent_conn_call(vm->agent, OP_FREEZE, NULL,
                           wait_for_ms(pooled->host->config.reseal_timeout_ms), NULL, err);
}

struct pooled_vm *pooled_vm_new(struct host *host, const struct spec_request *request,
                                struct error *err)
{
    STORE_LOCKED(host->store);
    AUTO(origin_clear) struct origin origin = { 0 };
    AUTO_JSON *notes = json_array();
    struct origin_result result = { .notes = notes };

    if (origin_resolve(host, request, &origin, err) < 0)
        return NULL;
    AUTO(capture_unrefp)
    struct capture *capture = origin_capture(host, &origin, NULL, &result, err);
    if (!capture)
        return NULL;
    if (!capture->manifest_id.hex[0]) {
        error_set(err, ERROR_LIMIT, "its boot snapshot could not be stored");
        return NULL;
    }

    AUTO(pooled_vm_freep) struct pooled_vm *pooled = g_new0(struct pooled_vm, 1);
    g_autofree char *random = text_random_hex((SANDBOX_ID_LENGTH - strlen("parked")) / 2);
    pooled->host = host;
    pooled->folder = g_strconcat("parked", random, NULL);
    pooled->manifest_id = capture->manifest_id;
    if (host_restore(host, &pooled->vm, pooled->folder, &origin.spec, capture, err) < 0 ||
        warm(pooled, &origin, err) < 0)
        return NULL;
    pooled->private_bytes = host_stats_private_bytes(pooled->vm.vmm->process.pid);
    return TAKE(pooled);
}

void pooled_vm_free(struct pooled_vm *pooled)
{
    struct error ignored;

    vm_destroy(&pooled->vm);
    dir_remove(pooled->host->home->sandboxes, pooled->folder, &ignored);
    g_free(pooled->folder);
    g_free(pooled);
}

bool pooled_vm_is_alive(struct pooled_vm *pooled)
{
    struct error ignored;

    return !agent_conn_is_down(pooled->vm.agent, &ignored);
}

bool pooled_vm_hand_over(struct pooled_vm *pooled, struct sandbox *sandbox)
{
    int dir = pooled->host->home->sandboxes;

    if (renameat(dir, pooled->folder, dir, sandbox->id) < 0)
        return false;
    sandbox->vm = pooled->vm;
    pooled->vm = (struct vm){ 0 };
    return true;
}
