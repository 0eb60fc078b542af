/* Runs the same work for many items on a bounded number of threads. */
#pragma once

/* Calls work(i, data) once for each i below `count`, and returns when all are done. */
void parallel_for(int count, int max_threads, void (*work)(int index, void *data), void *data);
