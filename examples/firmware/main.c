/* Streams audio through a model, a frame at a time, and reports each whistle that it hears. */
#include "board.h"
#include "whistles.h"

enum { OTHER, RISING, FALLING, FRAMES_TO_AGREE = 6 };

/* It holds the model's history between frames, and all its working memory. */
static _Alignas(WHISTLES_ARENA_ALIGN) char arena[WHISTLES_ARENA_BYTES];

int main(void) {
  int8_t frame[WHISTLES_INPUT0_COUNT], scores[WHISTLES_OUTPUT0_COUNT];
  int heard = OTHER, streak = 0;

  whistles_init(arena);
  while (board_record(frame, WHISTLES_INPUT0_COUNT)) {
    if (whistles_run(arena, frame, scores) != 0) return 1;

    int best = OTHER;
    for (int i = 1; i < WHISTLES_OUTPUT0_COUNT; i++) best = scores[i] > scores[best] ? i : best;
    streak = best == heard ? streak + 1 : 1;
    heard = best;
    if (heard != OTHER && streak == FRAMES_TO_AGREE) board_print(heard == RISING ? "rising\n" : "falling\n");
  }
  return 0;
}
