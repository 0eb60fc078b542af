/* The fields that several messages of E2B's process.Process service have. */
#pragma once

#include "agent/command.h"
#include "api/http/request.h"

/* From `process`, which gives a pid or a tag. */
int process_fields_pid(const struct request *request, const json_t *message, uint32_t *pid,
                       struct error *err);

/* From `pty`. Returns 1 if there is one. */
int process_fields_terminal(const json_t *message, struct terminal_size *size, struct error *err);
