/* The network namespaces in which the frozen workload can have a connection. */
#pragma once

#include "guest/agent/survey.h"

struct net_namespaces {
    struct net_namespace {
        int fd;
        ino_t inode;
    } * members; /* the agent's own is the first; none if no other exists */
    size_t count;
};

/*
 * Finds the namespace of each process, and of each TCP or UDP socket that one holds. So it does not
 * matter what else keeps a namespace alive: a thread, a descriptor, a mount or the socket alone.
 */
int net_namespaces_find(const struct survey *survey, struct net_namespaces *found);
void net_namespaces_clear(struct net_namespaces *found);
