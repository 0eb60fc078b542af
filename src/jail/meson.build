sources += files(
  'apparmor.c',
  'cgroup.c',
  'fuse.c',
  'jail.c',
  'landlock.c',
  'root.c',
  'seccomp.c',
  'tap.c',
  'tool.c',
)
