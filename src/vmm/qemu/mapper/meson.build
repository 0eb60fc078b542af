# A library that QEMU preloads, built into ramet.
mapper = shared_module(
  'ramet-mapper',
  'main.c',
  c_args: strict,
  include_directories: includes,
  dependencies: dependency('threads'),
  link_args: '-s',
  override_options: ['b_sanitize=none'],
)
