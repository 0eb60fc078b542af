/* For backends only: the shared half of starting, adopting and releasing a VMM. */
#pragma once

#include "vmm/vmm.h"

#define VMM_AGENT_SOCKET "agent.sock"
#define VMM_CONSOLE_SOCKET "console.sock"

extern const struct vmm_ops qemu_ops;

/* After this, `release` is safe whatever else fails. */
int vmm_init(struct vmm *vmm, const struct vmm_ops *ops, int dir, struct error *err);
void vmm_clear(struct vmm *vmm);

/* Connects to the agent's and the console's sockets. Their listeners need not accept yet. */
int vmm_connect(struct vmm *vmm, struct error *err);

/* Starts the process in the VM's folder. fds[0] to fds[2] are set here. */
int vmm_spawn(struct vmm *vmm, const char *const *argv, int *fds, int fd_count, bool outlive,
              struct error *err);

/* Finds the process again, and the memory image that it holds as descriptor `memory_fd`. */
int vmm_find(struct vmm *vmm, int memory_fd, struct error *err);
