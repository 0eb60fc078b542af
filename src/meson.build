libraries = [
  blake3,
  cc.find_library('m'),
  cc.find_library('resolv'),
  dependency('glib-2.0', version: '>=2.68', include_type: 'system'),
  dependency('gnutls'),
  dependency('jansson', version: '>=2.14'),
  dependency('libarchive'),
  dependency('libcrypto', version: '>=3.0'),
  dependency('libcurl', version: '>=7.84'),
  dependency('libmicrohttpd', version: '>=0.9.75'),
  dependency('libseccomp', version: '>=2.5.1'),
  dependency('libssh', version: '>=0.10'),
  dependency('libssl', version: '>=3.0'),
  dependency('libzstd', version: '>=1.4'),
  dependency('sqlite3', version: '>=3.35'),
  dependency('threads'),
  dependency('zlib'),
]

subdir('image/unpacker')
subdir('net/stack')
subdir('vmm/disk_server')
subdir('vmm/mapper')

embedded = custom_target(
  input: [
    'base/embedded.S',
    'image/build-base.sh',
    'mcp/tools.json',
    agent,
    disk_server,
    mappers,
    net_stack,
    runtime_modules,
    runtime_texts,
    ui_pack,
    unpacker,
  ],
  output: 'embedded.o',
  command: [
    cc.cmd_array(),
    '-c',
    '-I' + meson.project_source_root(),
    '-I' + meson.project_build_root(),
    '@INPUT0@',
    '-o',
    '@OUTPUT@',
  ],
)

# Each folder uses only those above it. scripts/check-layout.py reads the order from here.
sources = []
subdir('base')
subdir('proto')
subdir('config')
subdir('resources')
subdir('memory')
subdir('store')
subdir('jail')
subdir('image')
subdir('vmm')
subdir('net')
subdir('agent')
subdir('history')
subdir('vm')
subdir('artifacts')
subdir('volume')
subdir('sandbox')
subdir('webhook')
subdir('diff')
subdir('audit')
subdir('template')
subdir('cluster')
subdir('api/http')
subdir('api/handlers')
subdir('api/cluster')
subdir('daemon')
subdir('client')
subdir('mcp')
subdir('cli')

if get_option('b_sanitize') == 'thread'
  sources += files('base/lock_annotations.c')
endif

libramet = declare_dependency(
  link_with: static_library(
    'ramet',
    common_sources,
    sources,
    embedded,
    c_args: strict,
    include_directories: includes,
    dependencies: libraries,
  ),
  include_directories: includes,
  dependencies: libraries,
)
