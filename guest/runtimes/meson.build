python_headers = dependency('python3', method: 'pkg-config', include_type: 'system')

python_sources = custom_target(
  input: ['python/sources.S', 'python/common.py', 'python/numpy_hook.py', 'python/torch_hook.py'],
  output: 'python_sources.o',
  command: [cc.cmd_array(), '-c', '-I' + meson.current_source_dir(), '@INPUT0@', '-o', '@OUTPUT@'],
)

# src/base/embedded.S builds runtime_modules and runtime_texts into the binary.
runtime_modules = [
  shared_module(
    'ramet-python',
    'python/entry.c',
    'python/listing.c',
    'python/module.c',
    'python/random.c',
    python_sources,
    dependencies: python_headers.partial_dependency(compile_args: true, includes: true),
    # The hook links to no libc, so it runs on glibc and musl alike. It calls only Python.
    # guest/agent/injection/payload.c loads the hook, and supports no PLT and no third segment.
    c_args: strict + ['-ffreestanding', '-fno-stack-protector', '-U_FORTIFY_SOURCE', '-fno-plt'],
    link_args: ['-nostdlib', '-s', '-Wl,-z,noseparate-code', '-Wl,-e,entry', '-Wl,-z,norelro'],
    gnu_symbol_visibility: 'hidden',
    include_directories: root_include,
    implicit_include_directories: false,
    override_options: ['b_sanitize=none'],
  ),
]
runtime_texts = files(
  'audit/Probe.S',
  'audit/probe.cjs',
  'audit/probe.pl',
  'audit/probe.py',
  'audit/probe.rb',
  'audit/probe.sh',
  'interpreter/context.py',
  'interpreter/events.py',
  'interpreter/ramet_charts.py',
  'interpreter/ramet_extension.py',
  'interpreter/ramet_plain.py',
  'interpreter/server.py',
  'path.sh',
)
