"""The packaged Hydra configs, installed as `flowrun.conf`."""
