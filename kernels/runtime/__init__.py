"""Devices, ranks and peer memory: what every kernel stands on."""
