/* Defines what embedded.h declares. Paths start at the root of the source or of the build. */
    .macro guest_file name, mode
    .pushsection .data.rel.ro, "aw"
    .quad 7f, 8f, 9f - 8f, \mode
    .popsection
7:  .asciz "\name"
8:
    .endm

    .macro guest_copy name, path, mode=0644
    guest_file "\name", \mode
    .incbin "\path"
9:
    .endm

    .global embedded_files, embedded_guest, embedded_guest_end, embedded_recipe
    .global embedded_net_stack, embedded_net_stack_end, embedded_mcp_tools
    .global embedded_mapper, embedded_mapper_end, embedded_disk_server, embedded_disk_server_end
    .global embedded_injected_mapper, embedded_injected_mapper_end
    .global embedded_unpacker, embedded_unpacker_end, embedded_ui
    .section .data.rel.ro, "aw"
    .balign 8
embedded_files:

    .section .rodata
embedded_guest:
    guest_copy "init", "guest/agent/ramet-agent", 0755
    guest_copy "runtime/path.sh", "guest/runtimes/path.sh"
    guest_copy "runtime/python-hook.so", "guest/runtimes/libramet-python.so"
    guest_copy "runtime/interpreter/context.py", "guest/runtimes/interpreter/context.py"
    guest_copy "runtime/interpreter/events.py", "guest/runtimes/interpreter/events.py"
    guest_copy "runtime/interpreter/ramet_charts.py", "guest/runtimes/interpreter/ramet_charts.py"
    guest_copy "runtime/interpreter/ramet_extension.py", "guest/runtimes/interpreter/ramet_extension.py"
    guest_copy "runtime/interpreter/ramet_plain.py", "guest/runtimes/interpreter/ramet_plain.py"
    guest_copy "runtime/interpreter/server.py", "guest/runtimes/interpreter/server.py"
    guest_copy "runtime/audit/probe.cjs", "guest/runtimes/audit/probe.cjs"
    guest_copy "runtime/audit/probe.pl", "guest/runtimes/audit/probe.pl"
    guest_copy "runtime/audit/probe.py", "guest/runtimes/audit/probe.py"
    guest_copy "runtime/audit/probe.rb", "guest/runtimes/audit/probe.rb"
    guest_copy "runtime/audit/probe.sh", "guest/runtimes/audit/probe.sh"
    guest_file "runtime/audit/Probe.class", 0644
#include "guest/runtimes/audit/Probe.S"
9:
embedded_guest_end:

embedded_net_stack:
    .incbin "src/net/stack/ramet-net"
embedded_net_stack_end:

embedded_disk_server:
    .incbin "src/vmm/disk_server/ramet-disk"
embedded_disk_server_end:

embedded_unpacker:
    .incbin "src/image/unpacker/ramet-unpack"
embedded_unpacker_end:

embedded_mapper:
    .incbin "src/vmm/mapper/libramet-mapper.so"
embedded_mapper_end:

embedded_injected_mapper:
    .incbin "src/vmm/mapper/ramet-mapper"
embedded_injected_mapper_end:

embedded_mcp_tools:
    .incbin "src/mcp/tools.json"
    .byte 0

embedded_ui:
    .incbin "ui/files"
    .byte 0

embedded_recipe:
    .incbin "src/image/build-base.sh"
    .byte 0

    .section .data.rel.ro, "aw"
    .quad 0, 0, 0, 0

    .section .note.GNU-stack, "", @progbits
