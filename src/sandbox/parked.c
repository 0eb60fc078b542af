#include "sandbox/parked.h"

#include "base/text.h"
#include "sandbox/boot.h"
#include "sandbox/reseal.h"

/*
 * A restored guest is slow the first time it does anything: its pages are not mapped yet, and an
 * emulator has to translate its code. So it goes through a reseal with an identity that is thrown
 * away. A boot snapshot's workload is empty, so that can also be thawed to run a command.
 */
static int warm(struct parked *parked, const struct origin *origin, struct error *err)
{
    struct vm *vm = &parked->vm;

    if (reseal_rehearse(parked->host, vm, &origin->profile, !origin->resumes, err) < 0)
        return -1;
    if (origin->resumes)
        return 0;
    boot_warm_up_shell(vm->link, &origin->profile);
    boot_warm_up(vm->link, &origin->profile);
    boot_warm_up(vm->link, &origin->profile);
    return link_call(vm->link, OP_FREEZE, NULL, wait_for_ms(parked->host->config.reseal_timeout_ms),
                     NULL, err);
}

struct parked *parked_new(struct host *host, const struct profile_request *request,
                          struct error *err)
{
    STORE_HELD(host->store);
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

    AUTO(parked_freep) struct parked *parked = g_new0(struct parked, 1);
    g_autofree char *random = text_random_hex((SANDBOX_ID_LENGTH - strlen("parked")) / 2);
    parked->host = host;
    parked->folder = g_strconcat("parked", random, NULL);
    parked->manifest_id = capture->manifest_id;
    if (host_restore(host, &parked->vm, parked->folder, &origin.profile, capture, err) < 0 ||
        warm(parked, &origin, err) < 0)
        return NULL;
    parked->private_bytes = gauges_private_bytes(parked->vm.vmm->process.pid);
    return TAKE(parked);
}

void parked_free(struct parked *parked)
{
    struct error ignored;

    vm_destroy(&parked->vm);
    dir_remove(parked->host->home->sandboxes, parked->folder, &ignored);
    g_free(parked->folder);
    g_free(parked);
}

bool parked_is_alive(struct parked *parked)
{
    struct error ignored;

    return !link_is_down(parked->vm.link, &ignored);
}

bool parked_hand_over(struct parked *parked, struct sandbox *sandbox)
{
    int dir = parked->host->home->sandboxes;

    if (renameat(dir, parked->folder, dir, sandbox->id) < 0)
        return false;
    sandbox->vm = parked->vm;
    parked->vm = (struct vm){ 0 };
    return true;
}
