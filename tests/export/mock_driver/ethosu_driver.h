/* A stand-in for the ethos-u-core-driver, with a fixed "network" and a choice of faults. */
#ifndef ETHOSU_DRIVER_H
#define ETHOSU_DRIVER_H

#include <stddef.h>
#include <stdint.h>

enum fault { HEALTHY, WRONG_FIRST_OUTPUT, WRONG_SECOND_OUTPUT, IDLE, BROKEN };

struct ethosu_driver {
    enum fault fault;
    void *fast_memory;
};

int ethosu_invoke_v3(struct ethosu_driver *drv, const void *payload, const int payload_size,
                     uint64_t *const bases, const size_t *sizes, const int count, void *user_arg);

#endif
