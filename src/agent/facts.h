/*
 * The risk of a process as an agent before PROTOCOL_FINDINGS describes it: by the names of its
 * libraries. Memory that an earlier ramet saved still holds such an agent.
 */
#pragma once

#include "agent/risks.h"

/* For a process's FACT_*. Appends the reasons to `what`, unless that is NULL. */
enum risk facts_judge(uint32_t facts, bool runtime_hooks, GString *what);
