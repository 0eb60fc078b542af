/* The cluster's snapshots, images and kernels by name: the catalog's rows, kept in etcd. */
#pragma once

#include "cluster/context.h"

/* Makes the catalog use the cluster's rows in place of the home's own. */
void shared_catalog_attach(struct cluster *cluster);

/*
 * Gives the cluster each of the home's own rows whose name is still free there. Call it before
 * shared_catalog_attach.
 */
int shared_catalog_offer_own(struct cluster *cluster, struct error *err);
