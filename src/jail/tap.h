/* For a VMM that takes only a tap device: one in its own network namespace, which leads nowhere. */
#pragma once

#define TAP_NAME "tap0"
#define TAP_DEVICE "/dev/net/tun"

/* In the child. Leaves a packet socket on the tap's other side as descriptor `number`. Sets errno.
 */
int tap_create(int number);
