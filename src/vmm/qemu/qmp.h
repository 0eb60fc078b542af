/* A client for QEMU's monitor protocol. QEMU is untrusted, and every wait has a deadline. */
#pragma once

#include "base/json.h"
#include "base/wait.h"

struct qmp;

/* Takes ownership of `socket`. Nothing is sent or read before the first command. */
struct qmp *qmp_new(int socket);
void qmp_free(struct qmp *qmp);

/*
 * Both calls run a command and wait for its result. They take ownership of `arguments`, which may
 * be NULL. `fd`, unless it is -1, is sent with the command.
 */
json_t *qmp_query(struct qmp *qmp, const char *command, json_t *arguments, int fd,
                  struct error *err);
int qmp_do(struct qmp *qmp, const char *command, json_t *arguments, struct error *err);

/*
 * qmp_expect names the one event to keep from now on. qmp_await waits for that event, and returns a
 * new reference to the whole message.
 */
void qmp_expect(struct qmp *qmp, const char *event);
json_t *qmp_await(struct qmp *qmp, struct wait wait, struct error *err);

/* Blocks until QEMU has started and answers. */
int qmp_greet(struct qmp *qmp, struct error *err);
