/* The helper "sftp-server": version 3 of SFTP on the standard streams, as the calling user. */
#pragma once

#include "base/error.h"

int sftp_serve(char **argv, struct error *err);
