sources += files(
  'build_sandbox.c',
  'builder.c',
  'builds.c',
  'cache.c',
  'copy.c',
  'docker.c',
  'interpreter.c',
  'plan.c',
  'steps.c',
  'tags.c',
)
