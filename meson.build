project(
  'ramet',
  'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'c_std=gnu17',
    'warning_level=2',
    'buildtype=debugoptimized',
    'b_pie=true',
  ],
)

cc = meson.get_compiler('c')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DRAMET_VERSION="@0@"'.format(meson.project_version()),
  '-fstack-protector-strong',
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

# Only our own code is held to these, not BLAKE3's.
strict = ['-Wshadow', '-Wformat=2', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wundef']
if get_option('b_sanitize') == 'none' and get_option('optimization') != '0'
  strict += ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2']
endif

includes = include_directories('src')
# The guest's headers are named from the root, as "guest/agent/command.h".
root_include = include_directories('.')

subdir('deps/blake3')

# What the host and the agent have in common. It needs libc and libarchive alone.
common_sources = files(
  'src/base/error.c',
  'src/base/io.c',
  'src/base/wait.c',
  'src/proto/frame.c',
  'src/proto/tar_writer.c',
  'src/proto/tree.c',
)

subdir('guest/agent')
subdir('guest/runtimes')
subdir('ui')
subdir('src')

# ramet is linked twice. The first link shows which functions come from which library. The second
# has a stub for each of them, so the linker drops those libraries. See src/base/deferred.h.
eager = executable('ramet-eager', 'src/cli/main.c', c_args: strict, dependencies: libramet)
deferred_list = custom_target(
  output: 'deferred_list.h',
  command: [find_program('scripts/list-deferred.py'), eager],
  capture: true,
)
ramet = executable(
  'ramet',
  'src/base/deferred.S',
  deferred_list,
  objects: eager.extract_all_objects(recursive: false),
  dependencies: libramet,
)

executable('describe', 'packaging/describe.c', c_args: strict, dependencies: libramet)

executable(
  'find-generators',
  'tests/tools/find_generators.c',
  common_sources,
  generator_sources,
  c_args: strict,
  include_directories: [includes, root_include],
  dependencies: dependency('libarchive'),
  build_by_default: get_option('tests'),
)

# See tests/tools/unpacker_thread.h.
unpacker_thread = unpacker_sources + files('tests/tools/unpacker_thread.c')
wrap_unpacker = ['-Wl,--wrap=unpack_process_start']

if get_option('tests')
  subdir('tests/unit')
endif
if get_option('tests') or get_option('fuzz')
  subdir('tests/fuzz')
endif
