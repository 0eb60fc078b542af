#include "vm/throttle.h"

#include "base/log.h"

enum { SMALLEST_WRITE_BYTES = 4096 };

/* A guest's memory can be all unwritten data, and the journal and the tables come on top. */
void throttle_choose(struct throttle *throttle, const struct rates *rates, uint64_t memory_bytes)
{
    int64_t allowance = 2 * (int64_t)memory_bytes;

    throttle->limit = (struct disk_limit){
        .bytes = { rates->per_second[RATE_DISK_BYTES], allowance },
        .operations = { rates->per_second[RATE_DISK_OPERATIONS], allowance / SMALLEST_WRITE_BYTES },
    };
}

static int apply(struct throttle *throttle, struct vmm *vmm, const struct disk_limit *limit,
                 struct error *err)
{
    bool limits = limit->bytes.per_second || limit->operations.per_second;

    if (!limits && !throttle->in_force)
        return 0;
    /* A request that fails may have taken effect all the same. */
    throttle->in_force = throttle->in_force && limits;
    if (vmm->ops->limit_disk(vmm, limit, err) < 0)
        return error_wrap(err, "set the limit on its disk's rate");
    throttle->in_force = limits;
    return 0;
}

int throttle_relax(struct throttle *throttle, struct vmm *vmm, struct error *err)
{
    return apply(throttle, vmm, &throttle->limit, err);
}

int throttle_enforce(struct throttle *throttle, struct vmm *vmm, struct error *err)
{
    struct disk_limit strict = throttle->limit;

    strict.bytes.allowance = strict.operations.allowance = 0;
    if (apply(throttle, vmm, &strict, err) == 0)
        return 0;
    if (!throttle->in_force)
        return -1;
    log_warn("a guest keeps the rest of its allowance: %s", err->message);
    return 0;
}

int throttle_begin_save(struct throttle *throttle, struct vmm *vmm, struct error *err)
{
    return vmm->ops->saves_disk_limit ? apply(throttle, vmm, &(struct disk_limit){ 0 }, err) : 0;
}

/* A reseal follows, and its throttle_enforce fails if the limit cannot be put back then either. */
void throttle_end_save(struct throttle *throttle, struct vmm *vmm)
{
    struct error err;

    if (throttle_relax(throttle, vmm, &err) < 0)
        log_warn("%s", err.message);
}
