# The mapper is built into ramet twice: for QEMU to preload, and to be injected into Firecracker.
mappers = [
  shared_module(
    'ramet-mapper',
    'free_pages.c',
    'preloaded.c',
    'serve.c',
    c_args: strict,
    include_directories: includes,
    dependencies: dependency('threads'),
    gnu_symbol_visibility: 'hidden',
    link_args: '-s',
    override_options: ['b_sanitize=none'],
  ),
  executable(
    'ramet-mapper',
    'injected.c',
    'serve.c',
    c_args: [strict, '-ffreestanding', '-fno-stack-protector', '-Os'],
    include_directories: includes,
    gnu_symbol_visibility: 'hidden',
    link_args: [
      '-nostdlib',
      '-Wl,-static,--no-pie,--no-dynamic-linker',
      '-s',
      '-Wl,--nmagic,--build-id=none,-T,' + meson.current_source_dir() / 'injected.ld',
    ],
    link_depends: 'injected.ld',
    override_options: ['b_sanitize=none', 'b_coverage=false'],
    pie: true,
  ),
]
