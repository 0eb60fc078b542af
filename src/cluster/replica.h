/* The store as a cache of the bucket: fetching what it lacks. publish.h is the other way. */
#pragma once

#include "cluster/context.h"

/* Gives the host's store the cluster's key, and its remote. */
void replica_attach(struct cluster *cluster);
