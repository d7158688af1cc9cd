"""Gives Hydra the settings' defaults, so that conf/config.yaml need not repeat them."""

from hydra.core.config_store import ConfigStore

from rpvbnn.settings import Point, Settings, merged

ConfigStore.instance().store(
    "rpvbnn_settings",
    merged(Settings().to_dict(), {"projection": Point().model_dump()}),
    provider="rpvbnn",
)
