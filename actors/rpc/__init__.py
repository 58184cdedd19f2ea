"""dm_env_rpc, as a client and as a server."""
