/* Threads for the slow work that a watching thread finds. One thread owns a `struct chores`. */
#pragma once

#include <stdbool.h>

struct chores;

struct chores *chores_new(void);

/* Runs `work` on a new thread. Returns false if no thread can be started. */
bool chores_start(struct chores *chores, void (*work)(void *data), void *data);

/* Frees the threads that have ended, and returns how many still run. */
unsigned chores_count(struct chores *chores);

/* Waits for all chores to end. */
void chores_free(struct chores *chores);
