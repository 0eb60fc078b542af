/*
 * Long work with progress. The reply is a line of JSON for each {"progress": TEXT}, and then one
 * for {"result": ...} or {"error": ...}. A client that hangs up cancels the work where it can.
 */
#pragma once

#include "api/http/request.h"

/*
 * `work` runs on its own thread. Of the request, it may only read `service`, `supervisor`,
 * `artifacts`, `json` and `spool`.
 */
int job_reply(struct request *request,
              json_t *(*work)(const struct request *request, const struct progress *progress,
                              struct error *err),
              struct error *err);
