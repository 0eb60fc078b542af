# The system's libblake3, or else the official C and assembly that librust-blake3-dev installs.
blake3 = dependency('libblake3', required: false)

if not blake3.found()
  found = run_command(
    'sh',
    '-c',
    'ls -d /usr/share/cargo/registry/blake3-*/c | sort -V | tail -n 1',
    check: false,
  )
  blake3_dir = found.stdout().strip()
  if blake3_dir == ''
    error('BLAKE3 was not found; install it with: sudo apt install librust-blake3-dev')
  endif

  blake3_sources = []
  foreach name : ['blake3.c', 'blake3_dispatch.c', 'blake3_portable.c']
    blake3_sources += blake3_dir / name
  endforeach
  foreach isa : ['sse2', 'sse41', 'avx2', 'avx512']
    blake3_sources += blake3_dir / 'blake3_@0@_x86-64_unix.S'.format(isa)
  endforeach

  blake3 = declare_dependency(
    link_with: static_library('blake3', blake3_sources, override_options: ['warning_level=0', 'werror=false']),
    include_directories: include_directories(blake3_dir, is_system: true),
  )
endif
