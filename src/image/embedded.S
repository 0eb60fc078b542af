/* See embedded.h. The build defines both paths. */
    .section .rodata
    .global embedded_agent, embedded_agent_size, embedded_recipe

embedded_agent:
    .incbin AGENT_PATH
1:
    .balign 8
embedded_agent_size:
    .quad 1b - embedded_agent

embedded_recipe:
    .incbin RECIPE_PATH
    .byte 0

    .section .note.GNU-stack, "", @progbits
