/*
 * A tap device for a VMM that supports no other network backend. The device is in the VMM's own
 * network namespace, which has no route out.
 */
#pragma once

#define TAP_NAME "tap0"
#define TAP_DEVICE "/dev/net/tun"

/*
 * Creates the tap device, and leaves a packet socket that is bound to it as descriptor `number`.
 * Call in the child. Sets errno.
 */
int tap_create(int number);
