/* The sockets that a clone must not go on using. See sock_diag(7). */
#pragma once

#include "agent/survey.h"

/* Marks each process that has an unconnected UDP socket. True if any socket is connected outward.
 */
bool connections_survey(struct survey *survey);

/* Destroys those. Their programs get ECONNABORTED. */
int connections_destroy(struct error *err);
