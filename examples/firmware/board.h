/* What the program needs of its board. */
#ifndef BOARD_H_
#define BOARD_H_

#include <stdbool.h>
#include <stdint.h>

/* Gives the next samples, at 8 kHz, with 127 for full scale. False when there are no more. */
bool board_record(int8_t *samples, int count);

void board_print(const char *text);

#endif
