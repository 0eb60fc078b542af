targets = files(
  'agent.c',
  'cluster.c',
  'guest.c',
  'images.c',
  'main.c',
  'mutator.c',
  'net.c',
  'requests.c',
  'settings.c',
  'store.c',
  'support.c',
  'vmm.c',
)
target_includes = [includes, root_include]

if get_option('fuzz')
  # The agent and the hooks that are built in must stay plain, so the flags are not the project's.
  sanitizers = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  executable(
    'ramet-fuzz',
    targets,
    common_sources,
    sources,
    unpacker_thread,
    embedded,
    generator_sources,
    '../../src/net/stack/frames.c',
    '../../src/vmm/disk_server/nbd.c',
    c_args: strict + sanitizers + ['-gline-tables-only'],
    link_args: sanitizers + wrap_unpacker,
    include_directories: target_includes,
    implicit_include_directories: false,
    dependencies: libraries,
  )
else
  # Any compiler can check them.
  static_library(
    'fuzz',
    targets,
    c_args: strict,
    include_directories: target_includes,
    dependencies: libraries,
  )
endif
