# A program of its own, built into ramet: loading all of ramet's libraries would triple its memory.
net_stack = executable(
  'ramet-net',
  'frames.c',
  'main.c',
  'sockets.c',
  c_args: strict,
  include_directories: includes,
  dependencies: dependency('slirp', version: '>=4.7', include_type: 'system'),
  export_dynamic: true,
  link_args: '-s',
  override_options: ['b_sanitize=none'],
)
