/* The cluster's snapshots, images and kernels by name: the catalog's rows, kept in etcd. */
#pragma once

#include "cluster/context.h"

/* From now on the host's catalog has these in place of its own. */
void shared_catalog_attach(struct cluster *cluster);

/* Before that: gives the cluster each of the home's own whose name is free there. */
int shared_catalog_offer_own(struct cluster *cluster, struct error *err);
