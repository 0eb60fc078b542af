/* The mapper's thread, which preloaded.c and injected.c each start in their own way. */
#pragma once

/* Answers the daemon for as long as the listening socket is open. */
void mapper_serve(int listener);

/* Ends the VMM. `line` goes to its log. */
#define MAPPER_DIE(line) mapper_die(line "\n", sizeof(line))
_Noreturn void mapper_die(const char *line, long size);
