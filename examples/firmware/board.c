/* Arm's MPS2 board with a Cortex-M4, as QEMU has it. It has no microphone, so an oscillator stands in. */
#include "board.h"

#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_DIVIDER REGISTER(0x40004010)
#define RESET_CONTROL REGISTER(0xE000ED0C)

enum { RATE = 8000, SOUND_SAMPLES = 3200 };

/* The first and the last pitch of each sound, in hertz. 0 is a pause. */
static const int sounds[][2] = {{0, 0}, {700, 2300}, {0, 0}, {1500, 1500}, {0, 0},
                                {2300, 700}, {0, 0}, {800, 2200}, {0, 0}};

bool board_record(int8_t *samples, int count) {
  static unsigned played, noise;
  static uint16_t phase;
  for (int i = 0; i < count; i++, played++) {
    if (played == SOUND_SAMPLES * sizeof sounds / sizeof *sounds) return false;
    const int *ends = sounds[played / SOUND_SAMPLES];
    int pitch = ends[0] + (ends[1] - ends[0]) * (int)(played % SOUND_SAMPLES) / SOUND_SAMPLES;
    phase += pitch * 65536 / RATE;
    /* Two parabolas are close to a sine. */
    int angle = phase - 32768, wave = angle * (32768 - (angle < 0 ? -angle : angle)) >> 22;
    noise = noise * 1103515245 + 12345;
    samples[i] = (int8_t)((pitch ? wave : 0) + (int)(noise >> 28) - 8);
  }
  return true;
}

void board_print(const char *text) {
  for (; *text; text++) {
    while (UART_STATE & 1) continue;
    UART_DATA = (uint8_t)*text;
  }
}

/* From board.ld. */
extern char data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);

/* Asks for a reset, which ends a QEMU that has -no-reboot. */
static void stop(void) {
  for (;;) RESET_CONTROL = 0x05FA0004;
}

static void fault(void) {
  board_print("fault\n");
  stop();
}

void start(void) {
  memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  UART_DIVIDER = 217;
  UART_CONTROL = 1;
  board_print(main() == 0 ? "done\n" : "failed\n");
  stop();
}

__attribute__((section(".vectors"), used)) static const struct {
  char *stack;
  void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, start, fault, fault};
