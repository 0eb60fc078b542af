# No libc, so that glibc and musl images load them alike. The host program supplies all they call.
hook_options = {
  'c_args': strict + ['-ffreestanding', '-fno-stack-protector', '-U_FORTIFY_SOURCE'],
  'gnu_symbol_visibility': 'hidden',
  'include_directories': include_directories('..'),
  'implicit_include_directories': false,
  'link_args': ['-nostdlib', '-s', '-Wl,-z,noseparate-code'],
  'override_options': ['b_sanitize=none'],
}

python_headers = dependency('python3', method: 'pkg-config', include_type: 'system')

# The rest of the folder is text, which src/image/embedded.S takes from here.
runtime_modules = [
  shared_module('ramet-node', 'node/addon.c', kwargs: hook_options),
  shared_module(
    'ramet-python',
    'python/listing.c',
    'python/module.c',
    'python/random.c',
    dependencies: python_headers.partial_dependency(compile_args: true, includes: true),
    kwargs: hook_options,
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
  'node/hook.cjs',
  'path.sh',
  'python/numpy_hook.py',
  'python/sitecustomize.py',
)
