/* The starts and ends of commands, which a sandbox's log shows. Any thread may call. */
#pragma once

#include "api/http/request.h"

void logs_note_start(const struct request *request, uint32_t pid, const char *const *argv);

/* `status` is a wait status. */
void logs_note_end(const struct request *request, uint32_t pid, int status);

void logs_clear(struct command_log *log);
