/*
 * Takes the place of unpack_process_start in a program that is linked with --wrap for it. The
 * unpacker's code then runs on a thread, which is quicker and lets the sanitizers watch it.
 */
#pragma once

#include <stddef.h>

/* The next unpacker sends these bytes instead, and no more. They must fit a socket's buffer. */
void unpacker_thread_script(const void *records, size_t size);
