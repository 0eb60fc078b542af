/* For backends only: the shared half of starting, adopting and releasing a VMM. */
#pragma once

#include "jail/jail.h"
#include "vmm/vmm.h"

enum { VMM_DEVICES_MAX_BYTES = 16 * 1024 * 1024 };

extern const struct vmm_ops firecracker_ops;
extern const struct vmm_ops qemu_ops;

/* After this, `release` is safe whatever else fails. */
int vmm_init(struct vmm *vmm, const struct vmm_ops *ops, int dir, struct error *err);
void vmm_clear(struct vmm *vmm);

/* Starts the process in its jail. fds[0] to fds[2] and the jail's limits are set here. */
int vmm_spawn(struct vmm *vmm, const struct vmm_launch *launch, struct jail_spec jail,
              const char *const *argv, int *fds, int fd_count, struct error *err);

/* Finds the process again. */
int vmm_find(struct vmm *vmm, struct error *err);

/* Finds the flat memory image that the process holds as descriptor `number`. */
int vmm_adopt_flat(struct vmm *vmm, int number, struct error *err);

/* Opens, for reading, the file that the process holds as descriptor `number`. */
int vmm_open_held(const struct vmm *vmm, int number, struct error *err);

static inline bool vmm_has_network(const struct vmm_launch *launch)
{
    return launch->image >= 0 && launch->machine->hardware >= VMM_HARDWARE_NETWORK;
}
