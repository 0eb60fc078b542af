cmocka = dependency('cmocka')
support = static_library('support', 'support.c', c_args: strict, dependencies: [libramet, cmocka])

suites = {
  'agent_conn': [],
  'args': [],
  'chunks': [],
  'cluster': [],
  'collect': [],
  'config': [],
  'diff': [],
  'digest': [],
  'dockerignore': [],
  'firecracker': files('firecracker_support.c'),
  'flows': [],
  'forecast': [],
  'frame': [],
  'history': [],
  'image_parsers': [],
  'import_scope': [],
  'incremental': [],
  'jail': [],
  'kernel_file': unpacker_sources,
  'layers': unpacker_thread,
  'memory': [],
  'nbd': files('../../src/vmm/disk_server/nbd.c'),
  'net_parsers': files('../../src/net/stack/frames.c'),
  'output': files('../../guest/agent/output.c'),
  'packs': [],
  'policy': [],
  'process': [],
  'process_scan': generator_sources,
  'qemu': [],
  'reach': [],
  'record': [],
  'requirements': [],
  'risks': [],
  'ssh_key': [],
  'text': [],
  'tree': [],
  'trimmer': files('../../src/vmm/disk_server/trimmer.c'),
  'unpack': unpacker_thread,
}

environment = {
  'G_DEBUG': 'fatal-criticals',
  'G_SLICE': 'always-malloc',
  'RAMET_FIRECRACKER': meson.current_source_dir() / 'fake_firecracker.py',
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
}

foreach name, extra : suites
  suite = executable(
    'test_' + name,
    'test_@0@.c'.format(name),
    extra,
    c_args: strict,
    include_directories: root_include,
    link_args: name in ['layers', 'unpack'] ? wrap_unpacker : [],
    link_with: support,
    dependencies: [libramet, cmocka, dependency('libssl')],
  )
  test(name, suite, env: environment, timeout: 120)
  if name == 'firecracker'
    test('firecracker_without_ptrace', suite, args: 'control', env: environment, timeout: 120)
  endif
endforeach
