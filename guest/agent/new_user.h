/* The helper "user", for template builds. */
#pragma once

#include "base/error.h"

/* Adds the user argv[0], as for account_find, if the image lacks it. Prints a folder to work in. */
int new_user_ensure(char **argv, struct error *err);
