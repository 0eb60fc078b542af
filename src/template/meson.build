sources += files(
  'build_log.c',
  'build_sandbox.c',
  'builder.c',
  'builds.c',
  'cache.c',
  'copy.c',
  'expand.c',
  'interpreter.c',
  'plan.c',
  'start.c',
  'steps.c',
  'tags.c',
)
