/* Makes the local store a cache of the bucket, which fetches what it lacks. publish.h uploads. */
#pragma once

#include "cluster/context.h"

/* Gives the store the cluster's key for manifests, and its store_remote. */
void replica_attach(struct cluster *cluster);
