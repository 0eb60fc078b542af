/*
 * The stubs that deferred.h describes, for x86-64. scripts/list-deferred.py writes their list. A
 * stub jumps to its entry in deferred_addresses, which is first_call until the function is loaded.
 */
#define PAGE_BYTES 4096

    .set count, 0

    .macro deferred name, version, library
    .text
    .global \name
    .hidden \name
    .type \name, @function
\name:
    mov $count, %r11d /* No call passes anything in r11. */
    jmp *deferred_addresses + 8 * count(%rip)
    .size \name, . - \name
    .set count, count + 1

    .section .rodata.str1.1, "aMS", @progbits, 1
1:  .asciz "\name"
2:  .asciz "\version"
3:  .asciz "\library"
    .section .data.rel.ro, "aw"
    .quad 1b, 2b, 3b
    .endm

    .global deferred_functions, deferred_addresses
    .hidden deferred_functions, deferred_addresses
    .section .data.rel.ro, "aw"
    .balign 8
deferred_functions:
#include "deferred_list.h"
    .quad 0, 0, 0

    /* The addresses have their pages to themselves, since deferred.c changes the protection. */
    .balign PAGE_BYTES
deferred_addresses:
    .rept count
    .quad first_call
    .endr
    .balign PAGE_BYTES

/* Keeps each register that can have an argument while it loads function r11, and then jumps there. */
    .text
    .type first_call, @function
first_call:
    .cfi_startproc
    .irp register, rdi, rsi, rdx, rcx, r8, r9, rax
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
    sub $8 * 16, %rsp /* With the return address and seven pushes, the stack is aligned. */
    .cfi_adjust_cfa_offset 8 * 16
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps %xmm\n, 16 * \n(%rsp)
    .endr

    mov %r11, %rdi
    call deferred_resolve
    mov %rax, %r11

    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    movaps 16 * \n(%rsp), %xmm\n
    .endr
    add $8 * 16, %rsp
    .cfi_adjust_cfa_offset -8 * 16
    .irp register, rax, r9, r8, rcx, rdx, rsi, rdi
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    jmp *%r11
    .cfi_endproc
    .size first_call, . - first_call

    .section .note.GNU-stack, "", @progbits
