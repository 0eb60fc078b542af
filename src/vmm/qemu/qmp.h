/* A client for QEMU's monitor protocol. It trusts the peer with nothing, and bounds every wait. */
#pragma once

#include "base/json.h"
#include "base/wait.h"

struct qmp;

/* Takes `socket`. Nothing is exchanged before the first call. */
struct qmp *qmp_new(int socket);
void qmp_free(struct qmp *qmp);

/* Takes `arguments`, which may be NULL. `fd`, unless -1, travels with the command. */
json_t *qmp_query(struct qmp *qmp, const char *command, json_t *arguments, int fd,
                  struct error *err);
int qmp_do(struct qmp *qmp, const char *command, json_t *arguments, struct error *err);

/* Names the one event that is kept from now on, and waits for it. Returns the whole event. */
void qmp_expect(struct qmp *qmp, const char *event);
json_t *qmp_await(struct qmp *qmp, struct wait wait, struct error *err);

/* Returns once QEMU has started and answers. */
int qmp_greet(struct qmp *qmp, struct error *err);
