/* What a program's file says about the generators in it. */
#pragma once

#include <stdint.h>

/* FACT_GO, FACT_RUST or FACT_LIBC_RAND. Any file is safe to pass. */
uint32_t program_facts(int fd);
