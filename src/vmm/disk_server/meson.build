# A program of its own, built into ramet. It is static, so that a jail needs no libraries for it.
disk_server = executable(
  'ramet-disk',
  'main.c',
  'nbd.c',
  'trimmer.c',
  '../qcow2.c',
  '../qcow2_chain.c',
  '../../base/error.c',
  '../../base/io.c',
  '../../proto/frame.c',
  c_args: strict,
  include_directories: includes,
  dependencies: dependency('fuse3', version: '>=3.10', static: true, include_type: 'system'),
  # Only libfuse's high-level interface, which is not used, would load modules.
  link_args: ['-static', '-s', '-Wl,--gc-sections,--wrap=dlopen,--defsym=__wrap_dlopen=abort'],
  override_options: ['b_sanitize=none'],
  pie: false,
)
