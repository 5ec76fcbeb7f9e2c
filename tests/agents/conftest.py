import threading

import pytest
from drivers import AGENTS
from sites import Site

from model import Handler, Model, Server


def pytest_addoption(parser):
    parser.addoption("--agent", action="append", default=[], choices=list(AGENTS))


def pytest_generate_tests(metafunc):
    if "package" in metafunc.fixturenames:
        metafunc.parametrize("package", metafunc.config.getoption("agent"))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def agent(site, package):
    """A real agent, with the hooks installed in its project."""
    model = Model()
    agent = AGENTS[package](site, model)
    site.journal("hooks", "install", agent.name)
    yield agent
    model.close()


class CounterHandler(Handler):
    def do_POST(self):
        self.server.posts.append(self.body())
        number = len(self.server.posts)
        self.server.may_reply.wait()
        self.send(f"receipt-{number}", "text/plain")


@pytest.fixture
def counter():
    """A server that counts requests, and `command`, which sends it one."""
    server = Server(CounterHandler)
    server.posts, server.may_reply = [], threading.Event()
    server.may_reply.set()
    server.command = f"curl -sS -X POST -d order=17 {server.url}/refunds"
    yield server
    server.may_reply.set()
    server.close()
