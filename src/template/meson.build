sources += files(
  'build_sandbox.c',
  'builder.c',
  'builds.c',
  'copy.c',
  'interpreter.c',
  'plan.c',
  'steps.c',
  'tags.c',
)
