/* One segment that starts with the ELF header, so that an address is an offset in the file. */
ENTRY(mapper_clone)
SECTIONS {
    . = SIZEOF_HEADERS;
    .text : { *(.text .text.* .rodata .rodata.*) }
    .unsupported : { *(.data .data.* .bss .bss.* .got .got.plt) }
    /DISCARD/ : { *(*) }
}
ASSERT(SIZEOF(.unsupported) == 0, "the injected mapper can have no variables and no relocations")
