/* Turns the input of each job into records; see wire.h. */
#pragma once

/* Blocks until the daemon closes the socket, or a job fails. */
void jobs_serve(int socket);
