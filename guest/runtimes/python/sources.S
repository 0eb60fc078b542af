/* Embeds the hooks that are written in Python, which a process in a chroot could not read. */
    .macro source name, path
    .global \name
    .hidden \name
\name:
    .incbin "\path"
    .byte 0
    .endm

    .section .rodata
    source common_source, "python/common.py"
    source numpy_source, "python/numpy_hook.py"
    source torch_source, "python/torch_hook.py"

    .section .note.GNU-stack, "", @progbits
