"""The client's side of `shared_files`: reads a directory on the head through the dashboard."""

from dinoherd.cluster.jobs.dashboard import DashboardClient
from dinoherd.cluster.jobs.shared_files import FULL_NAME_SUFFIX
from dinoherd.errors import RunFailed
from dinoherd.runs.snapshots import TAIL_LINES


class RemoteDirectory:
    """A `RunSource`. `link_name` is relative to the node's log directory."""

    def __init__(self, dashboard: DashboardClient, node_id: str, link_name: str) -> None:
        self._dashboard = dashboard
        self._node_id = node_id
        self._link_name = link_name

    def read_full_name(self) -> str | None:
        """Returns None if no job has shared the directory."""
        data = self._dashboard.download_file(self._node_id, self._link_name + FULL_NAME_SUFFIX)
        return data.decode() if data else None

    def read_file(self, name: str) -> bytes | None:
        return self._dashboard.download_file(self._node_id, f"{self._link_name}/{name}")

    def read_tail(self, name: str) -> bytes | None:
        return self._dashboard.download_file(self._node_id, f"{self._link_name}/{name}", TAIL_LINES)

    def read_required_file(self, name: str) -> bytes:
        data = self.read_file(name)
        if data is None:
            raise RunFailed(f"the head could not serve {name}: run the command again")
        return data
