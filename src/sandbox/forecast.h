/*
 * Guesses from the past requests for one image and size whether it will be asked for again, and how
 * soon. Distances are counted in requests for any image, so they do not depend on the host's speed.
 * This is plain data, with no lock.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A zeroed forecast has seen no request. */
struct forecast {
    int64_t first_ms;
    int64_t last_ms;
    int64_t last_request; /* the number of the last request, counted from 1 */
    int64_t distance;     /* the longest recent one from a request to the next */
    int64_t burst;        /* the requests since the last gap in time */
    int64_t largest_burst;
    bool returned; /* it has been asked for after its first moments */
};

/* What all images in recent use have seen together. */
struct traffic {
    int64_t requests;
    int images;
    int newcomers; /* the images that have not returned */
};

void forecast_note(struct forecast *forecast, int64_t request, int64_t now_ms);

/* How many VMs are worth keeping, up to `most`. */
int forecast_target(const struct forecast *forecast, const struct traffic *traffic, int most);

/* The number of the request that is expected to ask for the image. */
int64_t forecast_due(const struct forecast *forecast);

/* Whether `forecast` is asked for so much more often that a VM of `other` should make room. */
bool forecast_displaces(const struct forecast *forecast, const struct forecast *other);
