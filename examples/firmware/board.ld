/* Far less than the board has, so that the link shows how little is needed. */
MEMORY {
  FLASH (rx) : ORIGIN = 0, LENGTH = 32K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 4K
}
ENTRY(start)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  /* First in RAM, so that it cannot grow into the data. */
  .stack (NOLOAD) : { . += 2K; stack_top = .; } > RAM
  .data : { data_start = .; *(.data*) data_end = .; } > RAM AT > FLASH
  .bss (NOLOAD) : { bss_start = .; *(.bss*) bss_end = .; } > RAM
  data_in_flash = LOADADDR(.data);
}
