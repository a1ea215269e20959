"""The server-side counterpart of `DashboardClient.put_secret`."""

from dinoherd.cluster import ray_compat
from dinoherd.cluster.ray_session import ray_session
from dinoherd.errors import RunFailed


def pop_secret(key: str) -> str:
    with ray_session(address="auto"):
        secret = ray_compat.pop_gcs_value(key)
    if secret is None:
        raise RunFailed("the Redis password expired while the job waited to start: submit it again")
    return secret.decode()
