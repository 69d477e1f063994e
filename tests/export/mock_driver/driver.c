#include "ethosu_driver.h"

#include <string.h>

static uint8_t *region(const uint64_t *bases, int index)
{
    return (uint8_t *)(uintptr_t)bases[index];
}

/* Every byte of the payload, the constants and both inputs reaches an output. */
static void compute(const uint8_t *payload, int size, const uint64_t *bases, const size_t *sizes)
{
    uint8_t *arena = region(bases, 1);
    int16_t gains[7];
    int32_t total = 0;
    memset(region(bases, 2), 0, sizes[2]);
    memcpy(gains, arena + 64, sizeof gains);
    for (int i = 0; i < 7; i++)
        total += gains[i];
    for (int i = 0; i < size; i++)
        total += payload[i] * i;
    for (size_t i = 0; i < sizes[0]; i++)
        total += region(bases, 0)[i] * (int)i;
    for (int i = 0; i < 10; i++)
        arena[i] ^= arena[i + 10] ^ arena[i + 20];
    memcpy(arena + 96, &total, sizeof total);
}

int ethosu_invoke_v3(struct ethosu_driver *drv, const void *payload, const int payload_size,
                     uint64_t *const bases, const size_t *sizes, const int count, void *user_arg)
{
    if (drv->fault == BROKEN || count != 3 || user_arg != drv || memcmp(payload, "COP1", 4))
        return -1;
    if (drv->fast_memory)
        bases[2] = (uintptr_t)drv->fast_memory;
    if (((uintptr_t)payload | bases[0] | bases[1] | bases[2]) % 16)
        return -2;
    if (drv->fault != IDLE)
        compute(payload, payload_size, bases, sizes);
    region(bases, 1)[9] ^= drv->fault == WRONG_FIRST_OUTPUT;
    region(bases, 1)[99] ^= drv->fault == WRONG_SECOND_OUTPUT;
    return 0;
}
