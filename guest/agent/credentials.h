/* /run/ramet/credentials. */
#pragma once

#include "proto/frame.h"

bool credentials_exist(void);

/* OP_CREDENTIALS. */
int credentials_replace(struct reader *args, struct error *err);
