# The tests link these too, to run them under the sanitizers.
unpacker_sources = files('channel.c', 'decompress.c', 'jobs.c', 'kernel_file.c')

# A program of its own, built into ramet. It is not static, so the host's updates of libarchive
# reach it.
unpacker = executable(
  'ramet-unpack',
  'main.c',
  unpacker_sources,
  '../../base/error.c',
  '../../base/io.c',
  '../../base/socket.c',
  '../../base/wait.c',
  '../../proto/frame.c',
  c_args: strict,
  include_directories: includes,
  dependencies: [
    dependency('glib-2.0', include_type: 'system'),
    dependency('libarchive'),
    dependency('libseccomp'),
    dependency('zlib'),
  ],
  link_args: '-s',
  override_options: ['b_sanitize=none'],
)
