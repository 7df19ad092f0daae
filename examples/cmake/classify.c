/* Reads a digit that is drawn in 8 by 8 pixels. */
#include <stdio.h>

#include "digits.h"

static const char drawing[] = "..####.."
                              "..#..#.."
                              ".....#.."
                              "....##.."
                              "...####."
                              "...#...."
                              "...#...."
                              "..#.....";

static _Alignas(DIGITS_ARENA_ALIGN) char arena[DIGITS_ARENA_BYTES];

int main(void) {
  int8_t image[DIGITS_INPUT0_COUNT], scores[DIGITS_OUTPUT0_COUNT];
  for (int i = 0; i < DIGITS_INPUT0_COUNT; i++) image[i] = drawing[i] == '#' ? INT8_MAX : DIGITS_INPUT0_ZERO_POINT;

  digits_init(arena);
  int status = digits_run(arena, image, scores);
  if (status != 0) return status;

  int best = 0;
  for (int i = 1; i < DIGITS_OUTPUT0_COUNT; i++) best = scores[i] > scores[best] ? i : best;
  float probability = (scores[best] - DIGITS_OUTPUT0_ZERO_POINT) * DIGITS_OUTPUT0_SCALE;
  printf("It is a %d, with probability %.2f.\n", best, probability);
  return 0;
}
