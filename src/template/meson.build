sources += files(
  'build_sandbox.c',
  'builder.c',
  'buildkit.c',
  'builds.c',
  'cache.c',
  'copy.c',
  'docker.c',
  'dockerfile.c',
  'interpreter.c',
  'plan.c',
  'steps.c',
  'tags.c',
)
