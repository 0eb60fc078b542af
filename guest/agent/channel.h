/* The byte stream to the host: a virtio-serial port, or the latest of its vsock connections. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

struct channel {
    int stream;   /* non-blocking; -1 between connections */
    int listener; /* -1 for a port */
};

/* As the kernel's command line says. */
bool channel_is_vsock(void);

int channel_open(struct channel *channel, struct error *err);

/* When the listener is ready. True if a new connection has replaced the stream. */
bool channel_accept(struct channel *channel);
