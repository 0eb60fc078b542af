sources += files(
  'config.c',
  'config_cluster.c',
  'config_network.c',
  'home.c',
  'rates.c',
  'setting.c',
)
