sources += files(
  'config.c',
  'config_network.c',
  'home.c',
  'rates.c',
)
