// Both compiled libraries give the scores that Python gave for a ramp of pixels.
#include "digits.h"

#include <cstdio>
#include <cstring>

#include "digits_class.h"

int main() {
  const int8_t expected[DIGITS_OUTPUT0_COUNT] = {
#include "expected.inc"
  };
  int8_t image[DIGITS_INPUT0_COUNT], scores[DIGITS_OUTPUT0_COUNT];
  for (int i = 0; i < DIGITS_INPUT0_COUNT; ++i) image[i] = 4 * i - 128;

  alignas(DIGITS_ARENA_ALIGN) static char arena[DIGITS_ARENA_BYTES];
  digits_init(arena);
  const bool c_agrees = digits_run(arena, image, scores) == 0 && !std::memcmp(scores, expected, sizeof expected);

  demo::Digits digits;
  std::memcpy(digits.arg0_data(), image, sizeof image);
  const bool class_agrees = digits.Run() && !std::memcmp(digits.result0_data(), expected, sizeof expected);

  std::printf("C interface: %s; class: %s\n", c_agrees ? "same" : "differs", class_agrees ? "same" : "differs");
  return !(c_agrees && class_agrees);
}
