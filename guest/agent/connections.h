/* The sockets that a clone must not go on using, in every network namespace. See sock_diag(7). */
#pragma once

#include "guest/agent/survey.h"

/* Marks each process that has an unconnected UDP socket. True if any socket is connected outward.
 */
bool connections_survey(struct survey *survey);

/* Destroys those. Their programs get ECONNABORTED. */
int connections_destroy(const struct survey *survey, struct error *err);
