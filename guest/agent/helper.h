/*
 * Work that may block runs in a helper: the agent's program in a process of its own. A helper is
 * inside the workload, so it is frozen, limited and killed like any command. argv[0] chooses it:
 *
 *   pack PATH FOLLOW                     writes a tar stream
 *   unpack SOURCE DESTINATION PARENTS    unpacks a tar stream
 *   oci-layer                            writes the disk's changes; see oci_layer.h
 *   bridge PORT                          relays to a port; see bridge.h
 *   hooks EVENT                          runs the image's hooks, outside the workload
 *   inject                               see injection/injector.h; outside the workload
 *   user NAME                            adds a user; see account.h
 *   probe                                prints "SOURCE<tab>VALUE" lines for the audit
 *   mute-generation-id                   for the audit, hides new VM generation ids
 *
 * proto/files.h lists the helpers for E2B's file calls. Three more are programs in RUNTIME_DIR: the
 * kernel runs modprobe, and `ramet ssh` runs connect and sftp-server as ordinary commands.
 */
#pragma once

/* Runs a helper. Returns 0, or prints the error and returns 1 + error_kind. */
int helper_main(int argc, char **argv);
