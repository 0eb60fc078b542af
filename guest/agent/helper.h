/*
 * Work that may block runs in a process of its own, inside the workload, so that it is frozen,
 * limited and killed like any command. argv[0] names it:
 *
 *   pack PATH FOLLOW                     writes a tar stream
 *   unpack SOURCE DESTINATION PARENTS    reads one
 *   hooks EVENT                          runs the image's hooks, and is not frozen
 *   inject                               see injection/injector.h; it is outside the workload
 *   user NAME                            see new_user.h
 *   probe                                prints "SOURCE<tab>VALUE" lines for the audit
 *
 * proto/files.h has those for E2B's file calls.
 */
#pragma once

int helper_main(int argc, char **argv);
