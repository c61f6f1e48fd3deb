import shutil
import subprocess

import pytest
import redis

from clickwise.api.update import update
from clickwise.serving import Engine
from tests.serving.traffic import Server, events_of, free_port, wait_for, whole_pages


@pytest.fixture(scope="session")
def served_log(later_log):
    """About a day of traffic after the model's cut-off."""
    return whole_pages(later_log, 4000)


@pytest.fixture(scope="session")
def events(served_log):
    return events_of(served_log)


@pytest.fixture(scope="session")
def newer_model(model, served_log):
    return update(model, whole_pages(served_log, 2000))


@pytest.fixture
def engine(model):
    with Engine(model) as engine:
        yield engine


@pytest.fixture
def start_server(tmp_path):
    servers = []

    def start(*arguments, **environment):
        servers.append(Server(tmp_path, *arguments, **environment))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()
        server.http.close()


class Redis:
    """A redis-server on loopback, with the settings that make an acknowledged event durable."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, protocol=2)
        self.start()

    def start(self):
        settings = {"bind": "127.0.0.1", "port": self.port, "save": "", "appendonly": "yes", "appendfsync": "always"}
        words = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen(["redis-server", *words], cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()


@pytest.fixture
def redis_server(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed.")
    server = Redis(tmp_path_factory.mktemp("redis"))
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "redis"])
def journal(request, tmp_path):
    """The options that give an engine, or an export, each kind of journal."""
    if request.param == "sqlite":
        return {"data": tmp_path / "data"}
    return {"redis": request.getfixturevalue("redis_server").url}
