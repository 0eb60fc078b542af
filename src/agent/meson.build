sources += files(
  'agent_conn.c',
  'authority.c',
  'command.c',
  'init.c',
  'port.c',
  'risks.c',
  'shell.c',
)
